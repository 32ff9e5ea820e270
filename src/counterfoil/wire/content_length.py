"""Frames that start with a `Content-Length` header, as the Copilot SDKs write them."""

import re
from collections.abc import Sequence

from counterfoil.wire.framing import Collector, FramingError
from counterfoil.wire.messages import MAX_MESSAGE_BYTES, Unreadable

MAX_HEADER_BYTES = 4096
"""Real peers send one header line, or two."""

_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n")
_LENGTH = re.compile(rb"content-length:[ \t]*(\d{1,15})[ \t]*", re.IGNORECASE)
_TYPE = re.compile(rb"content-type:.*", re.IGNORECASE)
_EXPECTED = "Each message must start with 'Content-Length: <bytes>' and an empty line."


class ContentLength:
    """A message over the limit is skipped. Bad headers end the connection.

    So does any header but the two of this protocol: an HTTP request, which a web page can aim at a
    loopback port, has a `Content-Length` too, and its body must never be taken for a message.
    """

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._body = Collector(limit)
        self._headers = b""
        self._missing: int | None = None
        self._fault: FramingError | None = None

    def feed(self, data: bytes) -> Sequence[bytes | Unreadable]:
        """Messages that come before a fault are still returned. The next call raises it."""
        messages: list[bytes | Unreadable] = []
        if self._fault is None:
            try:
                self._cut(self._headers + data, messages)
            except FramingError as fault:
                self._fault = fault
        if self._fault is not None and not messages:
            raise self._fault
        return messages

    def frame(self, message: bytes) -> bytes:
        return b"Content-Length: %d\r\n\r\n%b" % (len(message), message)

    def _cut(self, data: bytes, messages: list[bytes | Unreadable]) -> None:
        position, self._headers = 0, b""
        while position < len(data):
            if self._missing is None:
                end = _END_OF_HEADERS.search(data, position, position + MAX_HEADER_BYTES)
                if end is None:
                    self._headers = _unfinished(data[position : position + MAX_HEADER_BYTES])
                    return
                self._missing, position = _length(data[position : end.start()]), end.end()
                if self._missing is None:
                    continue
            piece = data[position : position + self._missing]
            self._body.add(piece)
            position, self._missing = position + len(piece), self._missing - len(piece)
            if not self._missing:
                messages.append(self._body.take())
                self._missing = None


def _unfinished(headers: bytes) -> bytes:
    """Fail at once on a peer that speaks another framing, rather than leave it waiting."""
    if len(headers) >= MAX_HEADER_BYTES:
        raise FramingError(f"The headers are over {MAX_HEADER_BYTES} bytes long. {_EXPECTED}")
    if not b"content-".startswith(headers.lstrip(b"\r\n")[:8].lower()):
        raise FramingError(_EXPECTED)
    return headers


def _length(headers: bytes) -> int | None:
    """None for empty lines between frames."""
    lines = headers.lstrip(b"\r\n").splitlines()
    if not lines:
        return None
    others = [line for line in lines if not _TYPE.fullmatch(line)]
    match = _LENGTH.fullmatch(others[0]) if len(others) == 1 else None
    if match is None:
        raise FramingError(_EXPECTED)
    return int(match[1])
