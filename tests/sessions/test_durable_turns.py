"""A dropped connection leaves a session as a crash does. `test_crashes.py` has the real kills."""

import asyncio

import pytest

from counterfoil.app.session_servers import open_session_service
from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.sessions import conversation
from counterfoil.testing.scripted_model import ModelFailure, Pause, ToolUse
from tests.support.session_rig import Host, tool

REFUND = ToolUse("write", {"order": 17})
CONTINUE = {"continuePendingWork": True}
IMPATIENT = {**CONTINUE, "counterfoil": {"pendingTimeoutMs": 1}}


def keyed(key):
    return {"requestHeaders": {"Counterfoil-Key": key}}


def prompts(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


async def refund_and_stall(host, model, *tools, **send):
    """The refund runs, and the model stalls over its result."""
    model.add(REFUND, [pause := Pause(), "Never heard."])
    await host.create(tool(), *tools)
    await host.send("Refund", **send)
    await host.answer(await host.requested(), result="Refunded.")
    await pause.reached()


async def test_a_continued_turn_answers_every_message_and_runs_no_call_again(
    host, model, ledger_location
):
    await refund_and_stall(host, model)
    await host.send("And thanks")
    await host.connection.close()
    model.add("It is refunded.", "You are welcome.")
    async with open_session_service(ledger=ledger_location) as elsewhere:
        other = await Host(elsewhere, model).resume(tool(), **CONTINUE)
        await other.wait("session.idle")
        answers = [each["content"] for each in await other.history("assistant.message")]
    assert answers == ["", "It is refunded.", "You are welcome."]
    assert prompts(model.requests[-1]) == ["Refund", "And thanks"]
    assert other.seen["external_tool.requested"] == []


@pytest.mark.parametrize("ending", ["drop", "abort", "error"])
async def test_the_repeat_of_an_unfinished_turns_write_gets_its_recorded_answer(
    host, new_host, model, ending
):
    if ending == "error":
        model.add(REFUND, ModelFailure(400))
        await host.create(tool())
        await host.send("Refund")
        await host.answer(await host.requested(), result="Refunded.")
        await host.wait("session.error")
    else:
        await refund_and_stall(host, model)
        await (host.call("session.abort") if ending == "abort" else host.connection.close())
    other = await new_host().resume(tool(), counterfoil={"hostTimeoutMs": 50})
    model.add(REFUND)
    await other.ask("Refund")
    assert other.seen["external_tool.requested"] == []
    assert model.requests[-1].tool_results[-1].startswith("Already executed")

    model.add(REFUND)  # That turn was finished, so this is a new wish.
    await other.ask("Refund")
    assert len(other.seen["external_tool.requested"]) == 1


async def test_each_of_an_unfinished_turns_identical_writes_answers_one_repeat(
    host, new_host, model
):
    model.add([REFUND, REFUND], [pause := Pause()], [REFUND] * 3)
    await host.create(tool())
    await host.send("Refund twice")
    for count in (1, 2):
        await host.answer(await host.requested(count), result="Refunded.")
    await pause.reached()
    await host.connection.close()
    other = await new_host().resume(tool(), counterfoil={"hostTimeoutMs": 50})
    await other.ask("Refund three times")
    assert other.codes() == ["ok", "ok", "unconfirmed"]
    assert len(other.seen["external_tool.requested"]) == 1


async def test_a_reply_that_a_crash_kept_from_the_history_is_not_used_up(
    host, new_host, model, service, monkeypatch
):
    await refund_and_stall(host, model)
    await host.call("session.abort")
    store = service.shared.ledger.sessions
    append, at_the_crash = store.append, []

    async def failing(session_id, owner, events, at):
        if any(b"Already executed" in event for event in events):
            at_the_crash.extend(await service.shared.engine.select(Query()))
            raise LedgerError("The power failed.")
        return await append(session_id, owner, events, at)

    model.add(REFUND)
    monkeypatch.setattr(store, "append", failing)
    with pytest.raises(RequestError, match="power"):
        await host.ask("Refund")
    assert [operation.handed_over for operation in at_the_crash] == [False]
    monkeypatch.undo()
    await host.connection.close()
    other = await new_host().resume(tool(), **CONTINUE, counterfoil={"hostTimeoutMs": 50})
    await other.wait("session.idle")
    assert (other.codes(), other.seen["external_tool.requested"]) == (["ok"], [])


@pytest.mark.parametrize("effect", ["write", "read"])
async def test_an_open_request_is_answered_by_its_old_id(host, new_host, model, effect):
    model.add(REFUND)
    await host.create(tool(effect=effect))
    await host.send()
    request = await host.requested()
    await host.connection.close()
    other = await new_host().resume(**CONTINUE, counterfoil={"pendingTimeoutMs": 120_000})
    (listed,) = (await other.call("session.tools.listPendingRequests"))["items"]
    assert listed == {name: request[name] for name in listed} != {}
    assert await other.answer(request, result="Refunded.")
    assert not await other.answer(request, result="Twice.")
    await other.wait("session.idle")
    assert model.requests[-1].tool_results == ["Refunded."]
    assert (await other.operation(request))[0] == "executed"
    assert other.seen["external_tool.completed"] == [{"requestId": request["requestId"]}]


async def test_an_open_request_that_nobody_answers_is_reported_and_held(host, new_host, model):
    model.add(REFUND, REFUND)
    await host.create(tool())
    await host.send()
    await host.requested()
    await host.connection.close()
    other = await new_host().resume(tool(), **IMPATIENT)
    await other.wait("session.idle")
    assert (other.codes(), other.seen["external_tool.requested"]) == (["unconfirmed", "held"], [])


async def test_an_open_permission_request_is_sent_again_and_the_call_keeps_every_digit(
    host, new_host, model, service
):
    exact = '{"amount":0.1234567890123456789012}'
    model.add(ToolUse("write", exact))
    await host.create(tool(ask=True), requestPermission=True)
    await host.send()
    asked = await host.wait("permission.requested")
    await host.connection.close()
    other = await new_host().resume(tool(ask=True), requestPermission=True, **CONTINUE)
    assert await other.wait("permission.requested") == asked
    assert await other.permit(1, "approve-once")
    operation_id = (await other.requested())["counterfoil"]["operationId"]
    assert (await service.shared.engine.history(operation_id)).arguments == exact.encode()


async def test_a_message_sent_during_the_resume_does_not_overtake_the_turn(host, new_host, model):
    model.add(REFUND)
    await host.create(tool())
    await host.send("Refund")
    await host.requested()
    await host.connection.close()
    other = new_host()
    resuming = asyncio.create_task(other.resume(tool(), **IMPATIENT))
    await other.wait("session.resume")
    await other.ask("Next")
    await resuming
    assert [prompts(each) for each in model.requests[1:]] == [["Refund"], ["Refund", "Next"]]


async def test_a_plain_resume_runs_nothing_and_loses_no_waiting_message(host, new_host, model):
    await refund_and_stall(host, model)
    ids = [(await host.send(prompt))["messageId"] for prompt in ("One", "Two")]
    await host.connection.close()
    other = await new_host().resume(tool())
    assert [each["warningType"] for each in other.seen["session.warning"]] == ["pending_work"]
    assert [each["id"] for each in (await other.call("session.queue.pendingItems"))["items"]] == ids
    assert not (await other.call("session.metadata.isProcessing"))["processing"]

    assert (await other.ask("Two"))["messageId"] == ids[1]
    assert prompts(model.requests[-1]) == ["Refund", "One", "Two"]


@pytest.mark.parametrize("ending", ["session.abort", "session.detach", "session.queue.clear"])
async def test_messages_that_were_dropped_on_purpose_stay_dropped(host, new_host, model, ending):
    await refund_and_stall(host, model)
    await host.send("Dropped")
    await host.call(ending)
    await host.connection.close()
    other = await new_host().resume(tool(), **CONTINUE)
    await other.ask("Next")
    assert prompts(model.requests[-1]) == ["Refund", "Next"]


async def test_a_send_that_cannot_be_stored_does_not_return(host, service, monkeypatch):
    async def failing(*_):
        raise LedgerError("The disk is full.")

    await host.create()
    monkeypatch.setattr(service.shared.ledger.sessions, "append", failing)
    with pytest.raises(RequestError, match="The disk is full"):
        await host.send()


async def test_a_key_names_one_message_while_it_runs_after_a_crash_and_once_it_has_ended(
    host, new_host, model
):
    await refund_and_stall(host, model, **keyed("k"))
    first = await host.send("Refund", **keyed("k"))
    with pytest.raises(RequestError, match="different message"):
        await host.send("Another", **keyed("k"))
    await host.connection.close()
    for _ in range(2):
        other = await new_host().resume(tool(), **CONTINUE)
        again = await other.ask("Refund", **keyed("k"))
        assert again["messageId"] == first["messageId"]
        assert again["response"]["data"]["content"] == "Done."
        await other.call("session.history.compact")
        await other.call("session.detach")
    assert len(await other.history("user.message")) == 1
    assert not any("counterfoil-key" in request.headers for request in model.requests)


async def test_only_the_latest_keys_are_remembered(host, model, monkeypatch):
    monkeypatch.setattr(conversation, "REMEMBERED_KEYS", 2)
    await host.create()
    for key in "abcba":
        await host.ask(key, **keyed(key))
    assert prompts(model.requests[-1]) == list("abca")


async def test_a_process_that_lost_the_session_makes_no_call(host, model, service):
    model.add(REFUND)
    await host.create(tool(ask=True), counterfoil={"hostTimeoutMs": 5000})
    turn = asyncio.create_task(host.ask())
    await host.wait("permission.requested")
    await service.sessions[host.session_id].log.written()
    ledger = service.shared.ledger
    stored = await ledger.sessions.get(host.session_id)
    taken = type(stored)(stored.id, 0.0, 0.0, "another", None, stored.settings)
    assert await ledger.sessions.replace(taken, expected_owner=stored.owner)
    await host.permit(1, "approve-once")
    with pytest.raises(RequestError, match="another process has taken"):
        await turn
    assert host.seen["external_tool.requested"] == []


@pytest.mark.parametrize(("feedback", "requests"), [(None, 1), ("Use the other tool.", 2)])
async def test_a_rejection_without_feedback_ends_the_turn(host, model, feedback, requests):
    model.add(REFUND)
    await host.create(tool(ask=True))
    await host.send()
    asked = await host.wait("permission.requested")
    method = "session.permissions.handlePendingPermissionRequest"
    decision = {"kind": "reject", "feedback": feedback}
    await host.call(method, requestId=asked["requestId"], result=decision)
    assert await host.wait("session.idle") == {}
    assert (len(model.requests), host.seen["session.error"]) == (requests, [])
    await host.ask()
    assert "denied permission" in model.requests[-1].tool_results[0]
