"""A remote MCP server whose short-lived headers the application supplies."""

import asyncio
import secrets

import counterfoil
from counterfoil.testing import ScriptedModel, TicketDesk, ToolUse


async def refresh_headers(request: counterfoil.HeadersRequest) -> counterfoil.Headers:
    print(f"headers for {request.server}: {request.reason}")
    token = secrets.token_urlsafe()  # or ask your identity provider
    return counterfoil.Headers({"Authorization": f"Bearer {token}"}, ttl=300)


async def main(base_url: str, desk_url: str) -> None:
    servers = counterfoil.Servers(
        managed={"desk": counterfoil.ManagedServer(desk_url, headers_ttl=600)},
        refresh_headers=refresh_headers,
    )
    model = counterfoil.Model("any-model", base_url=base_url)
    options = counterfoil.SessionOptions(model=model, servers=servers)
    async with counterfoil.Runtime.in_process(ledger="calls.db") as runtime:
        session = await runtime.create_session(options)
        print(await session.send_and_wait("The printer is on fire."))


script = ToolUse("desk__create_ticket", {"title": "Fire"}), "I filed a ticket."
with ScriptedModel(*script) as scripted, TicketDesk("desk") as desk:
    asyncio.run(main(scripted.url, desk.serve()))
    print([ticket.title for ticket in desk.tickets()])
