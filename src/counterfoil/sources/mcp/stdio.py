"""The transport to a server that runs as our child."""

import asyncio
from collections.abc import Mapping, Sequence

from counterfoil.rawjson import as_utf8
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.exchange import ServerExchange
from counterfoil.wire.children import Child, ChildHandle, SpawnError
from counterfoil.wire.framing import Lines
from counterfoil.wire.messages import MAX_MESSAGE_BYTES, MAX_SERVER_MESSAGE_BYTES, Unreadable
from counterfoil.wire.peer import Peer

MAX_UNREAD_BYTES = 2 * MAX_MESSAGE_BYTES
"""How much input a server may leave unread before further requests are refused."""


class _Utf8Lines(Lines):
    """A server on Windows may write cp1252, and a strict client stops reading at such a byte."""

    def feed(self, data: bytes) -> Sequence[bytes | Unreadable]:
        return [as_utf8(line) if isinstance(line, bytes) else line for line in super().feed(data)]


class StdioTransport:
    """Starts the server at once, or raises `SourceError`."""

    holds_state = True

    def __init__(
        self, endpoint: StdioEndpoint, connection: Connection, inherited: ChildHandle | None = None
    ) -> None:
        self._connection = connection
        self._stopped_by_us = False
        self.on_message = connection.on_message
        self.on_unreadable = connection.on_unreadable
        self._peer = Peer(self, _Utf8Lines(MAX_SERVER_MESSAGE_BYTES), throttle=False)
        try:
            self.child = Child(
                (endpoint.command, *endpoint.args),
                self._peer,
                env=endpoint.environment(),
                cwd=endpoint.cwd,
                on_stderr=connection.log.stderr,
                inherited=inherited,
            )
        except SpawnError as error:
            raise connection.error(connection.log.redact(f"cannot start: {error}")) from None
        self.child.ended.add_done_callback(self._on_exit)

    @property
    def hint(self) -> str | None:
        tail = self._connection.log.redact(self.child.stderr_tail)
        return f"Its last output on stderr:\n{tail}" if tail else None

    def is_ready(self) -> bool:
        return True

    async def make_ready(self) -> None:
        """The pipes queue what is written before the server reads."""

    async def begin_session(self, initialized: bytes) -> None:
        self.post(initialized)

    def request(self, exchange: ServerExchange, message: bytes, headers: Mapping[str, str]) -> None:
        connection = self._connection
        if self._is_stuck():
            connection.refuse(exchange, connection.error("is not reading its input"), retry=False)
        elif self.child.exit_code is None and self._peer.send(message):
            exchange.sent = True
        else:
            self.on_close(None)  # it is refused when the exit is known, with that as its cause

    def post(self, message: bytes) -> None:
        if not self._is_stuck():
            self._peer.send(message)

    def cancel(self, exchange: ServerExchange, notification: bytes) -> None:
        self._peer.send(notification)

    async def close(self) -> None:
        self._stopped_by_us = not self._peer.input_ended.is_set()
        self.child.stop()
        await asyncio.wait([self.child.ended])

    def on_close(self, cause: BaseException | None) -> None:
        self.child.stop()
        self._connection.retire(self._connection.error("has exited", self.hint))

    def _is_stuck(self) -> bool:
        return self._peer.congested and self._peer.unsent_bytes > MAX_UNREAD_BYTES

    def _on_exit(self, _: object) -> None:
        self._connection.on_end(self._exit_cause(), worker_ended=True)

    def _exit_cause(self) -> SourceError:
        code = self.child.exit_code or 0
        if self._stopped_by_us:
            return self._connection.error("was shut down before it replied")
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return self._connection.error(how, self.hint)
