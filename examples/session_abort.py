"""Abort in the middle of a write, settle it, and resume in a new process."""

import asyncio
import threading

import counterfoil
from counterfoil.testing import ScriptedModel, ToolUse

ordered = threading.Event()


@counterfoil.tool
def order_part(part: str, context: counterfoil.ToolContext) -> str:
    """Order a part and wait for the supplier."""
    ordered.set()
    if context.cancellation.wait(timeout=60):
        raise counterfoil.Cancelled
    return f"Ordered {part}."


async def main(base_url: str) -> None:
    model = counterfoil.Model("any-model", base_url=base_url)
    options = counterfoil.SessionOptions(model=model, tools=[order_part])
    async with counterfoil.Runtime.stdio(ledger="calls.db") as runtime:
        session = await runtime.create_session(options)
        await session.send("Order toner.")
        await asyncio.to_thread(ordered.wait)
        await session.abort()

    async with counterfoil.Runtime.stdio(ledger="calls.db") as runtime:
        session = await runtime.resume_session(session.id, options)
        for doubt in await runtime.operations.list(session_id=session.id, outcome="unconfirmed"):
            print(f"{doubt.tool}: {doubt.outcome}")
            await runtime.operations.resolve(doubt, "executed", why="The supplier has the order.")
        print(await session.send_and_wait("Was the toner ordered?"))


with ScriptedModel(ToolUse("order_part", {"part": "toner"}), "Yes, it was.") as scripted:
    asyncio.run(main(scripted.url))
