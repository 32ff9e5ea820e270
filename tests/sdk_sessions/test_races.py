"""Orders of events that a healthy runtime does not produce on demand.

A real runtime serves each test, behind a link that can hold, fail or repeat its messages.
"""

import asyncio
import json
from collections import Counter

import pytest

from counterfoil import (
    DisconnectedError,
    ManagedServer,
    Runtime,
    Servers,
    SessionError,
)
from counterfoil.sdk.sessions.links import InProcessLink, TcpLink
from counterfoil.testing import ToolUse
from tests.support.sessions import TOKEN, operation_with, options, until

MANAGED = Servers(
    managed={"desk": ManagedServer("http://127.0.0.1:1/mcp")}, refresh_headers=lambda request: None
)


class Meddler:
    def __init__(self, link):
        self.link = link
        self.sent = Counter()
        self.failing = set()
        self.holds = {}
        self.events = []
        self.cut, self.close = link.cut, link.close

    async def open(self, on_event, on_lost, on_request):
        self.deliver = on_event

        def record(params):
            self.events.append(params)
            on_event(params)

        await self.link.open(record, on_lost, on_request)

    async def request(self, method, params):
        self.sent[method] += 1
        if method in self.holds:
            await self.holds[method].wait()
        if method in self.failing:
            raise SessionError("The test refused it.")
        return await self.link.request(method, params)

    def hold(self, method):
        self.holds[method] = asyncio.Event()
        return self.holds[method].set

    def repeat(self, kind):
        for params in [params for params in self.events if kind.encode() in params]:
            self.deliver(params)


@pytest.fixture(params=["in_process", "tcp"])
def link(request, tmp_path, shared_port):
    if request.param == "tcp":
        return Meddler(TcpLink(shared_port))
    return Meddler(InProcessLink([], str(tmp_path / "ledger.db")))


@pytest.fixture
async def runtime(link):
    async with Runtime(link, TOKEN) as runtime:
        yield runtime


async def stored(runtime):
    return [info.id for info in await runtime.list_sessions()]


async def test_a_duplicate_request_starts_no_second_handler(runtime, link, model, shop):
    model.add(ToolUse("order", {"part": "drum"}), "Ordered.", "Yes.")
    session = await runtime.create_session(options(model, shop.order))
    waiting = asyncio.create_task(session.send_and_wait("Order a drum."))
    await shop.placed("drum")
    link.repeat("external_tool.requested")
    shop.go_on.set()
    await waiting
    await session.disconnect()
    session = await runtime.resume_session(session.id, options(model, shop.order))
    link.repeat("external_tool.requested")
    await session.send_and_wait("Sure?")
    assert shop.orders == ["drum"]


@pytest.mark.parametrize(
    ("trigger", "method"), [("abort", "session.abort"), ("disconnect", "session.detach")]
)
async def test_a_result_that_lost_to_a_slow_teardown_is_not_the_answer(
    runtime, link, model, shop, trigger, method
):
    model.add(ToolUse("order_stubbornly", {"part": "drum"}))
    session = await runtime.create_session(options(model, shop.order_stubbornly))
    await session.send("Order a drum.")
    context = await shop.placed("drum")
    release = link.hold(method)
    ending = asyncio.create_task(getattr(session, trigger)())
    await until(lambda: context.cancellation.cancelled)
    shop.go_on.set()
    await until(lambda: not any("FunctionRun._run" in repr(task) for task in asyncio.all_tasks()))
    assert (await runtime.operations.get(context.operation_id)).outcome == "pending"
    assert link.sent["session.tools.handlePendingToolCall"] == 0

    release()
    await ending
    await operation_with(runtime, context.operation_id, "executed")
    assert len(model.requests) == 1


async def test_concurrent_disconnects_share_one_attempt_and_a_failed_one_is_retried(
    runtime, link, model
):
    session = await runtime.create_session(options(model))
    link.failing.add("session.detach")
    release = link.hold("session.detach")
    impatient, *patient = [asyncio.create_task(session.disconnect()) for _ in range(3)]
    await until(lambda: link.sent["session.detach"])
    impatient.cancel()
    release()
    errors = await asyncio.gather(*patient, return_exceptions=True)
    assert [type(error) for error in errors] == [SessionError] * 2
    assert link.sent["session.detach"] == 1
    assert await session.history()

    link.failing.clear()
    await asyncio.gather(session.disconnect(), session.disconnect())
    await session.disconnect()
    assert link.sent["session.detach"] == 2
    with pytest.raises(DisconnectedError):
        await session.history()


async def test_a_request_that_arrives_after_a_force_stop_starts_nothing(runtime, link, model, shop):
    model.add(ToolUse("order", {"part": "drum"}))
    session = await runtime.create_session(options(model, shop.order))
    await session.send("Order a drum.")
    await shop.placed("drum")
    await runtime.force_stop()
    request = json.loads(next(each for each in link.events if b"external_tool.requested" in each))
    request["event"]["data"]["requestId"] = "another"
    tasks = asyncio.all_tasks()
    link.deliver(json.dumps(request).encode())
    assert asyncio.all_tasks() == tasks


async def test_a_failed_registration_of_interest_leaves_no_half_made_session(runtime, link, model):
    kept = await runtime.create_session(options(model))
    await kept.disconnect()
    before = await stored(runtime)
    link.failing.add("session.eventLog.registerInterest")
    given = options(model, servers=MANAGED)
    for attempt in (runtime.create_session(given), runtime.resume_session(kept.id, given)):
        with pytest.raises(SessionError, match="The test refused it"):
            await attempt
    assert sorted(await stored(runtime)) == sorted(before)
    with pytest.raises(SessionError):
        await link.request("session.mcp.list", json.dumps({"sessionId": kept.id}).encode())

    link.failing.clear()
    await runtime.resume_session(kept.id, given)


async def test_a_cancelled_create_is_undone(runtime, link, model):
    release = link.hold("session.create")
    creating = asyncio.create_task(runtime.create_session(options(model), session_id="given-up"))
    await until(lambda: link.sent["session.create"])
    creating.cancel()
    await asyncio.wait([creating])
    release()
    await runtime.create_session(options(model), session_id="given-up")
    assert link.sent["session.delete"] == 1


async def test_stop_cancels_handlers_though_the_runtime_does_not_answer(runtime, link, model, shop):
    model.add(ToolUse("order", {"part": "drum"}))
    session = await runtime.create_session(options(model, shop.order))
    await session.send("Order a drum.")
    await shop.placed("drum")
    link.hold("session.detach")
    await runtime.stop(timeout=0.05)
    assert shop.cancelled == ["drum"]
