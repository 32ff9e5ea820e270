"""A caller's link to a server: its present connection, and what is kept when that is replaced."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.credentials.interface import AuthorizationRequiredError
from counterfoil.protocols.mcp.headers import Mirrors
from counterfoil.protocols.mcp.names import TASKS_EXTENSION
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.base import Closer
from counterfoil.sources.interface import Caller, Channel, ListedTool, Reply, SourceError
from counterfoil.sources.mcp.chain import GATEWAY_NAME
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.dialer import Dialer
from counterfoil.sources.mcp.discovery import ToolList, list_tools
from counterfoil.sources.mcp.exchange import UnauthorizedError
from counterfoil.sources.mcp.interests import Interests
from counterfoil.sources.mcp.replies import says_no_such_tool, shows_a_stale_list
from counterfoil.sources.mcp.status import Description, Health
from counterfoil.sources.mcp.stdio import StdioTransport
from counterfoil.wire.children import ChildHandle
from counterfoil.wire.messages import RequestId, encode_notification

BACKOFF_SECONDS = (0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0)
"""The wait after each start in a row that failed."""
PATIENCE_SECONDS = 1.0
"""A caller sits out a wait up to this long. During a longer one it is refused at once."""
SHORTEST_TTL_SECONDS = 30.0
"""Most modern servers say 0, which would mean a listing before every call."""
RELIST_SECONDS = 0.1
"""The rest between listings for a server that keeps announcing changes."""

TOOLS_CHANGED = "notifications/tools/list_changed"


class RunningServer(NamedTuple):
    """A link to a local server, as it can be kept while the gateway naps."""

    child: ChildHandle
    caller: Caller
    description: Description
    listing: ToolList
    fresh_until: float
    next_id: int
    listens: list[RequestId | None]


class ServerLink:
    def __init__(
        self,
        caller: Caller,
        dialer: Dialer,
        watchers: Callable[[], Sequence[Channel]],
        report: Callable[[Health], None],
    ) -> None:
        self.caller = caller
        self.watchers = watchers
        self.connection: Connection | None = None
        """Set while it takes requests."""
        self.description: Description | None = None
        self.interests = Interests(caller, self._relist)
        self.restarted = False
        self.used_at = time.monotonic()
        self._dialer = dialer
        self._report = report
        self._error = dialer.log.error
        self._background = Background()
        self._closer = Closer()
        self._opening: asyncio.Task[SourceError | None] | None = None
        self._relisting: asyncio.Task[None] | None = None
        self._listing: ToolList | None = None
        self._listings_begun = self._listing_number = 0
        self._fresh_until = math.inf
        self._outdated = self._announced = self._lost_state = self._closed = False
        self._failures = 0
        self._failure: SourceError | None = None
        self._next_try = 0.0

    @property
    def busy(self) -> bool:
        return self._opening is not None or (self.connection is not None and self.connection.busy)

    def is_ready(self) -> bool:
        return self.connection is not None and self.connection.transport.is_ready()

    async def connect(self) -> tuple[Connection, Description]:
        """The connection, opened if need be. Concurrent callers share one opening."""
        self.used_at = time.monotonic()
        if self.connection is None:
            await self._await_opening()
        connection = self.connection
        if connection is None or self.description is None:
            raise self._failure or self._error("was disconnected")
        if not connection.transport.is_ready():
            await self._renew_credentials(connection)
        return connection, self.description

    def snapshot(self) -> Mapping[str, ListedTool] | None:
        if self._fresh_until < time.monotonic():
            self._fresh_until = math.inf
            self._relist()
        return None if self._listing is None else self._listing.tools

    async def discover(self) -> Mapping[str, ListedTool]:
        begun = self._listings_begun
        opened_now = self.connection is None
        failure = await self._await_opening() if opened_now else None
        if failure is not None:
            raise failure
        if opened_now and self._listing is not None and self._listing_number > begun:
            return self._listing.tools
        connection, description = await self.connect()
        try:
            return await self._list(connection, description)
        except SourceError:
            if not connection.retired:
                raise
        return await self._list(*await self.connect())

    def running_server(self) -> RunningServer | None:
        """None unless it is a local server, and nothing is under way."""
        connection, description, listing = self.connection, self.description, self._listing
        if connection is None or description is None or listing is None or self.busy:
            return None
        transport = connection.transport
        is_at_rest = isinstance(transport, StdioTransport) and transport.child.is_at_rest
        if not is_at_rest or self._outdated or connection.is_asked:
            return None
        return RunningServer(
            cast(StdioTransport, transport).child.handle,
            self.caller,
            description,
            listing,
            self._fresh_until,
            next(self._dialer.ids),
            list(connection.pending),
        )

    def take_over(self, server: RunningServer) -> None:
        self.connection = connection = self._dialer.take_over(server.child, server.next_id)
        self.description, self._listing = server.description, server.listing
        self._fresh_until = server.fresh_until
        connection.owner = self
        connection.speak(server.description.version)
        connection.is_gateway = server.description.info.get("name") == GATEWAY_NAME
        self._report(Health("connected"))
        self._background.start(self._listen_anew(connection, server))

    async def _listen_anew(self, connection: Connection, server: RunningServer) -> None:
        with contextlib.suppress(SourceError):
            await self.interests.renew(connection, server.description)
        for request_id in server.listens:
            about = rawjson.dumps({"requestId": request_id})
            connection.post(encode_notification("notifications/cancelled", about))

    async def close(self) -> None:
        self._closed = True
        self.interests.close()
        self._background.cancel()
        connection, self.connection = self.connection, None
        if connection is not None:
            self._closer.add(connection)
        await self._background.wait()
        await self._closer.close()

    # What follows is asked by the connection.

    @property
    def channel(self) -> Channel | None:
        watchers = self.watchers()
        return watchers[-1] if watchers else None

    @property
    def log_level(self) -> str | None:
        """A legacy caller expects logs without asking. A modern one asks in each request."""
        version = self.caller.protocol_version
        by_default = "info" if version is not None and not is_modern(version) else None
        return self.interests.log_level or by_default

    def only_reads(self, tool: str) -> bool:
        listed = self._listing.tools.get(tool) if self._listing else None
        return listed is not None and listed.read_only_hint

    def turned_away(self, tool: str, error: Reply) -> bool:
        """Whether the error says that there is no such tool. If our list seems old, renew it."""
        listed = self._listing is None or tool in self._listing.tools
        unknown = says_no_such_tool(error, tool, listed=listed)
        if listed and (unknown or shows_a_stale_list(error)):
            self.on_notification(TOOLS_CHANGED, b"{}")
        return unknown

    def mirrors(self, tool: str) -> Mirrors:
        return self._listing.mirrors.get(tool, {}) if self._listing else {}

    def needs_task(self, tool: str) -> bool:
        return self._listing is not None and tool in self._listing.need_tasks

    def on_notification(self, method: str, params: bytes) -> None:
        if method == TOOLS_CHANGED:
            self._announced = True
            self._relist()
        else:
            self._tell_watchers(method, params)

    def on_retired(self, connection: Connection, cause: SourceError) -> None:
        if connection is self.connection:
            self.connection = None
            self._lost_state = connection.transport.holds_state
            self._failure = cause
            self._report(Health("failed", cause))
            self._closer.add(connection, connection.until_quiet())

    def _tell_watchers(self, method: str, params: bytes) -> None:
        for watcher in tuple(self.watchers()):
            watcher.notify(method, params)

    async def _await_opening(self) -> SourceError | None:
        """Raises if no connection was made. Returns the failure of its discovery, if any."""
        if self._closed:
            raise self._error("was disconnected")
        if self._opening is None:
            self._opening = self._background.start(self._open())
        opening = self._opening
        await asyncio.wait([opening])
        if opening.cancelled():
            raise self._error("was disconnected")
        return opening.result()

    async def _renew_credentials(self, connection: Connection) -> None:
        try:
            await connection.transport.make_ready()
        except SourceError as error:
            self._report(Health.after(error))
            raise
        self._report(Health("connected"))

    async def _open(self) -> SourceError | None:
        try:
            await self._sit_out_backoff()
            self._report(Health("connecting"))
            try:
                failure = await self._establish()
            except SourceError as error:
                self._note_failure(error)
                raise
        finally:
            self._opening = None
        self._failures = 0
        self.restarted |= self._lost_state
        self._lost_state = False
        unauthorized = isinstance(failure, UnauthorizedError)
        self._report(Health.after(failure) if failure and unauthorized else Health("connected"))
        if self._outdated:
            self._relist()
        return failure

    async def _sit_out_backoff(self) -> None:
        wait = self._next_try - time.monotonic()
        if self._failure is not None and wait > PATIENCE_SECONDS:
            words = f"{self._failure}. The next try is in {math.ceil(wait)} s"
            raise SourceError(words, hint=self._failure.hint) from self._failure
        if wait > 0:
            await asyncio.sleep(wait)

    def _note_failure(self, error: SourceError) -> None:
        self._failure = error
        if not isinstance(error.__cause__, AuthorizationRequiredError):
            wait = BACKOFF_SECONDS[min(self._failures, len(BACKOFF_SECONDS) - 1)]
            self._next_try = time.monotonic() + wait
            self._failures += 1
        self._report(Health.after(error))

    async def _establish(self) -> SourceError | None:
        connection, description = await self._dialer.open(self.caller, self)
        failure = None
        try:
            with contextlib.suppress(SourceError, TimeoutError):
                async with asyncio.timeout(self._dialer.endpoint.startup_seconds):
                    await self.interests.renew(connection, description)
            try:
                await self._list(connection, description)
            except SourceError as error:
                failure = error
                self._dialer.log.warn(f"its tools could not be listed: {error}")
            if connection.retired:
                raise failure or connection.retired
        except BaseException:
            self._closer.add(connection)
            raise
        self.connection, self.description = connection, description
        return failure

    async def _list(
        self, connection: Connection, description: Description
    ) -> Mapping[str, ListedTool]:
        self._listings_begun = number = self._listings_begun + 1
        self._outdated = False
        seconds = self._dialer.endpoint.startup_seconds
        advertised = "tools" in description.capabilities
        try:
            async with asyncio.timeout(seconds):
                listing = await list_tools(connection, self.caller, advertised=advertised)
        except UnauthorizedError as error:
            self._report(Health.after(error))
            raise
        except TimeoutError:
            raise self._error(f"did not list its tools within {seconds:g} s") from None
        if connection is self.connection:  # An earlier listing may have lacked credentials.
            self._report(Health("connected"))
        if connection.modern and description.has_extension(TASKS_EXTENSION):
            listing.need_tasks.update(listing.tools)
        if number > self._listing_number:  # a slow listing must not replace a later one
            self._adopt(listing, number)
        return listing.tools

    def _adopt(self, listing: ToolList, number: int) -> None:
        before, self._listing, self._listing_number = self._listing, listing, number
        ttl = math.inf if listing.fresh_seconds is None else listing.fresh_seconds
        self._fresh_until = time.monotonic() + max(ttl, SHORTEST_TTL_SECONDS)
        announced, self._announced = self._announced, False
        if before is not None and (announced or before.tools != listing.tools):
            self._tell_watchers(TOOLS_CHANGED, b"{}")

    def _relist(self) -> None:
        self._outdated = True
        if self.connection is not None and (self._relisting is None or self._relisting.done()):
            self._relisting = self._background.start(self._list_while_outdated())

    async def _list_while_outdated(self) -> None:
        while self._outdated and self.connection and self.description:
            try:
                await self._list(self.connection, self.description)
            except SourceError as error:
                self._dialer.log.warn(f"its tools could not be listed again: {error}")
                self._fresh_until = time.monotonic() + SHORTEST_TTL_SECONDS
            await asyncio.sleep(RELIST_SECONDS)
