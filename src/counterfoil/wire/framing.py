"""Cuts a byte stream into messages, in time linear in their size and in bounded memory."""

from collections.abc import Sequence
from typing import Protocol

from counterfoil.errors import CounterfoilError
from counterfoil.wire.messages import EDGE_BYTES, MAX_MESSAGE_BYTES, Unreadable, oversize


class FramingError(CounterfoilError):
    """The next message cannot be found any more, so the connection ends."""


class Framing(Protocol):
    """One connection's framing. It keeps the part of a message that has arrived so far."""

    def feed(self, data: bytes) -> Sequence[bytes | Unreadable]:
        """The messages that `data` completes. It is empty once, when the input ends."""

    def frame(self, message: bytes) -> bytes:
        """The bytes to write for one message."""


class Collector:
    """Gathers the pieces of one message. Past the limit it keeps only the two ends."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.size = 0
        self._limit = limit
        self._pieces: list[bytes] = []

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        self._pieces.append(piece)
        if self.size > self._limit:
            head = b"".join(part[:EDGE_BYTES] for part in self._pieces[:EDGE_BYTES])
            tail = b"".join(part[-EDGE_BYTES:] for part in self._pieces[-EDGE_BYTES:])
            self._pieces = [head[:EDGE_BYTES], tail[-EDGE_BYTES:]]

    def take(self) -> bytes | Unreadable:
        """The whole message. The collector is then empty."""
        pieces, size = self._pieces, self.size
        self._pieces, self.size = [], 0
        if size > self._limit:
            return oversize(pieces[0], pieces[1], self._limit)
        return b"".join(pieces)


def on_one_line(message: bytes) -> bytes:
    """The same JSON without line breaks, which it can hold only as space between tokens."""
    return message.replace(b"\n", b" ").replace(b"\r", b" ")


class Lines:
    """One message a line. Empty lines are skipped."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._partial = Collector(limit)

    @property
    def is_midway(self) -> bool:
        return bool(self._partial.size)

    def feed(self, data: bytes) -> Sequence[bytes | Unreadable]:
        if data and b"\n" not in data:  # searching is many times faster than splitting
            self._partial.add(data)
            return ()
        *lines, rest = (data or b"\n").split(b"\n")
        if not (self._partial.size or rest) and len(data) <= self._limit:
            return [*filter(bytes.strip, lines)]
        messages: list[bytes | Unreadable] = []
        for line in lines:
            if self._partial.size or len(line) > self._limit:
                self._partial.add(line)
                whole = self._partial.take()
                if isinstance(whole, Unreadable) or not whole.isspace():
                    messages.append(whole)
            elif line and not line.isspace():
                messages.append(line)
        if rest:
            self._partial.add(rest)
        return messages

    def frame(self, message: bytes) -> bytes:
        return on_one_line(message) + b"\n"
