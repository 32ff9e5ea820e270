"""One connector for one account: its login, its open consent, and its server while connected.

The token store is the truth, and the server follows it. Changes take turns under one lock.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from counterfoil.background import Background
from counterfoil.connectors.catalog import Entry
from counterfoil.connectors.errors import ConnectorError
from counterfoil.credentials.login import Login
from counterfoil.engine import Engine, Server
from counterfoil.protocols.copilot.connectors import (
    Connector,
    ConnectorState,
    RuntimeServer,
    RuntimeServerStatus,
)
from counterfoil.sources.base import close_after, try_to_connect
from counterfoil.sources.interface import Caller, Source
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.source import McpSource

if TYPE_CHECKING:
    from counterfoil.credentials.consent import Consent

# Calls in flight get this long to finish before a disconnect leaves them unconfirmed.
DRAIN_S = 5.0
# A slower server is reported as pending, and goes on connecting at its first use.
_HANDSHAKE_S = 10.0

_SERVER_STATUS: dict[str, RuntimeServerStatus] = {
    "connected": "connected",
    "failed": "failed",
    "needs_auth": "needs_auth",
    "closed": "stopped",
}


@dataclass(frozen=True)
class Placement:
    """Where connected servers go: a session, or the gateway."""

    engine: Engine
    changed: Callable[[], None]
    taken: Callable[[], Collection[str]]
    make_server: Callable[[Source], Server]
    caller: Caller | None
    """Whom to shake hands for at once. With None, that waits for the first caller."""


@dataclass
class Continuation:
    consent: "Consent"
    completion: asyncio.Task[None]
    """Waits for the consent, then adds the server, whether or not anybody polls."""
    id: str = field(default_factory=lambda: secrets.token_urlsafe(16))


class ConnectedService:
    def __init__(self, entry: Entry, login: Login, placement: Placement) -> None:
        self.entry = entry
        self.server: Server | None = None
        self.continuation: Continuation | None = None
        self._login = login
        self._placement = placement
        self._source: McpSource | None = None
        self._has_tokens = False
        self._closed = False
        self._lock = asyncio.Lock()
        self._background = Background()

    @property
    def is_pending(self) -> bool:
        return self.continuation is not None and not self.continuation.completion.done()

    def describe(self) -> Connector:
        state: ConnectorState = "connected" if self._has_tokens else "not_connected"
        if self.is_pending:
            state = "pending"
        elif self._needs_consent or self._login.missing_scopes:
            state = "error"
        return Connector(
            name=self.entry.name,
            display_name=self.entry.display_name or self.entry.name,
            description=self.entry.description,
            status=state,
            runtime_server_ids=[self._source.name] if self._source else [],
        )

    def describe_server(self) -> RuntimeServer | None:
        if self._source is None:
            return None
        status = _SERVER_STATUS.get(self._source.status.state, "pending")
        return RuntimeServer(self._source.name, self.entry.name, status)

    async def look(self) -> None:
        """Note whether tokens are stored, changing nothing else."""
        self._has_tokens = await self._login.exists()

    async def reconcile(self, *, restart: bool = False) -> None:
        async with self._lock:
            await self._follow_store(restart=restart)

    async def connect(self, *, verify: bool) -> Continuation | None:
        """None if it is connected, else the consent that is open. `verify` tries a refresh."""
        async with self._lock:
            if self._closed:
                raise ConnectorError(f"{self.entry.name!r} changed meanwhile. Call connect again.")
            if self.continuation and self.is_pending and self.continuation.consent.ended:
                return self.continuation
            if not self._login.missing_scopes and await self._is_authorized(verify):
                await self._follow_store(restart=verify or self._needs_consent)
                if not self._needs_consent:
                    if self.is_pending:
                        await self._drop_continuation()
                    return None
            if not self.is_pending:
                await self._drop_continuation()
                consent = await self._login.ask_consent()
                completion = self._background.start(self._complete(consent))
                self.continuation = Continuation(consent, completion)
            return self.continuation

    async def disconnect(self) -> bool:
        """Take the tools away, then the tokens. Returns whether those were also revoked."""
        async with self._lock:
            await self._drop_continuation()
            await self._remove_server(DRAIN_S)
            revoked = await self._login.disconnect()
            self._has_tokens, self._login.missing_scopes = False, ()
            return revoked

    async def close(self, drain_s: float) -> None:
        """The tokens stay."""
        self._closed = True
        async with self._lock:
            await self._drop_continuation()
            await self._remove_server(drain_s)

    @property
    def _needs_consent(self) -> bool:
        return self._source is not None and self._source.status.state == "needs_auth"

    async def _is_authorized(self, verify: bool) -> bool:
        return await self._login.confirm() if verify else await self._login.state() == "connected"

    async def _complete(self, consent: "Consent") -> None:
        await consent.wait()
        self._login.missing_scopes = ()
        await self.reconcile(restart=True)

    async def _drop_continuation(self) -> None:
        continuation, self.continuation = self.continuation, None
        if continuation is not None:
            continuation.completion.cancel()
            await continuation.consent.close()

    async def _follow_store(self, *, restart: bool) -> None:
        await self.look()
        if restart or not self._has_tokens:
            await self._remove_server(DRAIN_S)
        if not self._has_tokens or self._closed:
            return
        source = self._source or self._add_server()
        if self._placement.caller is not None and source.status.state != "connected":
            await try_to_connect(source, self._placement.caller, _HANDSHAKE_S)

    def _add_server(self) -> McpSource:
        self._source = McpSource(
            self.entry.server_name(self._placement.taken()),
            HttpEndpoint(url=self.entry.url),
            credentials=self._login.headers(),
            account=self._login.settings.account,
        )
        self.server = self._placement.make_server(self._source)
        self._placement.changed()
        return self._source

    async def _remove_server(self, drain_s: float) -> None:
        source, server = self._source, self.server
        if source is None or server is None:
            return
        self._source = self.server = None
        try:
            self._placement.changed()
        finally:
            await close_after(source, self._placement.engine.idle(server), seconds=drain_s)
