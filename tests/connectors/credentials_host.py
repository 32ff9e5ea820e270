"""The stock Python Copilot SDK connects a connector, then supplies a server's headers."""

import asyncio
import os
import sys

from copilot import CopilotClient, PermissionHandler, RuntimeConnection
from copilot.generated import rpc

MODEL_URL, MANAGED_URL = sys.argv[1:]
CONFIG = {
    "model": "scripted",
    "provider": {"base_url": MODEL_URL, "api_key": "none"},
    "on_permission_request": PermissionHandler.approve_all,
}
HEADERS_REQUIRED = "mcp.headers_refresh_required"


async def ask(session):
    print((await session.send_and_wait("File it.")).data.content)


async def use_connector(client):
    session = await client.create_session(**CONFIG)
    connectors = session.rpc.connectors
    account = rpc.ConnectorAccountRequest(account_id="work")
    desk = rpc.ConnectorConnectRequest(account_id="work", connector_name="desk")
    await connectors.refresh(account)
    [entry] = (await connectors.list(account)).connectors
    print((await connectors.get_capabilities()).availability.value, entry.status.value)

    asked = await connectors.connect(desk)

    def poll(attempts):
        return connectors.continue_connection(
            rpc.ConnectorContinueRequest(
                continuation_id=asked.continuation_id,
                max_attempts=attempts,
                poll_interval_ms=1000,
                deadline_ms=60_000,
            )
        )

    print((await poll(1)).kind.value, (await connectors.get_status()).pending_connections)
    print(asked.consent_url, flush=True)
    result = await poll(60)
    print(result.kind.value, result.status.runtime_servers[0].status.value)
    await ask(session)

    again = await connectors.reconnect(desk)
    status = await connectors.reconcile(rpc.ConnectorReconcileRequest(account_id="work"))
    print(again.kind.value, status.runtime_servers[0].connector_name)
    ended = await connectors.disconnect(desk)
    if ended.disconnected:
        print("disconnected", len(ended.status.runtime_servers))


async def supply_headers(client):
    managed = {"type": "http", "url": MANAGED_URL, "tools": ["*"], "headersRefreshTtlMs": 600_000}
    session = await client.create_session(**CONFIG, mcp_servers={"managed": managed})

    def answer(event):
        if event.type.value == HEADERS_REQUIRED:
            reason = event.data.reason.value
            print("headers", reason)
            result = {"kind": "headers", "headers": {"Authorization": f"Bearer canary-{reason}"}}
            params = rpc.MCPHeadersHandlePendingHeadersRefreshRequestRequest.from_dict(
                {"requestId": event.data.request_id, "result": result}
            )
            replies.create_task(
                session.rpc.mcp.headers.handle_pending_headers_refresh_request(params)
            )

    async with asyncio.TaskGroup() as replies:
        session.on(answer)
        interest = rpc.RegisterEventInterestParams(event_type=HEADERS_REQUIRED)
        await session.rpc.event_log.register_interest(interest)
        await ask(session)


async def main():
    connection = RuntimeConnection.for_stdio(path=os.environ["COPILOT_CLI_PATH"])
    async with CopilotClient(connection=connection) as client:
        await use_connector(client)
        await supply_headers(client)


asyncio.run(main())
