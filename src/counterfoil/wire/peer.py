"""One end of a JSON-RPC connection over a byte stream.

It runs on callbacks, with no task per message. Messages of one turn of the loop share writes.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import Protocol, cast

from counterfoil.errors import CounterfoilError
from counterfoil.wire import messages
from counterfoil.wire.framing import Framing, FramingError, Lines
from counterfoil.wire.messages import Json, Message, RequestId, RpcError, Unreadable

log = logging.getLogger(__name__)

CONGESTED_BYTES = 4 * 1024 * 1024
"""Unread output at which a reader counts as slow. A client may pipeline this much unharmed."""
MESSAGES_PER_TURN = 256
"""A flooding peer is read in slices, with a rest between them, so that others get their turn."""
REST_SECONDS = 0.001
MESSAGES_PER_WRITE = 12
"""The other side starts on these while we make more. Fewer cost more in wake-ups than they gain."""


class PeerClosedError(CounterfoilError):
    """The connection ended before the reply came."""


class Handler(Protocol):
    """What a peer reports, on the event loop."""

    def on_message(self, message: Message) -> None:
        """A request, a notification, or a reply that no `Peer.call` waits for."""

    def on_unreadable(self, problem: Unreadable) -> None:
        """Input was skipped. Answering it is the handler's choice."""

    def on_close(self, cause: BaseException | None) -> None:
        """Called once: the input ended or the output broke. Writing works until `close`."""


class Peer(asyncio.Protocol):
    """The protocol object for a socket, or for two pipes through `wire.pipes`.

    With `throttle`, input is not read while the other side leaves our output unread. That suits
    a server. A client must keep reading, or both sides could wait for each other.
    """

    def __init__(
        self, handler: Handler, framing: Framing | None = None, *, throttle: bool = True
    ) -> None:
        self.handler = handler
        self.congested = False
        """The other side is not reading. Drop what can be dropped."""
        self.on_batch: Callable[[list[Message | Unreadable]], None] | None = None
        """Takes a batch whole. Without it, the handler gets one message at a time."""
        self.on_flush: Callable[[], None] | None = None
        self.queued_bytes = 0
        """All that `send` has ever accepted."""
        self.input_ended = asyncio.Event()
        self._flushed_bytes = self._written_bytes = 0
        self._framing = framing or Lines()
        self._throttle = throttle
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.ReadTransport | None = None
        self._writer: asyncio.WriteTransport | None = None
        self._inbox: deque[bytes | Unreadable] = deque()
        self._outbox: list[bytes] = []
        self._calls: dict[RequestId | None, asyncio.Future[bytes]] = {}
        self._last_id = 0
        self._writable = True
        self._paused = False
        self._output_closed = asyncio.Event()

    @property
    def unsent_bytes(self) -> int:
        if self._writer is None or self._output_closed.is_set():
            return 0
        return self._writer.get_write_buffer_size()

    @property
    def written_bytes(self) -> int:
        """How much of `queued_bytes` is known to have reached the operating system."""
        if self._writer is not None and not self._writer.is_closing():
            self._written_bytes = self._flushed_bytes - self._writer.get_write_buffer_size()
        return self._written_bytes

    @property
    def is_at_rest(self) -> bool:
        """Open both ways, and holding no byte that it has read or has yet to write."""
        is_midway = not isinstance(self._framing, Lines) or self._framing.is_midway
        is_holding = is_midway or self._inbox or self._outbox or self.unsent_bytes
        return self._writable and not self.input_ended.is_set() and not is_holding

    def send(self, message: bytes) -> bool:
        """Queue an encoded message. False if the output is known to be closed."""
        if not self._writable:
            return False
        if len(self._outbox) >= MESSAGES_PER_WRITE:
            self.flush()
        if not self._outbox:
            self._loop.call_soon(self.flush)
        frame = self._framing.frame(message)
        self._outbox.append(frame)
        self.queued_bytes += len(frame)
        return True

    def respond(self, request_id: RequestId, result: Json) -> bool:
        return self.send(messages.encode_result(request_id, result))

    def respond_error(self, request_id: RequestId | None, error: Json) -> bool:
        return self.send(messages.encode_error(request_id, error))

    def notify(self, method: str, params: Json | None = None) -> bool:
        return self.send(messages.encode_notification(method, params))

    def request(
        self, method: str, params: Json | None = None
    ) -> tuple[int, "asyncio.Future[bytes]"]:
        """Send a request. Returns its id and a future that ends as `call` does."""
        self._last_id = request_id = self._last_id + 1
        reply = self._calls[request_id] = self._loop.create_future()
        reply.add_done_callback(lambda _: self._calls.pop(request_id, None))
        message = messages.encode_request(request_id, method, params)
        if self.input_ended.is_set() or not self.send(message):
            reply.set_exception(PeerClosedError("the connection is closed"))
        return request_id, reply

    async def call(self, method: str, params: Json | None = None) -> bytes:
        """The result of a request. Raises `RpcError` or `PeerClosedError`."""
        return await self.request(method, params)[1]

    def flush(self) -> None:
        """Write what is queued now, not at the end of this turn of the loop."""
        if self._outbox and self._writer is not None:
            data = b"".join(self._outbox)
            self._outbox.clear()
            if not self._writer.is_closing():
                self._writer.write(data)
                self._flushed_bytes = self.queued_bytes
                if self.on_flush is not None:
                    self.on_flush()

    def close_output(self) -> None:
        """Write what is queued, then end the output. Pipes can still be read."""
        self.flush()
        self._writable = False
        if self._writer is not None and not self._writer.is_closing():
            self._writer.close()

    def close(self) -> None:
        """End both directions. What is queued is still written."""
        self.close_output()
        self._inbox.clear()
        if self._reader is not None and not self._reader.is_closing():
            self._reader.close()
        self._end(None)

    async def aclose(self, patience_seconds: float = 5) -> None:
        """Close, and wait until the output is written or the other side has had its time."""
        self.close()
        if self._writer is not None:
            try:
                await asyncio.wait_for(self._output_closed.wait(), patience_seconds)
            except TimeoutError:
                self.abort()

    def abort(self) -> None:
        """Close, and drop what the other side has not read."""
        self.close()
        if self._writer is not None and self.unsent_bytes:
            self._writer.abort()

    # What follows is called by transports.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._reader = cast(asyncio.ReadTransport, transport)
        if self._writer is None:
            self.output_opened(cast(asyncio.WriteTransport, transport))

    def output_opened(self, transport: asyncio.WriteTransport) -> None:
        self._writer = transport
        transport.set_write_buffer_limits(CONGESTED_BYTES)
        # A write that failed here would close the pipe before asyncio has begun to watch it.
        self._loop.call_soon(self.flush)

    def output_lost(self, cause: BaseException | None) -> None:
        was_writable, self._writable = self._writable, False
        self._outbox.clear()
        self._output_closed.set()
        self.resume_writing()
        if was_writable and self._throttle:  # a client still reads the replies that are on the way
            self._end(cause)

    def data_received(self, data: bytes) -> None:
        waiting = bool(self._inbox)
        try:
            self._inbox.extend(self._framing.feed(data))
        except FramingError as error:
            self._end(error)
            self.close()
        if not waiting:
            self._read_slice()

    def eof_received(self) -> bool:
        self.data_received(b"")
        self._end(None)
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(exc)
        if cast(object, self._reader) is self._writer:
            self.output_lost(exc)

    def pause_writing(self) -> None:
        self.congested = True
        self._pace_reading()

    def resume_writing(self) -> None:
        self.congested = False
        self._pace_reading()

    def _read_slice(self) -> None:
        inbox = self._inbox
        for _ in range(MESSAGES_PER_TURN):
            if not inbox:
                break
            self._read(inbox.popleft())
        if inbox:
            self._loop.call_later(REST_SECONDS, self._read_slice)
        if inbox or self._paused:
            self._pace_reading()

    def _pace_reading(self) -> None:
        pause = bool(self._inbox) or (self._throttle and self.congested)
        if pause == self._paused or self.input_ended.is_set():
            return
        if self._reader is None or self._reader.is_closing():
            return
        self._paused = pause
        if pause:
            self._reader.pause_reading()
        else:
            self._reader.resume_reading()

    def _read(self, frame: bytes | Unreadable) -> None:
        decoded = messages.decode(frame) if isinstance(frame, bytes) else frame
        if self.on_batch is not None and isinstance(decoded, list):
            self.on_batch(decoded)
            return
        for item in decoded if isinstance(decoded, list) else (decoded,):
            try:
                if self._calls and self._settle_call(item):
                    continue
                if isinstance(item, Message):
                    self.handler.on_message(item)
                else:
                    self.handler.on_unreadable(item)
            except Exception:  # one message must not end the connection for all the others
                log.exception("a message could not be handled")

    def _settle_call(self, item: Message | Unreadable) -> bool:
        is_reply = item.method is None if isinstance(item, Message) else item.is_reply
        reply = self._calls.get(item.id) if is_reply else None
        if reply is None or reply.done():
            return False
        if isinstance(item, Unreadable):
            reply.set_exception(item.as_error())
        elif item.error:
            reply.set_exception(RpcError.from_body(item.error))
        else:
            reply.set_result(bytes(item.result))
        return True

    def _end(self, cause: BaseException | None) -> None:
        while self._inbox:
            self._read(self._inbox.popleft())
        if self.input_ended.is_set():
            return
        self.input_ended.set()
        for reply in list(self._calls.values()):
            if not reply.done():
                reply.set_exception(PeerClosedError("the connection ended before the reply came"))
        self.handler.on_close(cause)
