"""Doubt on a server with no recipe, through the gateway and in Python."""

import json
import pickle
import uuid

import pytest
from mcp import Client, StdioServerParameters

import counterfoil
from counterfoil import Failed, FailedError, HeldError, UnconfirmedError
from tests.support.gateway import operation_of, running_gateway, text_of
from tests.support.sdk import eventually
from tests.support.tracker_rig import GATEWAY_TIMEOUT, RECIPE, said

FIRE = {"title": "Printer on floor 3 is on fire"}
REWORDED = {"title": "The floor 3 printer is on fire"}
BRIDGE_GAVE_UP = {"error": {"code": -32001, "message": "Request timed out"}}


@pytest.fixture
def serving(tracker, tmp_path):
    def start(**options):
        config = tmp_path / "mcp.json"
        config.write_text(json.dumps(tracker.config(**{"recipe": False, **options})))
        return running_gateway(config, tracker.ledger)

    return start


async def test_an_error_after_the_write_is_passed_on_and_its_repeat_is_held(tracker, serving):
    faults = {
        "a": GATEWAY_TIMEOUT,
        "b": said("MCP error -32602: Output validation error: no id"),
        "c": said('{"error": "fetch failed"}', is_error=False),
        "d": BRIDGE_GAVE_UP,
    }
    async with serving() as gateway:
        for title, fault in faults.items():
            tracker.fault("create_issue", fault)
            first = await gateway.call("create_issue", {"title": title})
            repeat = await gateway.call("create_issue", {"title": title})
            if fault is BRIDGE_GAVE_UP:
                assert first["error"] == fault["error"]
            else:
                theirs, ours = first["result"]["content"]
                assert [theirs] == fault["result"]["content"]
                assert first["result"].get("isError") == fault["result"].get("isError")
                assert ours["text"].startswith("Unconfirmed")
            assert operation_of(repeat)["outcome"] == "unconfirmed"
            assert "may or may not have taken effect" in text_of(repeat)
    assert tracker.titles() == list(faults)


async def test_a_bare_error_does_not_count_as_having_been_told(tracker, serving):
    tracker.fault("create_issue", BRIDGE_GAVE_UP)
    async with serving(hold=0) as gateway:
        await gateway.call("create_issue", FIRE)
        assert "held" in text_of(await gateway.call("create_issue", FIRE))
        assert text_of(await gateway.call("create_issue", FIRE)) == "Created issue 2"


async def test_a_failure_in_a_body_is_passed_on_unchanged(tracker, serving):
    fault = said('{"success": false, "error": "no such project"}', is_error=False)
    tracker.fault("create_issue", fault, times=0)
    async with serving() as gateway:
        reply = await gateway.call("create_issue", FIRE)
        assert text_of(await gateway.call("create_issue", FIRE)) == "Created issue 1"
    assert reply["result"]["content"] == fault["result"]["content"]
    assert operation_of(reply)["outcome"] == "failed"


async def test_a_similar_call_is_warned_once_also_after_a_restart(tracker, serving):
    def fresh():
        return {"title": "Lift", "request_id": str(uuid.uuid4())}

    async with serving() as gateway:
        for arguments in (FIRE, fresh()):
            tracker.fault("create_issue")
            await gateway.call("create_issue", arguments)
        assert "a similar call" in text_of(await gateway.call("create_issue", fresh()))
        assert len(tracker["issues"]) == 2
        assert text_of(await gateway.call("create_issue", fresh())) == "Created issue 3"
    async with serving() as gateway:
        other = {"title": "Printer on floor 4 is on fire"}
        assert text_of(await gateway.call("create_issue", other)) == "Created issue 4"
        assert text_of(await gateway.call("create_issue", REWORDED, key="k")) == "Created issue 5"
        assert "a similar call" in text_of(await gateway.call("create_issue", REWORDED))
        assert text_of(await gateway.call("create_issue", REWORDED)) == "Created issue 6"
        assert "was held" in text_of(await gateway.call("create_issue", FIRE))


async def test_a_stopped_call_that_was_found_still_warns_of_its_rewording(tracker, serving):
    tracker.fault("create_issue", "silence")
    async with serving(recipe=str(RECIPE)) as gateway:
        sent = gateway.send_call("create_issue", FIRE)
        await eventually(tracker.titles)
        gateway.cancel(sent)
        await eventually(lambda: tracker.called().count("list_issues") > 1)
        assert "a similar call" in text_of(await gateway.call("create_issue", REWORDED))
    assert len(tracker["issues"]) == 1


async def test_a_tool_that_only_waits_runs_after_one_warning(tracker, serving):
    tracker.fault("wait_for_job", "silence")
    tracker.fault("wait_for_job", said("Timed out waiting for the job"))
    async with serving() as gateway:
        sent = gateway.send_call("wait_for_job", {"job": "j"})
        await eventually(tracker.called)
        gateway.cancel(sent)
        replies = [await gateway.call("wait_for_job", {"job": "j"}) for _ in range(3)]
    outcomes = [operation_of(reply)["outcome"] for reply in replies]
    assert outcomes == ["unconfirmed", "failed", "executed"]


@pytest.mark.parametrize("key", [None, "k"])
async def test_in_python_it_is_both_failed_and_unconfirmed(tracker, key):
    tracker.fault("create_issue")
    async with tracker.open(recipe=False) as tools:
        with pytest.raises(FailedError, match="504 Gateway Timeout") as first:
            await tools.call("create_issue", FIRE, key=key)
        with pytest.raises(FailedError) as repeat:
            await tools.call("create_issue", FIRE, key=key)
        assert (await tools.call("create_issue", REWORDED)).text == "Created issue 2"
    assert isinstance(pickle.loads(pickle.dumps(first.value)), UnconfirmedError)
    assert not isinstance(first.value, HeldError)
    assert isinstance(repeat.value, HeldError)
    assert (
        first.value.result.text
        == repeat.value.result.text
        == "The API answered 504 Gateway Timeout"
    )


@pytest.mark.parametrize(
    ("cause", "outcome"), [("no project", "failed"), ("timeout", "unconfirmed")]
)
async def test_in_python_a_reply_with_no_is_error_raises_nothing(tracker, cause, outcome):
    body = json.dumps({"success": False, "error": cause})
    tracker.fault("create_issue", said(body, is_error=False))
    async with tracker.open(recipe=False) as tools:
        results = [await tools.call("create_issue", FIRE, key="k") for _ in range(2)]
    assert [(each.text, each.operation.outcome) for each in results] == [(body, outcome)] * 2
    assert results[0].notice.lower().startswith(outcome)
    assert len(tracker["issues"]) == 1


async def test_a_failure_that_a_program_declares_stays_failed(tracker):
    def pay() -> None:
        raise Failed("The bank timed out, so nothing was paid")

    async with counterfoil.open(ledger=tracker.ledger, functions=[pay]) as tools:
        with pytest.raises(FailedError) as raised:
            await tools.call("pay")
    assert (type(raised.value), raised.value.operation.outcome) == (FailedError, "failed")


async def test_a_session_that_the_program_owns_is_matched_by_its_name(tracker, monkeypatch):
    from counterfoil.recipes import shelf

    monkeypatch.setattr(shelf, "matching", lambda *signs: {"tracker": "found"}[signs[2]])
    monkeypatch.setattr(
        shelf, "shipped", lambda _: shelf.from_file(str(RECIPE), RECIPE.read_text())
    )
    tracker.fault("create_issue")
    async with (
        Client(StdioServerParameters(**tracker.entry())) as client,
        counterfoil.open(ledger=tracker.ledger) as tools,
    ):
        await tools.add_session("mine", client)
        with pytest.raises(counterfoil.ExecutedWithoutReplyError, match="issue 1"):
            await tools.call("create_issue", FIRE)


async def test_a_running_process_learns_of_anothers_doubt(tracker):
    tracker.fault("create_issue")
    async with tracker.open(recipe=False) as one, tracker.open(recipe=False) as other:
        with pytest.raises(UnconfirmedError):
            await one.call("create_issue", FIRE)
        await eventually(lambda: other._assembly.engine._core.in_doubt)
        (tool,) = [each for each in await other.list() if each.name == "create_issue"]
        assert "a similar call" in (await tool.call_for_model(REWORDED)).text
    assert len(tracker["issues"]) == 1
