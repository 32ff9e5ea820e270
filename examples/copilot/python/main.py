"""The stock Python Copilot SDK on counterfoil: call a tool, abort another, survive a kill.

Run it with: pip install -r requirements.txt && python main.py
"""

import asyncio
import os
from pathlib import Path

from copilot import CopilotClient, PermissionHandler, RuntimeConnection, define_tool
from copilot.rpc import HandlePendingToolCallRequest
from pydantic import BaseModel

ordered, cancelled = asyncio.Event(), asyncio.Event()


class Ticket(BaseModel):
    title: str


class Order(BaseModel):
    part: str


def record(line: str) -> None:
    """The effect: one line in desk.txt."""
    with Path("desk.txt").open("a") as desk:
        print(line, file=desk)


@define_tool(description="File a ticket.")
async def create_ticket(ticket: Ticket) -> str:
    record(f"ticket: {ticket.title}")
    return "Ticket filed."


@define_tool(description="Order a part and wait for the supplier.")
async def order_part(order: Order) -> str:
    record(f"order: {order.part}")
    ordered.set()
    try:
        return await asyncio.Future()  # The supplier never answers.
    except asyncio.CancelledError:
        cancelled.set()
        raise


def new_client() -> CopilotClient:
    return CopilotClient(
        connection=RuntimeConnection.for_stdio(path=os.environ["COPILOT_CLI_PATH"])
    )


async def ask(session, prompt: str) -> None:
    answer = await session.send_and_wait(prompt)
    print("assistant:", answer.data.content)


async def main() -> None:
    config = {
        "model": os.environ["MODEL"],
        "provider": {
            "base_url": os.environ["OPENAI_BASE_URL"],
            "api_key": os.environ["OPENAI_API_KEY"],
        },
        "tools": [create_ticket, order_part],
        "on_permission_request": PermissionHandler.approve_all,
    }
    async with new_client() as client:
        session = await client.create_session(**config)
        await ask(session, "File a ticket: the printer is out of toner.")
        await session.send("Order toner.")
        await ordered.wait()
        await session.abort()
        await cancelled.wait()
        print("order_part: cancelled")

    # A new runtime process reads the session from the ledger.
    async with new_client() as client:
        session = await client.resume_session(session.session_id, **config)
        await ask(session, "Was the toner ordered?")
        ordered.clear()
        await session.send("Order paper.")
        await ordered.wait()
        await client.force_stop()  # This kills the runtime in the middle of the turn.

    # The turn goes on. The handler does not run again, and its request can still be answered.
    async with new_client() as client:
        session = await client.resume_session(
            session.session_id, **config, continue_pending_work=True
        )
        events = asyncio.Queue()
        session.on(events.put_nowait)
        (pending,) = (await session.rpc.tools.list_pending_requests()).items
        await session.rpc.tools.handle_pending_tool_call(
            HandlePendingToolCallRequest(request_id=pending.request_id, result="Ordered.")
        )
        while (event := await events.get()).type.value != "assistant.message":
            pass
        print("assistant:", event.data.content)


asyncio.run(main())
