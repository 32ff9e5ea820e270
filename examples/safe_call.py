"""Call an MCP server's tool with a key. However often this runs, there is one ticket."""

import asyncio

import counterfoil
from counterfoil.testing import TicketDesk


async def main(desk: TicketDesk) -> None:
    config = {"mcpServers": {"desk": desk.entry}}  # or the path of your mcp.json
    async with counterfoil.open(config=config, ledger="calls.db") as tools:
        for _ in range(2):
            result = await tools.call("create_ticket", {"title": "Printer on fire"}, key="order-17")
            print(result.data, "replayed" if result.replayed else "ran")
    print("tickets:", len(desk.tickets()))


with TicketDesk("desk") as desk:
    asyncio.run(main(desk))
