"""A recipe settles lost calls on a server that has no keys. Effects are counted at its backend."""

import asyncio
import json
import re

import pytest

import counterfoil
from counterfoil import (
    CallError,
    ExecutedWithoutReplyError,
    FailedError,
    HeldError,
    NotExecutedError,
    UnconfirmedError,
)
from counterfoil.engine import LOCAL, searches
from counterfoil.testing import ScriptedModel, ToolUse
from tests.support.gateway import operation_of, running_gateway, text_of
from tests.support.sdk import eventually, outcome_becomes
from tests.support.sessions import options as session_options
from tests.support.tracker_rig import GATEWAY_TIMEOUT, RECIPE, Tracker, said

FIRE = {"title": "Printer on fire"}


async def error_of(tools, tool="create_issue", arguments=FIRE, **options):
    with pytest.raises(CallError) as raised:
        await tools.call(tool, arguments, **options)
    return raised.value


async def evidence_of(tools, operation, kind):
    history = await tools.operations.history(operation)
    return [entry for entry in history["evidence"] if entry["kind"] == kind]


@pytest.mark.parametrize("then", ["exit", GATEWAY_TIMEOUT, said("")], ids=["exit", "504", "blank"])
async def test_the_same_call_says_what_was_created(tracker, then):
    tracker.add(FIRE["title"])
    tracker.fault("create_issue", then)
    async with tracker.open() as tools:
        error = await error_of(tools)
        again = await error_of(tools)
        (found,) = await evidence_of(tools, error.operation, "found")
    assert isinstance(error, ExecutedWithoutReplyError)
    assert error.found.text == "issue 2 https://tracker.example/2"
    assert "issue 2" in str(again)
    assert "did not run again" in str(again)
    assert found["detail"] == "list_issues: a new record matches the call"
    assert len(tracker["issues"]) == 2


@pytest.mark.parametrize("others", [0, 9], ids=["beside a twin", "on a full page"])
async def test_a_lost_request_is_ruled_out_and_its_repeat_runs(tracker, others):
    tracker.add(*map(str, range(others)), FIRE["title"])
    tracker.lose_request()
    async with tracker.open(settle_after="0.2s") as tools:
        await error_of(tools)
        operation = await outcome_becomes(tools, "not_executed")
        (assumed,) = await evidence_of(tools, operation, "assumed_absent")
        await tools.call("create_issue", FIRE)
    assert assumed["detail"].startswith("0.2 s")
    assert tracker.titles().count(FIRE["title"]) == 2


async def test_until_settle_after_the_repeat_is_held_and_a_late_commit_is_found(tracker):
    tracker.lose_request()
    async with tracker.open() as tools:
        error = await error_of(tools)
        assert isinstance(await error_of(tools), HeldError)
        tracker.add(FIRE["title"])
        assert (await error.lookup()).outcome == "executed"
    assert tracker.called().count("create_issue") == 1


@pytest.mark.parametrize("then", ["exit", GATEWAY_TIMEOUT], ids=["exit", "504"])
@pytest.mark.parametrize(
    ("policy", "key", "is_told"),
    [({}, None, True), ({"on_repeat": "warn"}, None, False), ({"on_repeat": "warn"}, "k", True)],
)
async def test_the_agent_is_told_when_to_ask_again_unless_that_would_just_run(
    tracker, then, policy, key, is_told
):
    tracker.fault("create_issue", then, times=0)
    async with tracker.open(settle_after="10m", **policy) as tools:
        first, repeat = [str(await error_of(tools, key=key)) for _ in range(2)]
        (operation,) = await tools.operations.list()
        recalled = await tools._assembly.engine.recall(operation.id)
    for text in (first, repeat, recalled.text):
        assert bool(re.search(r"the same call in \d+ minutes", text)) == is_told, text


async def test_text_that_the_server_altered_is_not_taken_for_absent(tracker):
    tracker.fault("create_issue")
    async with tracker.open(settle_after=0) as tools:
        error = await error_of(tools, arguments={"title": "long " * 20})
        assert (await error.lookup()).outcome == "unconfirmed"
    assert len(tracker["issues"]) == 1


@pytest.mark.parametrize(
    "then",
    [said("Refused"), "exit", said("x" * 2**20, is_error=False)],
    ids=["error", "exit", "huge"],
)
async def test_a_failed_read_before_lets_the_write_go_and_settles_nothing(tracker, then):
    tracker.add(FIRE["title"])
    tracker.fault("list_issues", then)
    tracker.fault("create_issue")
    async with tracker.open(settle_after=0) as tools:
        error = await error_of(tools)
        (sent,) = await evidence_of(tools, error.operation, "dispatched")
    assert isinstance(error, UnconfirmedError)
    assert "the read before it failed" in sent["detail"]
    assert tracker.called() == ["list_issues", "create_issue"]


async def test_a_read_that_was_too_large_is_left_out_for_a_while(tracker, monkeypatch):
    tracker.fault("list_issues", said("x" * 2**20, is_error=False))
    async with tracker.open() as tools:
        for title in "ab":
            await tools.call("create_issue", {"title": title})
        assert tracker.called().count("list_issues") == 1
        monkeypatch.setattr(searches, "_SKIP_OVERSIZED_S", 0)
        await tools.call("create_issue", FIRE)
    assert tracker.called().count("list_issues") == 2


async def test_a_read_before_that_never_answers_only_delays_the_write(tracker, monkeypatch):
    monkeypatch.setattr("counterfoil.engine.searches.READ_BEFORE_TIMEOUT_S", 0.05)
    tracker.fault("list_issues", "silence")
    async with tracker.open() as tools:
        assert (await tools.call("create_issue", FIRE)).text == "Created issue 1"


async def test_stop_during_the_read_before_sends_nothing(tracker):
    tracker.fault("list_issues", "silence")
    async with tracker.open() as tools:
        calling = asyncio.create_task(tools.call("create_issue", FIRE))
        await eventually(tracker.called)
        calling.cancel()
        await outcome_becomes(tools, "not_executed")
    assert tracker.called() == ["list_issues"]


async def test_a_failed_read_after_is_no_absence(tracker):
    async with tracker.open(settle_after=0) as tools:
        tracker.fault("list_issues", None)
        for _ in range(30):
            tracker.fault("list_issues", said("Oops", is_error=False))
        tracker.fault("create_issue")
        error = await error_of(tools)
        assert await evidence_of(tools, error.operation, "lookup_failed")
    assert error.operation.outcome == "unconfirmed"


async def test_the_record_of_a_call_that_replied_proves_no_other(tracker):
    tracker.lose_request()
    async with tracker.open() as one, tracker.open() as other:
        lost = await error_of(one, key="a")
        await other.call("create_issue", FIRE, key="b")
        assert (await lost.lookup()).outcome == "unconfirmed"
    async with tracker.open(settle_after=0) as later:
        assert (await later.operations.lookup(lost.operation)).outcome == "not_executed"


async def test_one_record_proves_neither_of_two_calls_and_two_prove_both(tracker):
    tracker.lose_request()
    tracker.fault("create_issue")
    async with tracker.open() as one, tracker.open() as other:
        errors = [await error_of(one, key="a"), await error_of(other, key="b")]
        assert [(await error.lookup()).outcome for error in errors] == ["unconfirmed"] * 2
        tracker.add(FIRE["title"])
        assert [(await error.lookup()).outcome for error in errors] == ["executed"] * 2
        told = [str(await error_of(one, key=key)) for key in "ab"]
    assert ["issue 1" in text for text in told] == [True, False]
    assert ["issue 2" in text for text in told] == [False, True]


async def test_the_agents_own_later_issues_do_not_keep_a_call_open(tracker):
    tracker.lose_request()
    async with tracker.open() as tools:
        lost = await error_of(tools)
        await tools.call("create_issue", {"title": "Another"})
    async with tracker.open(settle_after=0) as later:
        assert (await later.operations.lookup(lost.operation)).outcome == "not_executed"


async def test_a_server_that_resent_beneath_us_is_flagged(tracker):
    tracker.fault("create_issue", times=2)
    async with tracker.open() as tools:
        error = await error_of(tools)
        assert "more than once" in str(await error_of(tools))
    assert (error.operation.outcome, error.operation.needs_attention) == ("executed", True)
    assert "issue 1" in str(error)
    assert "issue 2" in str(error)


async def test_part_of_a_batch_stays_unconfirmed_and_the_agent_hears_which(tracker):
    tracker.fault("add_tasks", arguments={"titles": ["a"]})
    async with tracker.open(settle_after=0) as tools:
        error = await error_of(tools, "add_tasks", {"titles": ["a", "b"]})
    assert isinstance(error, UnconfirmedError)
    assert "Only this part of it was found: issue 1" in str(error)


@pytest.mark.parametrize(
    ("before", "times", "outcome"),
    [("old", 1, "executed"), ("old", 0, "not_executed"), ("new", 0, "unconfirmed")],
)
async def test_a_read_back_goes_by_what_changed(tracker, before, times, outcome):
    async with tracker.open(settle_after=0) as tools:
        await tools.call("set_note", {"name": "n", "text": before})
        tracker.fault("set_note", times=times)
        error = await error_of(tools, "set_note", {"name": "n", "text": "new"})
    assert error.operation.outcome == outcome


async def test_a_refusal_is_not_overruled_by_a_record_that_looks_like_it(tracker):
    tracker.fault("create_issue", said("Refused: connection 7 is read-only"), times=0)
    async with tracker.open() as tools:
        refused = await error_of(tools)
        tracker.add(FIRE["title"])
        await tools.call("create_issue", FIRE)
        assert (await tools.operations.get(refused.operation)).outcome == "failed"
    assert type(refused) is FailedError


async def test_a_persons_resolution_is_not_disturbed_by_a_later_record(tracker):
    tracker.lose_request()
    async with tracker.open() as tools:
        error = await error_of(tools)
        await error.resolve("not_executed", why="I looked")
        tracker.add(FIRE["title"])
        await tools.call("create_issue", FIRE)
        assert not (await tools.operations.get(error.operation)).needs_attention


async def test_a_reply_is_read_whatever_is_error_says(tracker):
    tracker.fault("publish", said("Refused", is_error=False), times=0)
    tracker.fault("publish", said("Saved, but the output is wrong"))
    tracker.fault("create_issue", said("Oops", is_error=False))
    async with tracker.open() as tools:
        refused = await tools.call("publish", {"text": "a"})
        saved = await error_of(tools, "publish", {"text": "b"})
        found = await tools.call("create_issue", FIRE)
    assert (refused.text, refused.operation.outcome) == ("Refused", "failed")
    assert saved.operation.outcome == "executed"
    assert isinstance(saved, FailedError)
    assert saved.result.text == "Saved, but the output is wrong"
    assert saved.result.text in str(saved)
    assert (found.text, found.operation.outcome) == ("Oops", "executed")
    assert "issue 1" in found.notice


async def test_arguments_are_stamped_only_by_policy(tracker):
    async with tracker.open() as tools:
        await tools.call("create_issue", {**FIRE, "body": "b"})
        await tools.call("run_sql", {"sql": "INSERT 1"})
    tracker.fault("create_issue")
    async with tracker.open(stamp=True) as tools:
        error = await error_of(tools, arguments={**FIRE, "body": "b"})
        await tools.call("run_sql", {"sql": "INSERT 2"})
    assert error.found.text == "issue 2"
    assert [issue["body"] for issue in tracker["issues"]] == ["b", f"b\n[ref {error.operation.id}]"]
    assert tracker["keys"] == {}
    assert tracker.called().count("list_issues") == 2


async def test_a_call_sent_before_stamps_were_on_is_not_looked_for_by_stamp(tracker):
    tracker.fault("create_issue")
    async with tracker.open() as tools:
        error = await error_of(tools, arguments={"title": "long " * 20})
    async with tracker.open(stamp=True, settle_after=0) as tools:
        assert (await tools.operations.lookup(error.operation)).outcome == "unconfirmed"


@pytest.mark.parametrize(("times", "kind"), [(1, ExecutedWithoutReplyError), (0, NotExecutedError)])
async def test_a_fence_settles_both_ways_at_once(tracker, times, kind):
    tracker.fault("run_sql", times=times)
    async with tracker.open(fence=True) as tools:
        error = await error_of(tools, "run_sql", {"sql": "INSERT 1"})
    assert isinstance(error, kind)
    assert tracker["keys"] == {error.operation.id: not times}


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": False},
        {"effect": "write"},
        {"env": {"TOOLS": json.dumps({"create_issue": {"title": {}}, "list_issues": {}})}},
    ],
    ids=["turned off", "its read is a write by policy", "other arguments"],
)
async def test_no_read_is_made_where_the_recipe_is_not_to_be_used(tracker, options):
    tracker.fault("create_issue")
    async with tracker.open(**options) as tools:
        assert isinstance(await error_of(tools), UnconfirmedError)
    assert tracker.called() == ["create_issue"]


async def test_a_recipes_read_is_not_held_and_not_resent(tracker):
    tracker.fault("list_issues", "exit")
    async with tracker.open() as tools:
        await error_of(tools, "list_issues", {})
        assert tracker.called() == ["list_issues"]
        await tools.call("list_issues", {})


async def test_an_idempotent_call_is_still_resent_for_its_own_reply(tracker):
    tracker.fault("set_note", "exit")
    async with tracker.open(effect="idempotent") as tools:
        assert (await tools.call("set_note", {"name": "n", "text": "t"})).text == "Done"


async def test_nothing_redacted_reaches_the_ledger(tracker):
    tracker.fault("create_issue")
    async with tracker.open(redact=["body", "link"]) as tools:
        await error_of(tools, arguments={**FIRE, "body": "hunter22"})
        tracker.fault("create_issue")
        assert (await error_of(tools, arguments={"title": "b"})).operation.outcome == "executed"
    stored = b"".join(
        file.read_bytes() for file in tracker.ledger.parent.glob("ledger.db*") if file.is_file()
    )
    assert b"hunter22" not in stored
    assert b"tracker.example" not in stored


async def test_after_a_kill_the_next_gateway_finds_it(tracker, tmp_path):
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps(tracker.config()))
    tracker.add(FIRE["title"])
    tracker.fault("create_issue", "silence")
    async with running_gateway(config, tracker.ledger) as gateway:
        gateway.send_call("create_issue", FIRE)
        await eventually(lambda: len(tracker["issues"]) == 2)
        await gateway.kill()
    async with running_gateway(config, tracker.ledger) as gateway:
        reply = await gateway.call("create_issue", FIRE)
    assert operation_of(reply)["outcome"] == "executed"
    assert "issue 2 https://tracker.example/2" in text_of(reply)
    assert len(tracker["issues"]) == 2


async def test_a_server_of_the_same_name_elsewhere_does_not_explain_our_record(tracker, tmp_path):
    """Its issue 1 is not our issue 1, so it must not make ours look accounted for."""
    (tmp_path / "other").mkdir()
    elsewhere, file = Tracker(tmp_path / "other"), tmp_path / "other/mcp.json"
    file.write_text(json.dumps(elsewhere.config()))
    tracker.lose_request()
    async with tracker.open() as tools, counterfoil.open(file, tracker.ledger) as other:
        lost = await error_of(tools)
        await other.call("create_issue", FIRE)
    tracker.add(FIRE["title"])
    async with tracker.open(settle_after=0) as later:
        assert (await later.operations.lookup(lost.operation)).outcome == "unconfirmed"


async def test_a_refused_call_may_have_made_the_record_too(tracker):
    tracker.lose_request()
    tracker.fault("create_issue", said("Refused"))
    async with tracker.open() as tools:
        lost = await error_of(tools, key="a")
        await error_of(tools, key="b")
        assert (await lost.lookup()).outcome == "unconfirmed"


async def test_a_finding_that_a_person_overtook_is_dropped(tracker, monkeypatch):
    async def overtaken(core, reader):
        result = await search_for(core, reader)
        if result.evidence.kind == "found":
            await tools.operations.resolve(reader.operation.id, "not_executed", why="It is Ann's")
        return result

    search_for = searches.search_for
    monkeypatch.setattr(searches, "search_for", overtaken)
    tracker.fault("create_issue")
    async with tracker.open() as tools:
        operation = (await error_of(tools)).operation
    assert (operation.outcome, operation.needs_attention) == ("not_executed", False)


async def test_a_sessions_model_is_told_what_was_created(tracker):
    tracker.fault("create_issue")
    with ScriptedModel(otherwise="Filed.") as model:
        model.add(ToolUse("tracker__create_issue", FIRE))
        async with counterfoil.Runtime.in_process(
            config=tracker.config(), ledger=tracker.ledger
        ) as runtime:
            session = await runtime.create_session(session_options(model, permit=lambda _: True))
            await session.send_and_wait("File it.")
    assert "issue 1 https://tracker.example/1" in str(model.requests[-1])


async def test_with_no_policy_absence_is_assumed_after_a_minute(tracker):
    config = tracker.config()
    del config["counterfoil"]["servers"]["tracker"]["tools"]
    tracker.lose_request()
    async with counterfoil.open(config, tracker.ledger) as tools:
        assert isinstance(await error_of(tools), UnconfirmedError)
        assert "It is being looked up: the same call in" in str(await error_of(tools))
        (server,) = tools._assembly.servers
        assert server.policy_for("create_issue", LOCAL).settle_after == 60


async def test_a_lookup_that_only_finds_promises_no_repeat(tracker, tmp_path):
    recipe = tmp_path / "finding.toml"
    recipe.write_text(RECIPE.read_text().replace("lookup.complete = true", ""))
    tracker.lose_request()
    async with tracker.open(recipe=str(recipe), settle_after="5m") as tools:
        first, repeat = await error_of(tools), await error_of(tools)
    assert isinstance(repeat, HeldError)
    for told in (str(first), str(repeat)):
        assert "Check whether it took effect, or ask the user" in told
        assert "runs if" not in told
