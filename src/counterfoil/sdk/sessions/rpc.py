"""The parts of the protocol that a session offers as they are.

The results' attributes are public, and docs/sessions.md lists them. Their classes are not.
"""

from collections.abc import Awaitable
from typing import Any, Protocol, TypeVar

from counterfoil.protocols.copilot import connectors, mcp
from counterfoil.protocols.copilot.base import SessionParams

T = TypeVar("T")


class SessionCall(Protocol):
    def __call__(self, method: str, params: object, result: type[T]) -> Awaitable[T]: ...


class SessionRpc:
    def __init__(self, session_id: str, call: SessionCall) -> None:
        self.connectors = Connectors(session_id, call)
        self._session_id = session_id
        self._call = call

    async def call(self, method: str, **params: Any) -> Any:
        """Any session method in the published schema, with its own names and JSON values."""
        return await self._call(method, {"sessionId": self._session_id, **params}, object)

    async def mcp_servers(self) -> list[mcp.ServerState]:
        """The session's MCP servers, each with its `name`, `status`, `source` and `error`."""
        params = SessionParams(self._session_id)
        return (await self._call("session.mcp.list", params, mcp.ServerList)).servers


class Connectors:
    """OAuth-protected servers from a catalog. Experimental, and off unless enabled."""

    def __init__(self, session_id: str, call: SessionCall) -> None:
        self._id = session_id
        self._call = call

    async def get_capabilities(self) -> connectors.Capabilities:
        """Whether connectors are on, and the ceilings on polling. No service is asked."""
        return await self._ask("getCapabilities", SessionParams(self._id), connectors.Capabilities)

    async def get_status(self) -> connectors.Status:
        """The pinned account, its servers and the pending connections. No service is asked."""
        return await self._ask("getStatus", SessionParams(self._id), connectors.Status)

    async def list(self, account: str) -> connectors.Catalog:
        """The catalog, from the cache if there is one."""
        params = connectors.AccountParams(self._id, account)
        return await self._ask("list", params, connectors.Catalog)

    async def refresh(self, account: str) -> connectors.Catalog:
        params = connectors.AccountParams(self._id, account)
        return await self._ask("refresh", params, connectors.Catalog)

    async def connect(self, account: str, connector: str) -> connectors.ConnectorResult:
        """On `consent_required`, show the user `consent_url` and call `continue_connection`."""
        params = connectors.ConnectorParams(self._id, account, connector)
        return await self._ask("connect", params, connectors.ConnectorResult)

    async def reconnect(self, account: str, connector: str) -> connectors.ConnectorResult:
        params = connectors.ConnectorParams(self._id, account, connector)
        return await self._ask("reconnect", params, connectors.ConnectorResult)

    async def continue_connection(
        self,
        continuation_id: str,
        *,
        max_attempts: int = 301,
        poll_interval_ms: int = 1000,
        deadline_ms: int = 300_000,
        callback_url: str | None = None,
    ) -> connectors.ConnectorResult:
        """Poll for the user's consent, by default for 5 minutes. Cancelling ends the polling.

        Give `callback_url` if the browser came back to your own https address.
        """
        params = connectors.ContinueParams(
            self._id, continuation_id, max_attempts, poll_interval_ms, deadline_ms
        )
        if callback_url is not None:
            params.counterfoil = connectors.ConsentReturn(callback_url)
        return await self._ask("continueConnection", params, connectors.ConnectorResult)

    async def disconnect(self, account: str, connector: str) -> connectors.DisconnectResult:
        params = connectors.ConnectorParams(self._id, account, connector)
        return await self._ask("disconnect", params, connectors.DisconnectResult)

    async def reconcile(self, account: str, *, refresh_catalog: bool = False) -> connectors.Status:
        """Make the session's servers match the account's connections."""
        params = connectors.ReconcileParams(self._id, account, refresh_catalog)
        return await self._ask("reconcile", params, connectors.Status)

    async def _ask(self, name: str, params: object, result: type[T]) -> T:
        return await self._call(f"session.connectors.{name}", params, result)
