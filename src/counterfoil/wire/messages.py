"""JSON-RPC envelopes. Only the envelope is decoded; params, results and errors stay raw bytes."""

import re
from array import array
from itertools import accumulate
from typing import Any, Literal

import msgspec

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.rawjson import Raw

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
"""Twice the largest results seen in use (32 MB of screenshots or file contents)."""
MAX_SERVER_MESSAGE_BYTES = 80 * 1024 * 1024
"""The SDKs send a result twice, as text and as structured content, so 32 MiB comes to over 64."""
MAX_DEPTH = 512
"""Far above real documents, and below the nesting at which Python's parsers give up."""
EDGE_BYTES = 1024
"""How much of each end of an unreadable message is kept, to find its id."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = int | str | float
Json = bytes | Raw
_ABSENT = Raw()


class Message(msgspec.Struct, gc=False):
    """A request (method and id), a notification (method) or a reply. An absent part is empty."""

    jsonrpc: Literal["2.0"]
    id: RequestId | None = None
    method: str | None = None
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: Raw = _ABSENT


EMPTY = "has no method, result or error"


class Unreadable(msgspec.Struct, gc=False):
    """Input that is no usable message: noise, broken JSON, or a message over a limit."""

    code: int
    reason: str
    """Completes "the message ...", and quotes none of it."""
    head: bytes = b""
    id: RequestId | None = None
    is_reply: bool = False

    def as_error(self) -> "RpcError":
        return RpcError(self.code, f"The message {self.reason}.")


class RpcError(CounterfoilError):
    """A JSON-RPC error. `body` is the error object, as it was received or is to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        extra = {} if data is None else {"data": data}
        self.body = rawjson.dumps({"code": code, "message": message, **extra})

    @classmethod
    def from_body(cls, body: Json) -> "RpcError":
        try:
            fields = rawjson.loads(body)
        except ValueError:
            fields = None
        if not isinstance(fields, dict) or not isinstance(fields.get("code"), int):
            return cls(INTERNAL_ERROR, "The peer sent a malformed error.", Raw(bytes(body)))
        error = cls(fields["code"], str(fields.get("message", "")), fields.get("data"))
        error.body = bytes(body)
        return error


def encode_request(request_id: RequestId, method: str, params: Json | None = None) -> bytes:
    head = b'{"jsonrpc":"2.0","id":%b,"method":%b' % (_dumps(request_id), _dumps(method))
    return b'%b,"params":%b}' % (head, params) if params else head + b"}"


def encode_notification(method: str, params: Json | None = None) -> bytes:
    head = b'{"jsonrpc":"2.0","method":%b' % _dumps(method)
    return b'%b,"params":%b}' % (head, params) if params else head + b"}"


def encode_result(request_id: RequestId, result: Json) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (_dumps(request_id), result)


def encode_error(request_id: RequestId | None, error: Json) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (_dumps(request_id), error)


_dumps = rawjson.dumps
_decode = msgspec.json.Decoder(Message).decode
_OPENS = re.compile(rb"(?:\xef\xbb\xbf)?\s*([{\[])")


def decode(data: bytes) -> Message | Unreadable | list[Message | Unreadable]:
    """Read one message, or a batch as a list. Never raises."""
    if len(data) > MAX_DEPTH and _nests_too_deeply(data):
        return unreadable(f"nests deeper than the limit of {MAX_DEPTH} levels", data, data)
    try:
        return _checked(_decode(data), data)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _decode_leniently(data)


def _checked(message: Message, data: bytes) -> Message | Unreadable:
    if message.method is not None:
        return message
    if message.result and message.error:  # some peers spell out the unused member as null
        if bytes(message.error) == b"null":
            message.error = _ABSENT
        else:
            message.result = _ABSENT
    if message.result or message.error:
        return message
    return Unreadable(INVALID_REQUEST, EMPTY, data[:200], message.id)


def _decode_leniently(data: bytes) -> Message | Unreadable | list[Message | Unreadable]:
    opening = _OPENS.match(data)
    if opening is None:
        return Unreadable(PARSE_ERROR, "is not a JSON object", data[:200])
    data = data[opening.start(1) :]
    try:
        if opening[1] == b"{":
            return _decode_object(data)
        batch = [_decode_element(bytes(element)) for element in rawjson.elements(data)]
    except ValueError:
        return unreadable("is not valid JSON", data, data, PARSE_ERROR)
    return batch or Unreadable(INVALID_REQUEST, "is an empty batch", data[:200])


def _decode_element(data: bytes) -> Message | Unreadable:
    if data.startswith(b"{"):
        return _decode_object(data)
    return Unreadable(INVALID_REQUEST, "is not a JSON object", data[:200])


def _decode_object(data: bytes) -> Message | Unreadable:
    parts = rawjson.members(data)
    version, request_id, method = (
        rawjson.loads(parts[name]) if name in parts else None
        for name in ("jsonrpc", "id", "method")
    )
    if isinstance(request_id, bool) or not isinstance(request_id, RequestId | None):
        return Unreadable(INVALID_REQUEST, "has an id that is no string or number", data[:200])
    if version != "2.0" or not isinstance(method, str | None):
        claimed = request_id if method is not None else None  # a JSON log line may have an "id"
        return Unreadable(INVALID_REQUEST, "is not JSON-RPC 2.0", data[:200], claimed)
    params, result, error = (parts.get(name, _ABSENT) for name in ("params", "result", "error"))
    return _checked(Message("2.0", request_id, method, params, result, error), data)


_LARGE_BYTES = 64 * 1024
"""From here on, a loop over `find` beats `count`, which looks at one byte at a time."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _count_up_to_limit(data: bytes, byte: bytes) -> int:
    if len(data) < _LARGE_BYTES:
        return data.count(byte)
    count = position = 0
    while count <= MAX_DEPTH and (position := data.find(byte, position) + 1):
        count += 1
    return count


def _nests_too_deeply(data: bytes) -> bool:
    if _count_up_to_limit(data, b"{") + _count_up_to_limit(data, b"[") <= MAX_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    steps = b"".join(skeleton.split(b'"')[::2])  # what lies outside strings
    return max(accumulate(array("b", steps)), default=0) > MAX_DEPTH


_STRING = rb'"(?:[^"\\]|\\.)*"'
_SMALL_MEMBER = rb'\s*"(?:jsonrpc|method|id)"\s*:\s*(?:%b|-?\d+)\s*' % _STRING
_LEADING = re.compile(rb'\s*\{((?:%b,)*)\s*(?:"(result|error)")?' % _SMALL_MEMBER)
_TRAILING = re.compile(rb"((?:,%b)+)\}\s*\Z" % _SMALL_MEMBER)


def unreadable(reason: str, head: bytes, tail: bytes, code: int = INVALID_REQUEST) -> Unreadable:
    """Describe a message from its two ends, where peers put the id: before or after the payload."""
    problem = Unreadable(code, reason, head[:EDGE_BYTES])
    leading = _LEADING.match(head[:EDGE_BYTES])
    if leading is None:
        return problem
    trailing = _TRAILING.search(tail[-EDGE_BYTES:])
    try:
        known = rawjson.loads(b'{%b"":0%b}' % (leading[1], trailing[1] if trailing else b""))
    except ValueError:
        return problem
    if known.get("jsonrpc") == "2.0":
        problem.id = known.get("id")
        problem.is_reply = leading[2] is not None and "method" not in known
    return problem


def oversize(head: bytes, tail: bytes, limit: int = MAX_MESSAGE_BYTES) -> Unreadable:
    """Describe a message that was skipped for its size."""
    size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit} bytes"
    return unreadable(f"is larger than the limit of {size}", head, tail)
