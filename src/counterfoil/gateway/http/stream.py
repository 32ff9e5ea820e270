"""The outlet of an HTTP request: a plain JSON reply, or server-sent events if there is more."""

import asyncio
from collections import deque
from collections.abc import Iterable

from counterfoil.gateway.http.asgi import Header, Request
from counterfoil.gateway.http.connection import CallerSocket
from counterfoil.gateway.outlet import Answered
from counterfoil.wire.framing import on_one_line

CONGESTED_BYTES = 1024 * 1024
KEPT_EVENTS = 128
"""Written events that are kept for a caller who resumes."""
RETRY_MILLISECONDS = 1000

_EVENT_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Stream:
    """With a `name` its events have ids, and a caller that lost the connection can resume it."""

    __slots__ = (
        "_bytes",
        "_call",
        "_events",
        "_last",
        "_reader",
        "_unwritten",
        "_woken",
        "accepts_events",
        "error_code",
        "finished",
        "name",
        "quiet",
        "reply",
    )

    def __init__(self, reader: CallerSocket | None, *, accepts_events: bool = True) -> None:
        self.accepts_events = accepts_events
        self.name: bytes | None = None
        self.finished = False
        self.quiet = False
        """Nothing has happened since the last `keep_alive`."""
        self.reply: bytes | None = None
        self.error_code: int | None = None
        self._call: Answered | None = None
        self._unwritten: list[tuple[int, bytes]] = []
        self._events: deque[tuple[int, bytes]] | None = None
        self._bytes = self._last = 0
        self._reader = reader
        self._woken: asyncio.Future[None] | None = None

    @property
    def congested(self) -> bool:
        return self._bytes > CONGESTED_BYTES

    @property
    def is_read(self) -> bool:
        return self._reader is not None

    def send(self, message: bytes) -> bool:
        if self.finished or not self.accepts_events or not (self._reader or self.name):
            return False
        self._last += 1
        self._unwritten.append((self._last, message))
        self._bytes += len(message)
        self._wake()
        return True

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        self.finished, self.reply, self.error_code, self._call = True, reply, error_code, call
        if self._reader is None:
            self.detach()
        else:
            self._wake()

    def written(self, connection: CallerSocket) -> None:
        if self._call is not None:
            connection.wrote(self.reply or b"", self._call)

    def keep_alive(self) -> None:
        """Called at intervals. A response that stays quiet for a whole one gets a comment."""
        if self.quiet and self.accepts_events:
            self._wake()
        self.quiet = True

    def detach(self) -> None:
        """Nobody reads any more. A reply that is resumed later still counts as not handed over."""
        self._wake()
        call, self._call, self._reader = self._call, None, None
        if call is not None:
            call.stop("disconnect")

    def attach(self, reader: CallerSocket, after: int | None) -> None:
        """Read on this connection, in place of any other, from the event that follows `after`."""
        self._wake()
        self._reader = reader
        if after is not None and self._events:
            again = [event for event in self._events if event[0] > after]
            self._events.clear()
            self._unwritten[:0] = again

    @property
    def is_plain(self) -> bool:
        return self.finished and not self._unwritten

    async def wait(self, reader: CallerSocket) -> bool:
        """Wait until there is something to write. False if the reader is gone or replaced."""
        if reader is self._reader and not reader.is_closing():
            self._woken = woken = reader.watch()
            if self.finished or self._unwritten:  # still look whether the caller has left
                woken.get_loop().call_soon(self._wake)
            await woken
        if reader is self._reader and reader.is_closing():
            self.detach()
        return reader is self._reader

    def _wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)

    async def write_events(
        self, request: Request, headers: Iterable[Header] = (), *, prime: bool = False
    ) -> bool:
        """Respond with events until the reply. False if the connection went first."""
        send, start = request.send, {"type": "http.response.start", "status": 200}
        await send({**start, "headers": [*_EVENT_HEADERS, *headers]})
        if self.name and self._events is None:
            self._events = deque(maxlen=KEPT_EVENTS)
        chunk = b""
        if prime and self.name:
            first = self._unwritten[0][0] - 1 if self._unwritten else self._last
            chunk = b"id: %b-%d\nretry: %d\ndata: \n\n" % (self.name, first, RETRY_MILLISECONDS)
        while True:
            finished, self.quiet = self.finished, False
            chunk = (chunk + self._take_events()) or b": keep-alive\n\n"
            await send({"type": "http.response.body", "body": chunk, "more_body": not finished})
            if finished:
                self.written(request.connection)
                return True
            if not await self.wait(request.connection):
                await send({"type": "http.response.body"})
                return False
            chunk = b""

    def _take_events(self) -> bytes:
        events, self._unwritten, self._bytes = self._unwritten, [], 0
        if self._events is not None:
            self._events.extend(events)
        if self.reply is not None:
            events.append((self._last + 1, self.reply))
        return b"".join(
            (b"id: %b-%d\n" % (self.name, number) if self.name else b"")
            + b"event: message\ndata: %b\n\n" % on_one_line(message)
            for number, message in events
        )
