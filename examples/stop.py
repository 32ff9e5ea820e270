"""Cancelling the task that awaits a call is Stop. A sync function hears of it by a signal."""

import asyncio

import counterfoil


def export(context: counterfoil.ToolContext) -> str:
    """Export the accounts."""
    context.progress(0, 1, "preparing")
    if context.cancellation.wait(timeout=60):
        raise counterfoil.NotRun("Stopped before anything was written.")
    return "exported"


async def main() -> None:
    async with counterfoil.open(ledger="calls.db", functions=[export]) as tools:
        began = asyncio.Event()
        call = asyncio.create_task(tools.call("export", progress=lambda _: began.set()))
        await began.wait()
        call.cancel()

    async with counterfoil.open(ledger="calls.db") as tools:
        [operation] = await tools.operations.list(limit=1)
        print(operation.tool, operation.outcome)


asyncio.run(main())
