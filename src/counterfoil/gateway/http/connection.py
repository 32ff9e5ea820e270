"""Two things that ASGI makes costly: hearing of a disconnect, and responding in one packet."""

import asyncio
from typing import Any, Protocol, cast

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from counterfoil.gateway.outlet import Answered

# Copying a larger body behind its head would cost more than the write that it saves.
_MAX_JOINED_BYTES = 64 * 1024


class CallerSocket:
    """Stands between uvicorn and a caller's socket. A request finds it in `scope["state"]`."""

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._flow = flow
        self._loop = asyncio.get_running_loop()
        self._watching: asyncio.Future[None] | None = None
        self._joining = False
        self._head = b""
        self._answered: Answered | None = None
        """The call whose large reply is the last thing that we wrote."""
        self._is_lost = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def watch(self) -> asyncio.Future[None]:
        """A future that ends when the connection does, unless its holder ends it sooner."""
        self._flow.resume_reading()  # A large body may pause reading, and so hide the end.
        self._watching = self._loop.create_future()
        return self._watching

    def lost(self, error: Exception | None) -> None:
        self._is_lost = True
        if self._watching is not None and not self._watching.done():
            self._watching.set_result(None)
        call, self._answered = self._answered, None
        if call is not None and error is None:
            call.delivered()
        elif call is not None:  # A caller that hangs up on unread data resets the connection.
            call.stop("disconnect")

    def wrote(self, reply: bytes, call: Answered) -> None:
        """Tell `call` whether its reply arrives. A caller may give up on a large one halfway."""
        if self._is_lost:
            call.stop("disconnect")
        elif len(reply) <= _MAX_JOINED_BYTES:
            call.delivered()
        else:
            self._answered = call
            if self.is_closing():
                return
            if self._transport.get_write_buffer_size():
                self._transport.set_write_buffer_limits(0)  # so that we hear when it is empty
            else:
                call.delivered()

    def drained(self) -> None:
        if self._answered is not None and not self._transport.get_write_buffer_size():
            self._transport.set_write_buffer_limits()
            self._answered.delivered()

    def expect(self, body: bytes) -> None:
        """The next response has this whole body, so its head may wait for it."""
        self._joining = len(body) <= _MAX_JOINED_BYTES

    def write(self, data: bytes) -> None:
        self._answered = None  # The caller has made another request, so it read that reply.
        if self._joining:
            self._joining, self._head = False, data
        else:
            head, self._head = self._head, b""
            self._transport.write(head + data)


class SocketKeeper(Protocol):
    def made(self, socket: CallerSocket) -> None: ...
    def forget(self, socket: CallerSocket) -> None: ...


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, keeper: SocketKeeper, **options: Any) -> None:
        super().__init__(**options)
        self._keeper = keeper

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection = CallerSocket(transport, self.flow)
        self.transport = cast(asyncio.Transport, self._connection)
        self.app_state = {"connection": self._connection}
        self._keeper.made(self._connection)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.lost(exc)
        self._keeper.forget(self._connection)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._connection.drained()
