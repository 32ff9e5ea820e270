"""Guard the calls of an `mcp` client that your program opens and closes itself."""

import asyncio

from mcp import Client

import counterfoil
from counterfoil.testing import TicketDesk


async def main(url: str) -> None:
    async with (
        Client(url, keep_open_on_network_error=True) as client,
        counterfoil.open(ledger="calls.db") as tools,
    ):
        await tools.add_session("desk", client, policy={"trust_server_idempotency_hints": True})
        result = await tools.call("create_ticket", {"title": "Lift is stuck"}, key="order-18")
        print(result.operation.effect, result.operation.outcome)


with TicketDesk("desk") as desk:
    asyncio.run(main(desk.serve()))
