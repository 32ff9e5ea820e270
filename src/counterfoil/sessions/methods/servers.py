"""A session's MCP servers and connectors."""

from counterfoil.connectors.service import ConnectorService
from counterfoil.protocols.copilot import connectors, mcp
from counterfoil.protocols.copilot.base import RequestError, SessionParams
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.methods.lifecycle import change_settings

# Most servers are up by then, so that a list asked for right after create says more than "pending".
_STARTING_PATIENCE_S = 5.0


@serves("session.mcp.list")
async def list_servers(connection: ClientLine, params: SessionParams) -> mcp.ServerList:
    toolset = connection.session(params.session_id).tools
    await toolset.servers.started(_STARTING_PATIENCE_S)
    return mcp.ServerList(toolset.states())


@serves("session.mcp.listTools")
async def list_tools(connection: ClientLine, params: mcp.ServerParams) -> mcp.ServerTools:
    toolset, name = connection.session(params.session_id).tools, params.server_name
    tools = [tool for tool in await toolset.listed(retry=True) if tool.server == name]
    state = next((state for state in toolset.states() if state.name == name), None)
    if state is None:
        toolset.servers.check_name(name)
    elif not tools and state.status != "connected":
        raise RequestError(f"The server '{name}' is {state.status}. {state.error or ''}".strip())
    return mcp.ServerTools([mcp.ServerTool(tool.own_name, tool.description) for tool in tools])


@serves("session.mcp.isServerRunning")
async def is_running(connection: ClientLine, params: mcp.ServerParams) -> mcp.ServerRunning:
    states = connection.session(params.session_id).tools.states()
    connected = {state.name for state in states if state.status == "connected"}
    return mcp.ServerRunning(params.server_name in connected)


@serves("session.mcp.disable")
async def disable(connection: ClientLine, params: mcp.ServerParams) -> None:
    await _set_disabled(connection, params, disabled=True)


@serves("session.mcp.enable")
async def enable(connection: ClientLine, params: mcp.ServerParams) -> None:
    await _set_disabled(connection, params, disabled=False)
    servers = connection.session(params.session_id).tools.servers
    if params.server_name in servers:
        await servers.start(params.server_name)


async def _set_disabled(
    connection: ClientLine, params: mcp.ServerParams, *, disabled: bool
) -> None:
    def changed() -> SessionSettings:
        session, name = connection.session(params.session_id), params.server_name
        earlier = session.settings.disabled_mcp_servers or []
        if name not in (*earlier, *(state.name for state in session.tools.states())):
            session.tools.servers.check_name(name)
        others = [other for other in earlier if other != name]
        return SessionSettings(disabled_mcp_servers=[*others, name] if disabled else others)

    await change_settings(connection, params.session_id, changed)


@serves("session.mcp.stopServer")
async def stop(connection: ClientLine, params: mcp.ServerParams | mcp.StartServerParams) -> None:
    await connection.session(params.session_id).tools.servers.stop(params.server_name)


@serves("session.mcp.startServer")
async def start(connection: ClientLine, params: mcp.StartServerParams) -> None:
    def changed() -> SessionSettings:
        earlier = connection.session(params.session_id).settings.mcp_servers or {}
        return SessionSettings(mcp_servers={**earlier, params.server_name: params.config or {}})

    if params.config is not None:
        await change_settings(connection, params.session_id, changed)
    await connection.session(params.session_id).tools.servers.start(params.server_name)


@serves("session.mcp.restartServer")
async def restart(connection: ClientLine, params: mcp.StartServerParams) -> None:
    await stop(connection, params)
    await start(connection, params)


@serves("session.mcp.reload")
async def reload(connection: ClientLine, params: SessionParams) -> None:
    servers = connection.session(params.session_id).tools.servers
    names = [state.name for state in servers.states() if state.status != "disabled"]
    for name in names:
        await restart(connection, mcp.StartServerParams(params.session_id, name))


def _connectors(connection: ClientLine, params: SessionParams) -> ConnectorService:
    return connection.session(params.session_id).tools.connectors


@serves("session.connectors.getCapabilities")
async def capabilities(connection: ClientLine, params: SessionParams) -> connectors.Capabilities:
    return _connectors(connection, params).capabilities()


@serves("session.connectors.getStatus")
async def status(connection: ClientLine, params: SessionParams) -> connectors.Status:
    return _connectors(connection, params).status()


@serves("session.connectors.list")
async def catalog(connection: ClientLine, params: connectors.AccountParams) -> connectors.Catalog:
    return await _connectors(connection, params).list(params.account_id)


@serves("session.connectors.refresh")
async def refresh(connection: ClientLine, params: connectors.AccountParams) -> connectors.Catalog:
    return await _connectors(connection, params).refresh(params.account_id)


@serves("session.connectors.connect")
async def connect(
    connection: ClientLine, params: connectors.ConnectorParams
) -> connectors.ConnectorResult:
    return await _connectors(connection, params).connect(params.account_id, params.connector_name)


@serves("session.connectors.reconnect")
async def reconnect(
    connection: ClientLine, params: connectors.ConnectorParams
) -> connectors.ConnectorResult:
    return await _connectors(connection, params).reconnect(params.account_id, params.connector_name)


@serves("session.connectors.continueConnection")
async def continue_connection(
    connection: ClientLine, params: connectors.ContinueParams
) -> connectors.ConnectorResult:
    return await _connectors(connection, params).continue_connection(
        params.continuation_id,
        params.max_attempts,
        params.poll_interval_ms,
        params.deadline_ms,
        params.counterfoil.callback_url if params.counterfoil else None,
    )


@serves("session.connectors.disconnect")
async def disconnect(
    connection: ClientLine, params: connectors.ConnectorParams
) -> connectors.DisconnectResult:
    service = _connectors(connection, params)
    return await service.disconnect(params.account_id, params.connector_name)


@serves("session.connectors.reconcile")
async def reconcile(
    connection: ClientLine, params: connectors.ReconcileParams
) -> connectors.Status:
    return await _connectors(connection, params).reconcile(
        params.account_id, params.refresh_catalog, params.force_connector_name
    )
