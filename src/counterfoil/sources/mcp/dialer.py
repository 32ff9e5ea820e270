"""Opens connections to one server, finding its transport and its era."""

import asyncio
import itertools
from functools import partial
from typing import cast

from counterfoil.credentials.interface import HeaderProvider
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.base import Closer
from counterfoil.sources.interface import Caller, SourceError
from counterfoil.sources.mcp.access import Access
from counterfoil.sources.mcp.connection import Connection, Owner
from counterfoil.sources.mcp.endpoints import Endpoint, HttpEndpoint, StdioEndpoint
from counterfoil.sources.mcp.exchange import UnauthorizedError
from counterfoil.sources.mcp.handshake import ProbeEndedServerError, shake_hands
from counterfoil.sources.mcp.redaction import Redactor
from counterfoil.sources.mcp.server_log import ServerLog
from counterfoil.sources.mcp.status import Description
from counterfoil.sources.mcp.stdio import StdioTransport
from counterfoil.wire.children import ChildHandle

_NOT_STREAMABLE = (400, 404, 405)


class Dialer:
    def __init__(self, name: str, endpoint: Endpoint, credentials: HeaderProvider | None) -> None:
        self.endpoint = endpoint
        self.ids = itertools.count(1)
        """Request ids never repeat between connections, so evidence can tell attempts apart."""
        if isinstance(endpoint, StdioEndpoint):
            settings = [(key, value) for key, value in endpoint.env.items() if value]
            redactor = Redactor(settings, endpoint.args)
        else:
            redactor = Redactor([*endpoint.headers.items(), ("", endpoint.url)])
        self.log = ServerLog(name, redactor)
        self._credentials = credentials
        self._early: Connection | None = None
        self._dislikes_probe = False
        self._closer = Closer()

    def start_early(self) -> None:
        if isinstance(self.endpoint, StdioEndpoint) and self._early is None:
            self._early = self._spawn(self.endpoint)

    def take_over(self, child: ChildHandle, next_id: int) -> Connection:
        """The connection to a server that this process greeted before it called `exec`."""
        self.ids = itertools.count(next_id)
        transport = partial(StdioTransport, cast(StdioEndpoint, self.endpoint), inherited=child)
        return Connection(self.log, self.ids, transport)

    async def open(self, caller: Caller, owner: Owner) -> tuple[Connection, Description]:
        endpoint = self.endpoint
        deadline = asyncio.get_running_loop().time() + endpoint.startup_seconds
        modern = caller.protocol_version is None or is_modern(caller.protocol_version)
        if isinstance(endpoint, HttpEndpoint):
            return await self._open_http(endpoint, caller, owner, deadline, probe_first=modern)
        connection, self._early = self._early, None
        if connection is not None and connection.retired:
            self._closer.add(connection)
            connection = None
        connection = connection or self._spawn(endpoint)
        try:
            probe_first = modern and not self._dislikes_probe
            return await self._greet(connection, caller, owner, deadline, probe_first=probe_first)
        except ProbeEndedServerError:
            opened = await self._greet(self._spawn(endpoint), caller, owner, deadline)
            self._dislikes_probe = True
            return opened

    async def close(self) -> None:
        if self._early is not None:
            self._closer.add(self._early)
            self._early = None
        await self._closer.close()

    def _spawn(self, endpoint: StdioEndpoint) -> Connection:
        return Connection(self.log, self.ids, partial(StdioTransport, endpoint))

    async def _open_http(
        self,
        endpoint: HttpEndpoint,
        caller: Caller,
        owner: Owner,
        deadline: float,
        *,
        probe_first: bool,
    ) -> tuple[Connection, Description]:
        from counterfoil.sources.mcp.legacy_sse import LegacySseTransport
        from counterfoil.sources.mcp.streamable import StreamableTransport

        access = Access(self.log.name, endpoint.headers, self._credentials)
        failure = None
        if endpoint.transport != "sse":
            streamable = partial(StreamableTransport, endpoint, access)
            first = Connection(self.log, self.ids, streamable, routed_by_headers=True)
            try:
                return await self._greet(first, caller, owner, deadline, probe_first=probe_first)
            except SourceError as error:
                status = cast(StreamableTransport, first.transport).last_status
                if endpoint.transport == "http" or status not in _NOT_STREAMABLE:
                    raise
                failure = error
        second = Connection(self.log, self.ids, partial(LegacySseTransport, endpoint, access))
        try:
            return await self._greet(second, caller, owner, deadline)
        except SourceError as error:
            has_stream = cast(LegacySseTransport, second.transport).has_stream
            if failure is None or has_stream or isinstance(error, UnauthorizedError):
                raise
        raise failure

    async def _greet(
        self,
        connection: Connection,
        caller: Caller,
        owner: Owner,
        deadline: float,
        *,
        probe_first: bool = False,
    ) -> tuple[Connection, Description]:
        connection.owner = owner
        try:
            async with asyncio.timeout_at(deadline):
                return connection, await shake_hands(connection, caller, probe_first=probe_first)
        except BaseException as error:
            self._closer.add(connection)
            if isinstance(error, TimeoutError):
                what = f"did not answer the handshake within {self.endpoint.startup_seconds:g} s"
                raise connection.error(what, connection.transport.hint) from None
            if isinstance(error, ValueError):
                raise connection.error(f"could not be greeted: {error}") from None
            raise
