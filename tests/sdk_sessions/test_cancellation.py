"""Host tools are cancelled on every trigger, and a late result is evidence only."""

import asyncio
import subprocess
import sys
import threading

import psutil
import pytest

from counterfoil import DisconnectedError, Runtime, ToolContext, tool
from counterfoil.testing import ToolUse
from tests.support.sessions import (
    PATIENCE,
    TOKEN,
    Workshop,
    evidence_of,
    listening_runtime,
    next_event,
    operation_with,
    options,
    until,
)

TWO_ORDERS = [ToolUse("order", {"part": "drum"}), ToolUse("order_blocking", {"part": "belt"})]


async def with_two_orders_running(runtime, model, shop):
    model.add(TWO_ORDERS)
    session = await runtime.create_session(options(model, shop.order, shop.order_blocking))
    waiting = asyncio.create_task(session.send_and_wait("Order both."))
    await shop.placed("drum")
    await shop.placed("belt")
    return session, waiting


async def both_cancelled(shop, reason):
    await until(lambda: len(shop.cancelled) == 2)
    assert {context.cancellation.reason for context in shop.contexts.values()} == {reason}


@pytest.mark.parametrize("trigger", ["abort", "suspend", "disconnect", "stop", "force_stop"])
async def test_each_trigger_cancels_sync_and_async_handlers(new_runtime, model, shop, trigger):
    runtime = await new_runtime()
    session, waiting = await with_two_orders_running(runtime, model, shop)
    await getattr(runtime if "stop" in trigger else session, trigger)()
    await both_cancelled(shop, trigger)
    with pytest.raises(Exception, match=r"aborted|disconnected|stopped"):
        await waiting

    reader = await new_runtime() if "stop" in trigger else runtime
    for context in shop.contexts.values():
        await operation_with(reader, context.operation_id, "unconfirmed")
        if trigger != "force_stop":
            await evidence_of(reader, context.operation_id, "worker_ended")
    assert len(model.requests) == 1


async def test_a_completed_request_is_cancelled_and_its_sibling_is_not(runtime, model, shop):
    session, waiting = await with_two_orders_running(runtime, model, shop)
    model.add("Both done.")
    (belt,) = [
        event.data["requestId"]
        for event in await session.history()
        if event.type == "external_tool.requested" and event.data["toolName"] == "order_blocking"
    ]
    await session.rpc.call("session.tools.handlePendingToolCall", requestId=belt, result="By hand.")
    await until(lambda: shop.cancelled)
    assert shop.contexts["belt"].cancellation.reason == "completed"
    assert not shop.contexts["drum"].cancellation.cancelled

    shop.go_on.set()
    assert await waiting == "Both done."
    assert sorted(model.requests[1].tool_results) == ["By hand.", "Ordered drum."]
    assert shop.cancelled == ["belt"]
    assert shop.contexts["drum"].cancellation.reason == "finished"


@pytest.mark.parametrize("trigger", ["abort", "disconnect"])
async def test_a_late_result_settles_the_ledger_and_starts_no_turn(runtime, model, shop, trigger):
    model.add(ToolUse("order_stubbornly", {"part": "drum"}))
    session = await runtime.create_session(options(model, shop.order_stubbornly))
    await session.send("Order a drum.")
    operation_id = (await shop.placed("drum")).operation_id
    await getattr(session, trigger)()
    await operation_with(runtime, operation_id, "unconfirmed")
    shop.go_on.set()
    await operation_with(runtime, operation_id, "executed")

    await session.disconnect()
    model.add("It went through.")
    session = await runtime.resume_session(session.id, options(model))
    assert await session.send_and_wait("Well?") == "It went through."
    assert len(model.requests) == 2
    assert "unconfirmed" not in model.requests[1].tool_results[0].lower()


async def test_cancellation_callbacks_may_block_or_raise(runtime, model, shop):
    threads = []

    def block():
        threads.append(threading.current_thread())
        shop.go_on.wait(PATIENCE)

    model.add(ToolUse("order", {"part": "drum"}), "Still here.")
    session = await runtime.create_session(options(model, shop.order))
    await session.send("Order a drum.")
    cancellation = (await shop.placed("drum")).cancellation
    for callback in (lambda: 1 / 0, block, block):
        cancellation.add_callback(callback)
    await session.abort()
    await until(lambda: len(threads) == 2)
    assert await session.send_and_wait("There?") == "Still here."
    assert threading.current_thread() not in threads
    assert all(thread.is_alive() for thread in threads)


async def test_a_handler_can_abort_its_own_session(runtime, model):
    async def give_up() -> None:
        await session.abort()

    model.add(ToolUse("give_up"))
    session = await runtime.create_session(options(model, give_up))
    events = session.events()
    await session.send("Give up.")
    assert (await next_event(events, "session.idle")).data["aborted"]


async def test_nothing_registers_after_a_force_stop(runtime, model):
    creating = asyncio.create_task(runtime.create_session(options(model)))
    await asyncio.sleep(0)
    await runtime.force_stop()
    for attempt in (creating, runtime.create_session(options(model)), runtime.list_sessions()):
        with pytest.raises(DisconnectedError):
            await attempt


async def test_deleting_a_session_ends_it_for_its_other_clients(shared_port, model):
    async with (
        Runtime.tcp(shared_port, token=TOKEN) as first,
        Runtime.tcp(shared_port, token=TOKEN) as second,
    ):
        session = await first.create_session(options(model))
        events = session.events()
        await second.delete_session(session.id)
        async with asyncio.timeout(PATIENCE):
            assert [event.type async for event in events][-1] == "counterfoil.session_deleted"
        with pytest.raises(DisconnectedError, match="deleted"):
            await session.send("Anyone?")


async def test_another_clients_answer_cancels_ours_and_ours_is_evidence(shared_port, model, shop):
    winner = Workshop()

    @tool(name="order_stubbornly")
    async def quicker(part: str, context: ToolContext) -> str:
        await shop.placed(part)
        return await winner.order(part, context)

    winner.go_on.set()
    model.add(ToolUse("order_stubbornly", {"part": "drum"}), "Done.")
    async with Runtime.tcp(shared_port, token=TOKEN) as first:
        session = await first.create_session(options(model, shop.order_stubbornly))
        async with Runtime.tcp(shared_port, token=TOKEN) as second:
            await second.resume_session(session.id, options(model, quicker))
            await session.send_and_wait("Order a drum.")
        context = shop.contexts["drum"]
        assert context.cancellation.reason == "completed"
        shop.go_on.set()

        async def replies():
            history = await first.operations.history(context.operation_id)
            return [entry["kind"] for entry in history["evidence"]].count("replied") == 2

        await until(replies)
    assert [request.tool_results for request in model.requests] == [[], ["Ordered drum."]]


async def test_a_killed_runtime_cancels_handlers_and_the_ledger_repairs(tmp_path, model, shop):
    ledger = tmp_path / "ledger.db"
    with listening_runtime("--ledger", ledger) as (process, port):
        async with Runtime.tcp(port, token=TOKEN) as runtime:
            session, waiting = await with_two_orders_running(runtime, model, shop)
            events = session.events()
            process.kill()
            await both_cancelled(shop, "transport")
            for attempt in (waiting, next_event(events, "session.idle"), session.send("Hello?")):
                with pytest.raises(DisconnectedError):
                    await attempt

    model.add("Both are in doubt.")
    async with Runtime.stdio(ledger=ledger) as runtime:
        session = await runtime.resume_session(session.id, options(model, shop.order))
        await session.send_and_wait("Well?")
    assert ["unconfirmed" in text.lower() for text in model.requests[1].tool_results] == [True] * 2
    assert len(shop.orders) == 2


async def test_a_killed_child_cancels_handlers_and_is_reaped(tmp_path, model, shop):
    before = set(psutil.Process().children())
    async with Runtime.stdio(ledger=tmp_path / "ledger.db") as runtime:
        (child,) = set(psutil.Process().children()) - before
        _, waiting = await with_two_orders_running(runtime, model, shop)
        child.kill()
        await both_cancelled(shop, "transport")
        with pytest.raises(DisconnectedError):
            await waiting
    assert not child.is_running()


ABANDONS_ITS_RUNTIME = """
import asyncio, sys
from counterfoil import Runtime
from counterfoil.testing import ScriptedModel, ToolUse
from tests.support.sessions import TOKEN, Workshop, options

async def main(transport, ledger, port):
    if transport == "tcp":
        runtime = Runtime.tcp(port, token=TOKEN)
    else:
        runtime = getattr(Runtime, transport)(ledger=ledger)
    await runtime.start()
    session = await runtime.create_session(options(model, shop.order, shop.order_blocking))
    await session.send("Order both.")
    await shop.placed("drum"), await shop.placed("belt")

shop = Workshop()
calls = [ToolUse("order", {"part": "drum"}), ToolUse("order_blocking", {"part": "belt"})]
model = ScriptedModel(calls)
asyncio.run(main(*sys.argv[1:]))
print([each.cancellation.cancelled for each in shop.contexts.values()], "drum" in shop.cancelled)
"""


def test_the_loops_shutdown_cancels_handlers_quietly(
    transport, tmp_path, shared_port, pytestconfig
):
    arguments = [transport, tmp_path / "ledger.db", str(shared_port)]
    ran = subprocess.run(
        [sys.executable, "-c", ABANDONS_ITS_RUNTIME, *arguments],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=PATIENCE * 2,
    )
    assert (ran.stdout, ran.returncode) == ("[True, True] True\n", 0), ran.stderr
    assert "Traceback" not in ran.stderr
    assert "Task was destroyed" not in ran.stderr
