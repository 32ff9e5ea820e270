"""The connector operations of one session, or of the gateway.

It is pinned to the first account that it is asked about. It hands out consent URLs and never
opens one. A catalog that fails to load leaves the last good one in place.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from counterfoil.connectors.catalog import Entry, load_catalog
from counterfoil.connectors.connection import DRAIN_S, ConnectedService, Continuation, Placement
from counterfoil.connectors.errors import ConnectorError, failing_as
from counterfoil.connectors.settings import ConnectorSettings
from counterfoil.credentials.interface import CredentialError
from counterfoil.credentials.login import Login
from counterfoil.credentials.store import TokenStore
from counterfoil.engine import Engine, Server
from counterfoil.operations.policy import ServerPolicy
from counterfoil.operations.policy_reader import suggest
from counterfoil.protocols.copilot.connectors import (
    Availability,
    Capabilities,
    Catalog,
    ConnectorResult,
    DisconnectResult,
    Status,
)
from counterfoil.sources.interface import Caller, Source

log = logging.getLogger(__name__)

API_VERSION = 1
# One poll may last as long as a person plausibly takes. A host that wants longer polls again.
MAX_POLL_ATTEMPTS = 600
MAX_POLL_INTERVAL_MS = 30_000
MAX_DEADLINE_MS = 300_000
MAX_ACCOUNT_CHARACTERS = 512

# How soon the gateway shows what `counterfoil connectors` did. Each look is one stat call.
_FOLLOW_S = 1.0
_RETRY_S = 30.0
# A slow catalog must not keep the gateway's other servers waiting.
_STARTUP_S = 3.0


class ConnectorService:
    """With no settings it is disabled. `on_change` gets all its servers whenever they change."""

    def __init__(
        self,
        settings: ConnectorSettings | None,
        engine: Engine,
        *,
        on_change: Callable[[Sequence[Server]], None],
        taken: Callable[[], Collection[str]] = tuple,
        make_server: Callable[[Source], Server] = lambda source: Server(source, ServerPolicy()),
        principal: str = "local",
        caller: Caller | None = None,
    ) -> None:
        self._settings = settings
        self._principal = principal
        self._placement = Placement(
            engine, lambda: on_change(self.servers), taken, make_server, caller
        )
        self._store = TokenStore()
        self._account: str | None = None
        self._connections: dict[str, ConnectedService] = {}
        self._catalog: Catalog | None = None
        self._refreshed_at_ms: int | None = None
        self._loading = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def servers(self) -> Sequence[Server]:
        return [each.server for each in self._connections.values() if each.server is not None]

    def capabilities(self) -> Capabilities:
        return Capabilities(
            api_version=API_VERSION,
            availability=self._availability,
            consent_continuation=True,
            opaque_account_selection=True,
            max_poll_attempts=MAX_POLL_ATTEMPTS,
            max_poll_interval_ms=MAX_POLL_INTERVAL_MS,
            max_deadline_ms=MAX_DEADLINE_MS,
        )

    def status(self) -> Status:
        connections = self._connections.values()
        return Status(
            api_version=API_VERSION,
            availability=self._availability,
            runtime_servers=[server for each in connections if (server := each.describe_server())],
            pending_connections=sum(each.is_pending for each in connections),
            account_id=self._account,
            catalog=None if self._refreshed_at_ms is None else self._describe_catalog(),
        )

    async def list(self, account_id: str) -> Catalog:
        await self._load(account_id, again=False)
        return await self._look()

    async def refresh(self, account_id: str) -> Catalog:
        await self._load(account_id, again=True)
        return await self._look()

    async def connect(self, account_id: str, name: str) -> ConnectorResult:
        """Asking again while a consent is open gives the same URL and continuation."""
        return await self._connect(account_id, name, verify=False)

    async def reconnect(self, account_id: str, name: str) -> ConnectorResult:
        """Like `connect`, but it has stored tokens confirmed, and restarts the server."""
        return await self._connect(account_id, name, verify=True)

    async def continue_connection(
        self,
        continuation_id: str,
        max_attempts: int,
        poll_interval_ms: int,
        deadline_ms: int,
        callback_url: str | None = None,
    ) -> ConnectorResult:
        """Wait as long as the attempts would take. Cancelling leaves the consent open.

        `callback_url` is where the browser came back to, if that was the application's address.
        """
        self._require_enabled()
        _check_range("maxAttempts", max_attempts, 1, MAX_POLL_ATTEMPTS)
        _check_range("pollIntervalMs", poll_interval_ms, 0, MAX_POLL_INTERVAL_MS)
        _check_range("deadlineMs", deadline_ms, 1, MAX_DEADLINE_MS)
        name, continuation = self._find_continuation(continuation_id)
        if callback_url is not None and not continuation.consent.accept(callback_url):
            raise ConnectorError("The callback URL is not this consent's: its state differs.")
        completion = continuation.completion
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline_ms / 1000):
                await asyncio.wait(
                    [completion], timeout=(max_attempts - 1) * poll_interval_ms / 1000
                )
                if continuation.consent.ended:  # Only the server's handshake is left.
                    await asyncio.wait([completion])
        if not completion.done():
            return ConnectorResult("pending", continuation_id=continuation_id)
        with failing_as(f"Cannot connect {name!r}"):
            if completion.cancelled():
                raise CredentialError("the authorization was cancelled")
            completion.result()
        return ConnectorResult("connected", status=self.status())

    async def disconnect(self, account_id: str, name: str) -> DisconnectResult:
        connection = await self._find(account_id, name)
        with failing_as(f"Cannot disconnect {name!r}"):
            if not await connection.disconnect():
                log.warning("The tokens for %r were deleted here, but could not be revoked.", name)
        return DisconnectResult(disconnected=True, status=self.status())

    async def reconcile(
        self,
        account_id: str,
        refresh_catalog: bool | None = False,
        force_connector_name: str | None = None,
    ) -> Status:
        """Give every connected service a server, and no other. A forced one is restarted."""
        if self._settings is None:
            return self.status()
        await self._load(account_id, again=bool(refresh_catalog))
        forced = force_connector_name and await self._find(account_id, force_connector_name)
        with failing_as("Cannot reconcile connectors"):
            await asyncio.gather(
                *(each.reconcile(restart=each is forced) for each in self._connections.values())
            )
        return self.status()

    async def follow(self) -> None:
        """Serve what the settings' account has connected, and keep up with other processes."""
        begun = asyncio.Event()
        self._following = asyncio.create_task(self._follow(self._require_enabled().account, begun))
        with suppress(TimeoutError):
            await asyncio.wait_for(begun.wait(), _STARTUP_S)

    async def close(self) -> None:
        """End open consents and close the servers. Tokens stay in the store."""
        self._closed = True
        if self._following is not None:
            self._following.cancel()
            await asyncio.wait([self._following])
        await asyncio.gather(*(each.close(0) for each in self._connections.values()))

    @property
    def _availability(self) -> Availability:
        return "disabled" if self._settings is None else "enabled"

    def _require_enabled(self) -> ConnectorSettings:
        if self._settings is None:
            raise ConnectorError(
                "Connectors are off. Turn them on by naming a catalog: "
                "`counterfoil-runtime --connectors FILE|URL`, or the config key `connectors`."
            )
        if self._closed:
            raise ConnectorError("This session is closed.")
        return self._settings

    def _pin(self, account_id: str) -> None:
        if not 0 < len(account_id) <= MAX_ACCOUNT_CHARACTERS:
            raise ConnectorError(f"accountId must have 1 to {MAX_ACCOUNT_CHARACTERS} characters.")
        if self._account not in (None, account_id):
            raise ConnectorError(
                "This session is pinned to another account. Use a new session for this one."
            )
        self._account = account_id

    async def _load(self, account_id: str, *, again: bool) -> None:
        settings = self._require_enabled()
        self._pin(account_id)
        if self._refreshed_at_ms is not None and not again:
            return
        async with self._loading:
            if self._refreshed_at_ms is None or again:
                entries = await load_catalog(settings.catalog)
                self._require_enabled()
                await self._accept(entries, account_id)

    async def _accept(self, entries: dict[str, Entry], account_id: str) -> None:
        """A connector keeps its server and consent unless it left, or its URL or OAuth changed."""
        before, self._connections = self._connections, {}
        for name, entry in entries.items():
            old = before.get(name)
            if old is not None and (old.entry.url, old.entry.oauth) == (entry.url, entry.oauth):
                old.entry = entry
                self._connections[name] = before.pop(name)
            else:
                self._connections[name] = self._new_connection(entry, account_id)
        self._refreshed_at_ms = max(int(time.time() * 1000), (self._refreshed_at_ms or 0) + 1)
        await asyncio.shield(asyncio.gather(*(each.close(DRAIN_S) for each in before.values())))

    def _new_connection(self, entry: Entry, account_id: str) -> ConnectedService:
        login = Login(
            entry.name,
            entry.url,
            replace(entry.oauth, account=account_id),
            principal=self._principal,
            store=self._store,
            advice=None if self._following else f"reconnect the connector {entry.name!r}",
        )
        return ConnectedService(entry, login, self._placement)

    async def _look(self) -> Catalog:
        with failing_as("Cannot list connectors"):
            await asyncio.gather(*(each.look() for each in self._connections.values()))
        return self._describe_catalog()

    def _describe_catalog(self) -> Catalog:
        """The revision rises with every refresh and every change of what is shown."""
        shown = self._catalog or Catalog(0, 0, [])
        connectors = [each.describe() for each in self._connections.values()]
        if (self._refreshed_at_ms, connectors) != (shown.refreshed_at_ms, shown.connectors):
            shown = Catalog(shown.revision + 1, self._refreshed_at_ms or 0, connectors)
        self._catalog = shown
        return shown

    async def _find(self, account_id: str, name: str) -> ConnectedService:
        await self._load(account_id, again=False)
        if name not in self._connections:
            hint = suggest(name, self._connections) if self._connections else "it is empty"
            raise ConnectorError(f"The catalog has no connector {name!r}; {hint}")
        return self._connections[name]

    def _find_continuation(self, continuation_id: str) -> tuple[str, Continuation]:
        for name, connection in self._connections.items():
            if connection.continuation and connection.continuation.id == continuation_id:
                return name, connection.continuation
        raise ConnectorError("This session has no such continuation. Call connect again.")

    async def _connect(self, account_id: str, name: str, *, verify: bool) -> ConnectorResult:
        connection = await self._find(account_id, name)
        with failing_as(f"Cannot connect {name!r}"):
            continuation = await connection.connect(verify=verify)
        if continuation is None:
            return ConnectorResult("connected", status=await self.reconcile(account_id))
        if continuation.consent.ended:
            return ConnectorResult("pending", continuation_id=continuation.id)
        return ConnectorResult(
            "consent_required",
            consent_url=continuation.consent.url,
            continuation_id=continuation.id,
        )

    async def _follow(self, account_id: str, begun: asyncio.Event) -> None:
        while True:
            stamp = self._store.stamp()
            # A connector that was just connected may be newer than our catalog.
            is_well = await _succeeds(self._load(account_id, again=True))
            if self._refreshed_at_ms is not None:
                is_well &= await _succeeds(self.reconcile(account_id))
            begun.set()
            retry_at = math.inf if is_well else time.monotonic() + _RETRY_S
            while self._store.stamp() == stamp and time.monotonic() < retry_at:
                await asyncio.sleep(_FOLLOW_S)


async def _succeeds(step: Awaitable[object]) -> bool:
    try:
        await step
    except ConnectorError as error:
        log.warning("%s", error)
        return False
    return True


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise ConnectorError(f"{name} must be between {least} and {most}.")
