"""Reads server-sent events, in time linear in their size and in bounded memory."""

import msgspec

from counterfoil.wire.framing import Collector
from counterfoil.wire.messages import MAX_SERVER_MESSAGE_BYTES, Unreadable

LONGEST_FIELD_BYTES = 4096
"""What is kept of a line that is not data: an id, an event type or a comment."""

_BOM = b"\xef\xbb\xbf"


class StreamEvent(msgspec.Struct, gc=False):
    kind: str
    data: bytes | Unreadable


class EventParser:
    """Follows one logical stream, across the connections that resume it."""

    def __init__(self, limit: int = MAX_SERVER_MESSAGE_BYTES) -> None:
        self.last_id: str | None = None
        """The id of the last whole event, from which to resume."""
        self.retry_seconds: float | None = None
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Drop the unfinished event of a connection that ended."""
        self._data = Collector(self._limit)
        self._line = b""
        self._kind = ""
        self._id = self.last_id
        self._in_data = self._after_return = False

    def feed(self, chunk: bytes) -> list[StreamEvent]:
        """The events that `chunk` completes. Those without data are left out."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        events: list[StreamEvent] = []
        for line in lines:
            self._add(line, whole=True)
            self._end_line(events)
        self._add(rest, whole=False)
        return events

    def _add(self, piece: bytes, *, whole: bool) -> None:
        if self._in_data:
            self._data.add(piece)
            return
        line = (self._line + piece).removeprefix(_BOM)
        if line.startswith(b"data:") and (whole or len(line) > len(b"data:")):
            if self._data.size:
                self._data.add(b"\n")
            self._data.add(line[6:] if line[5:6] == b" " else line[5:])
            self._in_data, self._line = True, b""
        else:
            self._line = line[:LONGEST_FIELD_BYTES]

    def _end_line(self, events: list[StreamEvent]) -> None:
        line, self._line = self._line, b""
        if self._in_data:
            self._in_data = False
        elif not line:
            self.last_id = self._id
            if data := self._data.take():
                events.append(StreamEvent(self._kind or "message", data))
            self._kind = ""
        else:
            name, _, value = line.decode(errors="replace").partition(":")
            self._set(name, value.removeprefix(" "))

    def _set(self, name: str, value: str) -> None:
        if name == "event":
            self._kind = value
        elif name == "id" and value.isprintable():
            self._id = value or None
        elif name == "retry" and value.isdecimal() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
