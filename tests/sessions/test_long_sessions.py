import asyncio
import json

import pytest

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.testing.scripted_model import ModelFailure, ScriptedModel, ToolUse
from tests.support.session_rig import Host, tool

WINDOW_CHARACTERS = 12_000
FILLER = "word " * 400


def is_for_a_summary(request):
    return request.messages[-1]["content"].startswith("Summarize the conversation")


@pytest.fixture
def model():
    """It has a small window, writes useless summaries, and makes the call that it is told to."""

    def answer(request):
        if len(json.dumps(request.messages)) > WINDOW_CHARACTERS:
            return ModelFailure(400, "This model's maximum context length is 3000 tokens.")
        if is_for_a_summary(request):
            return "Nothing happened."
        last = request.messages[-1]
        if last["role"] == "user" and last["content"].startswith("call "):
            _, name, order = last["content"].split()
            return ToolUse(name, {"order": order})
        return "Done."

    with ScriptedModel(otherwise=answer) as model:
        yield model
    assert model.refusals == []


async def call(host, name, order, **answer):
    turns, requests = len(host.seen["session.idle"]), len(host.seen["external_tool.requested"])
    await host.send(f"call {name} {order}")
    request = await host.requested(requests + 1)
    await host.answer(request, **answer or {"result": "Fine."})
    await host.wait("session.idle", turns + 1)
    assert host.seen["session.error"] == []
    return request


async def chat(host, count):
    for number in range(count):
        await host.ask(f"{number} {FILLER}")


def summary_in(request):
    return request.messages[1]["content"]


async def test_a_summary_keeps_the_writes_whatever_the_model_says(host, model, ledger_location):
    tools = tool(), tool("look", effect="read")
    await host.create(*tools)
    await call(host, "write", "paid")
    await call(host, "look", "read")
    await call(host, "write", "refused", result={"textResultForLlm": "", "resultType": "failure"})
    doubt = await call(host, "write", "doubted", error="It timed out.")
    await chat(host, 12)
    assert len(host.seen["session.compaction_complete"]) > 1
    await host.call("session.detach")
    await host.resume(*tools)
    await host.ask()
    operation_id = doubt["counterfoil"]["operationId"]
    assert summary_in(model.requests[-1]).splitlines()[-2:] == [
        '- executed write {"order":"paid"}',
        f'- unconfirmed write {{"order":"doubted"}} (operation {operation_id})',
    ]
    assert "refused" not in summary_in(model.requests[-1])
    assert len(await host.history("user.message")) == 17

    await host.operation(doubt, "resolve", outcome="executed", why="The bank has it.")
    await host.ask()
    assert summary_in(model.requests[-1]).endswith('- executed write {"order":"doubted"}')


async def test_writes_beyond_the_room_of_a_summary_are_counted(host, model):
    provider = {"baseUrl": model.url, "maxPromptTokens": 1000}
    await host.create(tool(), provider=provider)
    await call(host, "write", "doubted", error="It timed out.")
    for number in range(8):
        await call(host, "write", f"{number}{'x' * 200}")
    summary = (await host.call("session.history.compact"))["summaryContent"]
    listed = summary.count('- executed write {"')
    assert 0 < listed < 8
    assert f"- executed write: {8 - listed} earlier calls" in summary
    assert '- unconfirmed write {"order":"doubted"}' in summary


async def test_a_known_window_is_never_overrun_and_a_resume_reads_only_what_is_live(
    host, model, service, monkeypatch
):
    provider = {"baseUrl": model.url, "maxPromptTokens": WINDOW_CHARACTERS // 4}
    await host.create(provider=provider)
    await chat(host, 20)
    assert {each["trigger"] for each in host.seen["session.compaction_start"]} == {"threshold"}
    assert max(len(json.dumps(each.messages)) for each in model.requests) <= WINDOW_CHARACTERS
    before = model.requests[-1].messages
    await host.call("session.detach")

    store, read = service.shared.ledger.sessions, []
    events = store.events

    async def counting(*arguments):
        read.extend(found := await events(*arguments))
        return found

    monkeypatch.setattr(store, "events", counting)
    await host.resume(provider=provider, infiniteSessions={"enabled": False})
    assert sum(b'"user.message"' in entry for entry in read) < 5
    await host.ask("Next")
    assert model.requests[-1].messages[:-2] == before
    stored = (await host.call("session.getMessages"))["events"]
    place = [event["type"] for event in stored].index("session.resume")
    assert stored[place]["data"]["eventCount"] == place
    assert [each["parentId"] for each in stored[1:]] == [each["id"] for each in stored[:-1]]


async def test_a_history_many_windows_long_is_summarised_in_parts(service, model):
    with ScriptedModel(otherwise="Done.") as roomy:
        host = await Host(service, roomy).create()
        await chat(host, 30)
        await host.call("session.detach")
    host = await Host(service, model).resume()
    assert (await host.ask("Still there?"))["response"]["data"]["content"] == "Done."
    assert model.requests[-1].messages[-1]["content"] == "Still there?"


async def test_a_message_larger_than_the_window_fails_alone(host, model):
    await host.create()
    await host.ask("First")
    with pytest.raises(RequestError, match="maximum context length"):
        await host.ask(FILLER * 20)
    await host.call("session.suspend")
    await host.ask("Third")
    first, _, cut, third = (each["content"] for each in model.requests[-1].messages[1:])
    assert (first, third, "Truncated" in cut) == ("First", "Third", True)


@pytest.mark.parametrize("settings", [{"largeOutput": {"maxSizeBytes": 2000}}, {}])
async def test_the_model_gets_a_bounded_part_of_a_large_result(host, model, settings):
    """By default the part is still too large for this window, and is cut again."""
    await host.create(tool(), **settings)
    result = f"start {'é' * 1_000_000} end"
    await call(host, "write", "big", result=result)
    (shown,) = model.requests[1].tool_results
    assert len(shown.encode()) <= (2000 if settings else 50 * 1024)
    assert (shown[:6], shown[-4:], "2,000,010 bytes" in shown) == ("start ", " end", True)
    assert host.seen["tool.execution_complete"][0]["result"]["content"] == result


async def test_the_context_report_follows_the_conversation(host, model):
    await host.create(tool(), provider={"baseUrl": model.url, "maxPromptTokens": 10_000})
    await chat(host, 2)
    before = (await host.call("session.metadata.contextInfo"))["contextInfo"]
    assert (before["limit"], before["compactionThreshold"]) == (10_000, 8000)
    assert 0 < before["conversationTokens"] - 2 * len(FILLER) // 4 < 50
    removed = (await host.call("session.history.compact"))["tokensRemoved"]
    after = await host.call("session.metadata.recomputeContextTokens", modelId="any")
    assert after["messagesTokenCount"] == before["conversationTokens"] - removed < 100


async def test_compaction_can_be_turned_off(host, model):
    await host.create(infiniteSessions={"enabled": False})
    with pytest.raises(RequestError, match="maximum context length"):
        await chat(host, 8)
    assert host.seen["session.compaction_start"] == []


async def test_compacting_on_demand_leaves_a_running_call_its_place(host, model):
    await host.create(tool())
    await chat(host, 2)
    await host.send("call write 17")
    request = await host.requested()
    done = await host.call("session.history.compact", customInstructions="Keep the numbers.")
    assert (done["success"], done["messagesRemoved"]) == (True, 4)
    assert model.requests[-1].messages[-1]["content"].endswith("Keep the numbers.")
    await host.connection.close()
    other = await Host(host.connection.service, model).resume(continuePendingWork=True)
    assert await other.answer(request, result="Fine.")
    await other.wait("session.idle")
    roles = [message["role"] for message in model.requests[-1].messages]
    assert roles == ["system", "user", "user", "assistant", "tool"]


async def prompt_ids(host):
    events = (await host.call("session.getMessages"))["events"]
    return [event["id"] for event in events if event["type"] == "user.message"]


async def test_truncating_undoes_a_compaction_and_no_write(host, model, ledger_location):
    await host.create(tool(), counterfoil={"hostTimeoutMs": 5000})
    await host.ask("Kept")
    await call(host, "write", "17")
    await host.call("session.history.compact")
    with pytest.raises(RequestError, match="Event nothing not found"):
        await host.call("session.history.truncate", eventId="nothing")
    await host.call("session.history.truncate", eventId=(await prompt_ids(host))[1])
    await host.ask("call write 17")
    contents = [message["content"] for message in model.requests[-1].messages]
    assert contents[1:4] == ["Kept", "Done.", "call write 17"]
    assert contents[-1].startswith("Already executed")
    assert len(host.seen["external_tool.requested"]) == 1


async def test_a_fork_holds_its_originals_doubts_and_has_none_of_its_pending_work(
    host, new_host, model
):
    await host.create(tool())
    await call(host, "write", "17", error="It timed out.")
    await host.send("call write 18")
    await host.requested(2)
    await host.send("Waiting")
    fork = new_host((await host.call("sessions.fork", name="Copy"))["sessionId"])
    await fork.resume(tool(), continuePendingWork=True, counterfoil={"hostTimeoutMs": 50})
    await fork.ask("call write 17")
    assert (fork.codes(), fork.seen["external_tool.requested"]) == (["running", "held"], [])
    assert (len(await prompt_ids(fork)), len(await prompt_ids(host))) == (3, 2)
    assert await fork.call("session.name.get") == {"name": "Copy"}

    early = await host.call("sessions.fork", toEventId=(await prompt_ids(host))[1])
    assert len(await prompt_ids(new_host(early["sessionId"]))) == 1


async def test_the_event_log_is_read_in_pages_and_waited_for(host):
    await host.create()
    await host.ask()
    read, page = [], {"hasMore": True, "cursor": None}
    while page["hasMore"]:
        page = await host.call("session.eventLog.read", cursor=page["cursor"], max=2)
        read += page["events"]
    assert read == (await host.call("session.getMessages"))["events"]
    assert await host.call("session.eventLog.tail") == {"cursor": page["cursor"]}

    wanted = {"cursor": page["cursor"], "types": ["session.title_changed"], "waitMs": 30_000}
    waiting = asyncio.create_task(host.call("session.eventLog.read", **wanted))
    await host.ask()
    await host.call("session.name.set", name=" Refunds ")
    assert [event["data"] for event in (await waiting)["events"]] == [{"title": "Refunds"}]
    assert await host.call("session.name.setAuto", summary="Other") == {"applied": False}
    assert (await host.call("session.getMetadata"))["session"]["summary"] == "Refunds"
    assert (await host.call("session.eventLog.read", cursor="gone"))["cursorStatus"] == "expired"
