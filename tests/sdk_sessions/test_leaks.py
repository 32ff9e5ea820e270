"""Cancelled calls leave nothing behind, in the client or in the runtime on its loop."""

import asyncio
import gc
import sys
from collections import Counter

from counterfoil import Runtime, ToolContext
from counterfoil.engine.journal import Record
from counterfoil.testing import ToolUse
from tests.support.sessions import options, until

CALLS_PER_TURN = 250


def alive(*kinds):
    gc.collect()
    return [each for each in gc.get_objects() if type(each) in kinds]


def blocks_in_use():
    gc.collect()
    return sys.getallocatedblocks()


async def test_ten_thousand_cancelled_calls_leak_no_task_and_no_memory(tmp_path, model):
    counts = Counter()
    of_other_tests = {id(each): each for each in alive(ToolContext, Record)}

    def ours(kind):
        return [each for each in alive(kind) if id(each) not in of_other_tests]

    async def order(number: int, context: ToolContext) -> None:
        counts["started"] += 1
        try:
            await asyncio.Future()
        finally:
            counts["cancelled"] += context.cancellation.cancelled

    async def cancel_a_turn(calls=CALLS_PER_TURN):
        goal = counts["started"] + calls
        model.add([ToolUse("order", {"number": n}) for n in range(calls)])
        session = await runtime.create_session(options(model, order, streaming=False))
        await session.send("Order everything.")
        await until(lambda: counts["started"] == goal)
        await session.abort()
        await until(lambda: asyncio.all_tasks() <= tasks)
        return session

    async def blocks_after(calls):
        for _ in range(calls // CALLS_PER_TURN):
            await (await cancel_a_turn()).disconnect()
        # The ledger holds on to its latest batch, so the last turn is a small one.
        await (await cancel_a_turn(1)).disconnect()
        model.requests.clear()
        # Evidence that nobody waits for is stored a moment later, and takes memory until then.
        await until(lambda: not any(record.unsaved for record in ours(Record)))
        return blocks_in_use()

    async with Runtime.in_process(ledger=tmp_path / "ledger.db") as runtime:
        tasks = asyncio.all_tasks()
        halfway = await blocks_after(5000)  # by which every bounded cache is full
        await blocks_after(5000)
        assert counts == {"started": 10_002, "cancelled": 10_002}

        def has_not_grown():
            return blocks_in_use() - halfway < 2500  # one object for every second call

        await until(has_not_grown)  # What upkeep has just read is let go soon. A leak is not.

        async with await cancel_a_turn():
            assert ours(ToolContext) == []
