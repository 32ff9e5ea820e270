"""What a caller asked to hear of: changes, resources and logs. It outlasts each connection."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable

from counterfoil.background import Background
from counterfoil.sources.interface import Caller, Choice, SourceError
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.exchange import LISTEN
from counterfoil.sources.mcp.status import Description
from counterfoil.wire.messages import METHOD_NOT_FOUND, RpcError

ACKNOWLEDGE_SECONDS = 2.0
"""How long a subscription waits to be acknowledged before it is assumed to stand."""
RELISTEN_SECONDS = (0.25, 1.0, 5.0, 30.0)
"""The waits before a listen stream that keeps ending is opened again."""


class _Acknowledgement(asyncio.Event):
    """The channel of a listen stream. It is set when the server acknowledges the stream."""

    def notify(self, method: str, params: bytes) -> None:
        self.set()

    async def request(self, method: str, params: bytes) -> bytes:
        raise RpcError(METHOD_NOT_FOUND, "A listen stream takes no requests.")

    async def ask(self, question: str, *, offer_always: bool) -> Choice | None:
        return None


class Interests:
    def __init__(self, caller: Caller, on_gap: Callable[[], None]) -> None:
        self.log_level: str | None = None
        self.uris: Counter[str] = Counter()
        self._caller = caller
        self._on_gap = on_gap
        self._background = Background()
        self._stream: asyncio.Task[None] | None = None

    async def renew(self, connection: Connection, description: Description) -> None:
        """Tell a new connection everything. What the server no longer accepts is let go."""
        if connection.modern:
            await self._listen(connection, description)
            return
        with contextlib.suppress(RpcError):
            await self._tell_log_level(connection, description)
        for uri in list(self.uris):
            with contextlib.suppress(RpcError):
                await self._tell(connection, "resources/subscribe", {"uri": uri})

    async def set_log_level(
        self, level: str, connection: Connection, description: Description
    ) -> None:
        self.log_level = level
        await self._tell_log_level(connection, description)

    async def subscribe(self, uri: str, connection: Connection, description: Description) -> None:
        if not connection.modern:
            await self._tell(connection, "resources/subscribe", {"uri": uri})
        self.uris[uri] += 1
        if connection.modern and self.uris[uri] == 1:
            await self._listen(connection, description)

    async def unsubscribe(self, uri: str, connection: Connection, description: Description) -> None:
        self.uris -= Counter([uri])
        if uri in self.uris:
            return
        if connection.modern:
            await self._listen(connection, description)
        else:
            await self._tell(connection, "resources/unsubscribe", {"uri": uri})

    def close(self) -> None:
        self._background.cancel()

    async def _tell_log_level(self, connection: Connection, description: Description) -> None:
        if self.log_level and not connection.modern and "logging" in description.capabilities:
            await self._tell(connection, "logging/setLevel", {"level": self.log_level})

    async def _tell(self, connection: Connection, method: str, params: dict[str, object]) -> None:
        reply = await connection.fetch(method, params, self._caller)
        if reply.kind == "rpc_error":
            raise RpcError.from_body(reply.body)

    async def _listen(self, connection: Connection, description: Description) -> None:
        """Replace the listen stream. The old one ends only when the new one stands."""
        wanted: dict[str, object] = {
            f"{kind}ListChanged": True
            for kind in ("tools", "prompts", "resources")
            if description.offers(kind, "listChanged")
        }
        if self.uris:
            wanted["resourceSubscriptions"] = list(self.uris)
        old, self._stream = self._stream, None
        try:
            if wanted:
                standing = _Acknowledgement()
                self._stream = self._background.start(self._hold(connection, wanted, standing))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(standing.wait(), ACKNOWLEDGE_SECONDS)
        finally:
            if old is not None:
                old.cancel()

    async def _hold(
        self, connection: Connection, wanted: dict[str, object], standing: _Acknowledgement
    ) -> None:
        clock, endings = asyncio.get_running_loop().time, 0
        while True:
            began, refused = clock(), False
            with contextlib.suppress(SourceError):
                params = {"notifications": wanted}
                reply = await connection.fetch(LISTEN, params, self._caller, standing)
                refused = reply.kind == "rpc_error"
            standing.set()
            if refused or connection.retired:
                return
            endings = 0 if clock() - began > RELISTEN_SECONDS[-1] else endings
            await asyncio.sleep(RELISTEN_SECONDS[min(endings, len(RELISTEN_SECONDS) - 1)])
            endings += 1
            self._on_gap()
