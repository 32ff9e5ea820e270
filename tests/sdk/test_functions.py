"""Python functions called through the engine. Effects are counted in the function's own list."""

import asyncio
import contextvars
import threading

import pytest

import counterfoil
from counterfoil import ToolContext
from tests.support.sdk import eventually, outcome_becomes


class Outbox:
    """A destination that takes the write and then drops the connection, `drops` times."""

    def __init__(self, drops=0):
        self.sent = []
        self.drops = drops

    def send(self, text: str, context: ToolContext) -> dict:
        self.sent.append((text, context.key))
        if self.drops:
            self.drops -= 1
            raise ConnectionResetError("reset by peer")
        return {"number": len(self.sent)}

    def find(self, key):
        return [text for text, sent_under in self.sent if sent_under == key]


async def test_a_call_gives_a_typed_result(ledger):
    async with counterfoil.open(ledger=ledger, functions=[Outbox().send]) as tools:
        result = await tools.call("send", {"text": "hi"})
    assert (result.data, result.text, result.replayed) == ({"number": 1}, '{"number":1}', False)
    assert (result.operation.tool, result.operation.outcome) == ("send", "executed")


async def test_a_key_outlives_the_process_and_refuses_other_content(ledger):
    outbox = Outbox()
    async with counterfoil.open(ledger=ledger, functions=[outbox.send]) as tools:
        first = await tools.call("send", {"text": "hi"}, key="order-17")
    async with counterfoil.open(ledger=ledger, functions=[outbox.send]) as tools:
        again = await tools.call("send", {"text": "hi"}, key="order-17")
        with pytest.raises(counterfoil.KeyConflictError) as conflict:
            await tools.call("send", {"text": "other"}, key="order-17")
    assert (again.replayed, again.data, again.text) == (True, first.data, first.text)
    assert again.operation.id == conflict.value.operation.id == first.operation.id
    assert len(outbox.sent) == 1


async def test_an_exception_leaves_the_outcome_unconfirmed_and_holds_the_repeat(ledger):
    outbox = Outbox(drops=1)
    async with counterfoil.open(ledger=ledger, functions=[outbox.send]) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as lost:
            await tools.call("send", {"text": "hi"})
        with pytest.raises(counterfoil.HeldError) as held:
            await tools.call("send", {"text": "hi"})
        assert isinstance(lost.value.__cause__, ConnectionResetError)
        assert lost.value.operation.outcome == "unconfirmed"
        assert held.value.operation.id == lost.value.operation.id

        assert (
            await lost.value.resolve("executed", why="it is in the outbox")
        ).outcome == "executed"
        with pytest.raises(counterfoil.ExecutedWithoutReplyError) as done:
            await tools.call("send", {"text": "hi"})
    assert done.value.found is None
    assert len(outbox.sent) == 1


async def test_a_lookup_finds_what_the_lost_call_did(ledger):
    outbox = Outbox(drops=1)
    send = counterfoil.tool(outbox.send, lookup=outbox.find)
    async with counterfoil.open(ledger=ledger, functions=[send]) as tools:
        with pytest.raises(counterfoil.ExecutedWithoutReplyError) as done:
            await tools.call("send", {"text": "hi"})
        assert [tool.name for tool in await tools.list() if tool.server] == ["send"]
        with pytest.raises(counterfoil.RefusedError):
            await tools.call("send.lookup", {"key": "any"})
    assert done.value.found.data["result"] == ["hi"]
    assert outbox.sent == [("hi", done.value.operation.destination_key)]


@pytest.mark.parametrize(
    ("option", "error"),
    [("lookup", counterfoil.UnconfirmedError), ("fence", counterfoil.NotExecutedError)],
)
async def test_finding_nothing_is_final_only_for_a_fence(ledger, option, error):
    async def find_nothing(key):
        return None

    def send():
        raise TimeoutError

    functions = [counterfoil.tool(send, **{option: find_nothing})]
    async with counterfoil.open(ledger=ledger, functions=functions) as tools:
        with pytest.raises(error):
            await tools.call("send")


async def test_a_fence_that_raises_settles_nothing_until_it_is_asked_again(ledger):
    outbox, down = Outbox(drops=1), [True]

    def find(key):
        if down:
            raise OSError("down")
        return outbox.find(key)

    send = counterfoil.tool(outbox.send, fence=find)
    async with counterfoil.open(ledger=ledger, functions=[send]) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as lost:
            await tools.call("send", {"text": "hi"})
        down.clear()
        assert (await lost.value.lookup()).outcome == "executed"


async def test_a_keyed_function_is_run_again_with_the_same_key(ledger):
    outbox = Outbox(drops=1)
    send = counterfoil.tool(outbox.send, effect="keyed")
    async with counterfoil.open(ledger=ledger, functions=[send]) as tools:
        result = await tools.call("send", {"text": "hi"})
    assert outbox.sent == [("hi", result.operation.destination_key)] * 2


async def test_bad_arguments_are_not_executed(ledger):
    outbox = Outbox()
    async with counterfoil.open(ledger=ledger, functions=[outbox.send]) as tools:
        with pytest.raises(counterfoil.NotExecutedError, match="text: Field required"):
            await tools.call("send", {"txt": "hi"})
    assert outbox.sent == []


async def test_a_declared_failure_is_the_tools_own_answer(ledger):
    def send():
        raise counterfoil.Failed("The queue is full.")

    async with counterfoil.open(ledger=ledger, functions=[send]) as tools:
        with pytest.raises(counterfoil.FailedError, match="The queue is full") as failed:
            await tools.call("send")
    assert failed.value.operation.outcome == "failed"
    assert failed.value.result.text == "The queue is full."


async def test_cancelling_the_caller_cancels_an_async_function_and_no_sibling(ledger):
    began, go, cancelled = asyncio.Semaphore(0), asyncio.Event(), []

    async def work(name: str) -> str:
        began.release()
        try:
            await go.wait()
        except asyncio.CancelledError:
            cancelled.append(name)
            raise
        return name

    async with counterfoil.open(ledger=ledger, functions=[work]) as tools:
        one, two = (asyncio.create_task(tools.call("work", {"name": n})) for n in ("one", "two"))
        await began.acquire()
        await began.acquire()
        one.cancel()
        await eventually(lambda: cancelled)
        go.set()
        assert (await two).text == "two"
        assert one.cancelled()
        assert cancelled == ["one"]
        await outcome_becomes(tools, "unconfirmed")


async def test_a_threads_late_result_is_evidence_and_answers_the_repeat(ledger):
    began, finish, runs = threading.Event(), threading.Event(), []

    def work(context: ToolContext) -> str:
        began.set()
        context.cancellation.wait()
        finish.wait()
        runs.append(context.cancellation.reason)
        return "late"

    async with counterfoil.open(ledger=ledger, functions=[work]) as tools:
        call = asyncio.create_task(tools.call("work"))
        await eventually(began.is_set)
        call.cancel()
        await outcome_becomes(tools, "unconfirmed")
        finish.set()
        await outcome_becomes(tools, "executed")
        again = await tools.call("work")
    assert (again.text, again.replayed, len(runs)) == ("late", True, 1)


async def test_each_function_sees_its_own_callers_context_variables(ledger):
    tenant = contextvars.ContextVar("tenant")

    def whose(number: int) -> int:
        return tenant.get()

    async def call_as(number):
        tenant.set(number)
        return (await tools.call("whose", {"number": number})).data

    async with counterfoil.open(ledger=ledger, functions=[whose]) as tools:
        assert await asyncio.gather(*map(call_as, range(20))) == list(range(20))


async def test_a_function_may_call_another_tool(ledger):
    outbox = Outbox()

    async def relay(text: str, context: ToolContext) -> dict:
        return (await tools.call("send", {"text": text}, key=context.key)).data

    async with counterfoil.open(ledger=ledger, functions=[outbox.send]) as tools:
        await tools.add_functions(relay)
        assert (await tools.call("relay", {"text": "hi"})).data == {"number": 1}


async def test_a_second_function_of_one_name_is_refused_and_adds_nothing(ledger):
    def extra(): ...

    async with counterfoil.open(ledger=ledger, functions=[Outbox().send]) as tools:
        with pytest.raises(counterfoil.UsageError, match="named 'send'"):
            await tools.add_functions(extra, Outbox().send)
        assert [tool.name for tool in await tools.list() if tool.server] == ["send"]


async def test_leaving_the_block_cancels_what_still_runs_and_records_the_doubt(ledger):
    signals = []

    async def work(context: ToolContext):
        signals.append(context.cancellation)
        await asyncio.Event().wait()

    config = {"counterfoil": {"drain": 0}}
    async with counterfoil.open(config, ledger, functions=[work]) as tools:
        call = asyncio.create_task(tools.call("work"))
        await eventually(lambda: signals)
    with pytest.raises(counterfoil.UnconfirmedError):
        await call
    assert signals[0].cancelled
    async with counterfoil.open(ledger=ledger) as tools:
        assert [operation.outcome for operation in await tools.operations.list()] == ["unconfirmed"]
