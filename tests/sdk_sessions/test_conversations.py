"""A session's life, on each transport."""

import asyncio
import contextvars

import pytest

from counterfoil import (
    AbortedError,
    DisconnectedError,
    Failed,
    Model,
    Servers,
    SessionError,
    SessionOptions,
    ToolContext,
    UsageError,
    tool,
)
from counterfoil.presentation.views import EvidenceView, HistoryView
from counterfoil.testing import ModelFailure, Pause, ToolUse
from tests.support.sessions import next_event, operation_with, options, until


async def test_a_turn_streams_runs_tools_in_parallel_and_is_stored(runtime, model):
    both_running, user = asyncio.Barrier(2), contextvars.ContextVar("user")

    async def weigh(part: str) -> dict:
        """Weigh a part."""
        await both_running.wait()
        return {"part": part, "for": user.get()}

    calls = [ToolUse("weigh", {"part": "drum"}), ToolUse("weigh", {"part": "belt"})]
    model.add(calls, "Both are weighed, and neither is heavy.")
    user.set("ann")
    seen = []
    given = options(model, weigh, instructions="Be brief.", on_event=seen.append)
    async with await runtime.create_session(given) as session:
        events = session.events()
        assert await session.send_and_wait("Weigh.") == "Both are weighed, and neither is heavy."
        history = await session.history()

    deltas = [event.text async for event in events if event.type == "assistant.message_delta"]
    assert len(deltas) > 1
    assert "".join(deltas) == "Both are weighed, and neither is heavy."
    assert seen[0].type == history[0].type == "session.start"
    assert "Be brief." in model.requests[0].messages[0]["content"]
    assert sorted(model.requests[1].tool_results) == [
        '{"part":"belt","for":"ann"}',
        '{"part":"drum","for":"ann"}',
    ]
    operations = await runtime.operations.list(session_id=session.id)
    assert [(each.tool, each.outcome) for each in operations] == [("weigh", "executed")] * 2
    receipts = {event.operation_id for event in history if event.type == "tool.execution_complete"}
    assert receipts == {each.id for each in operations}


async def test_a_session_is_resumed_listed_and_deleted(new_runtime, model):
    model.add("Noted.", "Still here.", "You said blue.")
    first = await new_runtime()
    session = await first.create_session(options(model))
    await session.send_and_wait("Remember blue.")
    with pytest.raises(UsageError, match="Disconnect it first"):
        await first.resume_session(session.id, options(model))
    await session.disconnect()
    with pytest.raises(DisconnectedError):
        await session.send("Anyone?")
    await (await first.resume_session(session.id, options(model))).send_and_wait("There?")
    await first.stop()

    second = await new_runtime()
    resumed = await second.resume_session(session.id, options(model))
    assert await resumed.send_and_wait("Which colour?") == "You said blue."
    said = [message["content"] for message in model.requests[-1].messages[1:]]
    assert said == ["Remember blue.", "Noted.", "There?", "Still here.", "Which colour?"]
    assert session.id in [info.id for info in await second.list_sessions()]
    await second.delete_session(session.id)
    assert session.id not in [info.id for info in await second.list_sessions()]
    with pytest.raises(SessionError):
        await second.delete_session(session.id)


async def test_ending_a_wait_leaves_the_work_and_abort_ends_it(runtime, model, shop):
    session = await runtime.create_session(options(model, shop.order))
    events, pause = session.events(), Pause()

    model.add([pause, "Slow."])
    with pytest.raises(TimeoutError):
        await session.send_and_wait("Think.", timeout=1)
    pause.release()
    assert (await next_event(events, "assistant.message")).text == "Slow."

    model.add(ToolUse("order", {"part": "drum"}), "Ordered.")
    waiting = asyncio.create_task(session.send_and_wait("Order a drum."))
    await shop.placed("drum")
    waiting.cancel()
    await asyncio.wait([waiting])
    await session.history()  # The runtime has now read the cancellation.
    shop.go_on.set()
    assert (await next_event(events, "tool.execution_complete")).text == "Ordered drum."
    await next_event(events, "session.idle")

    shop.go_on.clear()
    model.add(ToolUse("order", {"part": "belt"}))
    waiting = asyncio.create_task(session.send_and_wait("Order a belt."))
    await shop.placed("belt")
    await session.abort()
    with pytest.raises(AbortedError):
        await waiting
    assert await until(lambda: shop.cancelled) == ["belt"]


async def test_failures_reach_the_model_or_the_caller_without_secrets(runtime, model, caplog):
    def pay(amount: int) -> None:
        if amount < 0:
            raise Failed("The amount must be positive.")
        raise OSError("https://bank.example/?token=canary")

    def listen(event):
        raise RuntimeError("canary")

    amounts = (-1, 5, "many")
    model.add([ToolUse("pay", {"amount": amount}) for amount in amounts], ModelFailure(400, "No."))
    session = await runtime.create_session(options(model, pay, on_event=listen))
    with pytest.raises(SessionError, match="No"):
        await session.send_and_wait("Pay.")
    declared, undeclared, invalid = model.requests[1].tool_results
    assert "must be positive" in declared
    assert "unconfirmed" in undeclared.lower()
    assert "amount" in invalid
    operations = await runtime.operations.list(session_id=session.id)
    assert {each.outcome for each in operations} == {"failed", "unconfirmed", "not_executed"}
    assert "canary" not in f"{model.requests[1].body}{await session.history()}{caplog.text}"


async def test_only_a_yes_from_the_permission_hook_runs_a_tool(runtime, model, shop):
    answers = {"drum": True, "belt": False, "gold": "Too dear.", "fuse": 1}
    shop.go_on.set()
    model.add([ToolUse("order", {"part": part}) for part in (*answers, "other")], "Done.")
    given = options(model, shop.order, permit=lambda asked: answers[asked.arguments["part"]])
    await (await runtime.create_session(given)).send_and_wait("Order.")
    assert shop.orders == ["drum"]
    assert "Too dear." in model.requests[1].tool_results[2]


async def test_abort_cancels_a_permission_hook_and_its_late_yes_runs_nothing(runtime, model, shop):
    steps = []

    async def permit(request):
        steps.append("asked")
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            steps.append("cancelled")
        return True

    model.add(ToolUse("order", {"part": "drum"}), "Nothing was ordered.")
    session = await runtime.create_session(options(model, shop.order, permit=permit))
    await session.send("Order.")
    await until(lambda: steps)
    await session.abort()
    await until(lambda: "cancelled" in steps)
    await session.send_and_wait("Well?")
    assert shop.orders == []


async def test_an_aborted_write_is_held_until_a_person_resolves_it(new_runtime, model, shop):
    drum = ToolUse("order", {"part": "drum"})
    model.add(drum, drum, "It is in doubt.", drum, "Ordered.")
    first = await new_runtime()
    session = await first.create_session(options(model, shop.order))
    await session.send("Order a drum.")
    operation_id = (await shop.placed("drum")).operation_id
    await session.abort()
    await first.stop()

    shop.go_on.set()
    second = await new_runtime()
    session = await second.resume_session(session.id, options(model, shop.order))
    await session.send_and_wait("Try again.")
    assert shop.orders == ["drum"]
    assert all(operation_id in result for result in model.requests[-1].tool_results)
    (doubt,) = await second.operations.list(session_id=session.id, outcome="unconfirmed")
    resolved = await second.operations.resolve(doubt, "not_executed", why="The supplier has none.")
    assert (resolved.id, resolved.outcome) == (operation_id, "not_executed")
    history = await second.operations.history(resolved)
    assert {*history, "arguments", "reply"} == set(HistoryView.__struct_fields__)
    assert set(history["evidence"][0]) == set(EvidenceView.__struct_fields__)
    await session.send_and_wait("Now order it.")
    assert shop.orders == ["drum", "drum"]


async def test_a_host_tools_lookup_settles_an_aborted_write(runtime, model):
    orders, reachable = {}, []

    def find(key):
        return reachable[0] and orders.get(key)

    @tool(effect="keyed", lookup=find, hold="forever", timeout="forever")
    async def order(part: str, context: ToolContext) -> None:
        orders[context.key] = part
        await asyncio.Future()

    model.add(ToolUse("order", {"part": "drum"}), "It went through.")
    session = await runtime.create_session(options(model, order))
    await session.send("Order a drum.")
    await until(lambda: orders)
    await session.abort()
    (operation,) = await runtime.operations.list(session_id=session.id)
    assert (operation.outcome, orders) == ("unconfirmed", {operation.destination_key: "drum"})

    reachable.append(True)
    await runtime.operations.lookup(operation)
    await operation_with(runtime, operation.id, "executed")
    await session.send_and_wait("Well?")
    assert "unconfirmed" not in model.requests[-1].tool_results[0].lower()
    assert not any("lookup" in name for name in model.requests[0].tool_names)


async def test_a_session_calls_its_own_mcp_servers(runtime, transport, model, desk):
    asked = []
    servers = Servers(mcp={"desk": desk.entry}, policy={"desk": desk.policy})
    model.add(ToolUse("desk__create_ticket", {"title": transport}), "Filed.")
    given = options(model, servers=servers, permit=lambda request: not asked.append(request))
    session = await runtime.create_session(given)
    await session.send_and_wait("File it.")
    (ticket,) = desk.tickets(transport)
    (operation,) = await runtime.operations.list(session_id=session.id)
    assert (operation.effect, operation.destination_key) == ("keyed", ticket.key)
    assert [(request.server, request.tool) for request in asked] == [("desk", "create_ticket")]
    assert await session.rpc.call("session.mcp.isServerRunning", serverName="desk") == {
        "running": True
    }


async def test_a_refused_create_or_resume_leaves_nothing_behind(runtime, transport, model):
    name = f"refused-{transport}"
    broken = SessionOptions(model=Model("m", base_url="ftp://127.0.0.1"))
    with pytest.raises(SessionError, match="http or https"):
        await runtime.create_session(broken, session_id=name)
    with pytest.raises(SessionError, match=name):
        await runtime.resume_session(name, options(model))

    model.add("Fine.")
    async with await runtime.create_session(options(model), session_id=name) as session:
        await session.send_and_wait("Hello.")
    with pytest.raises(SessionError):
        await runtime.create_session(options(model), session_id=name)
    with pytest.raises(SessionError, match="http or https"):
        await runtime.resume_session(name, broken)
    resumed = await runtime.resume_session(name, options(model))
    assert "Fine." in [event.text for event in await resumed.history()]


async def test_a_session_is_resumed_where_it_was_suspended(runtime, model):
    model.add("One.", "Two.")
    suspended = await runtime.create_session(options(model))
    await suspended.send_and_wait("First.")
    await suspended.suspend()
    session = await runtime.resume_session(suspended.id, options(model))
    assert await session.send_and_wait("Second.") == "Two."
    assert len(model.requests[-1].messages) == 4
    with pytest.raises(DisconnectedError):
        await suspended.send("Third.")


async def test_a_message_sent_right_behind_an_abort_is_not_aborted(runtime, model):
    pause = Pause()
    model.add([pause, "Never."], "Next.")
    session = await runtime.create_session(options(model))
    await session.send("First.")
    await pause.reached()
    assert await asyncio.gather(session.abort(), session.send_and_wait("Go.")) == [None, "Next."]
