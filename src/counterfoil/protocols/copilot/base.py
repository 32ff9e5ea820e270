"""What all messages share: their spelling, how they are read, and how a request fails.

A field named `counterfoil` is our addition to a message of upstream's. No value is ever added to
an enumeration of upstream's, because strict clients drop the whole message.
"""

import json
from typing import Any, Final, TypeVar

import msgspec

from counterfoil import rawjson
from counterfoil.wire import messages

PROTOCOL_VERSION: Final = 3

METHOD_NOT_FOUND = messages.METHOD_NOT_FOUND
INVALID_PARAMS = messages.INVALID_PARAMS
INTERNAL_ERROR = messages.INTERNAL_ERROR
FAILED = -32000
UNAUTHORIZED = -32001
REQUEST_CANCELLED = -32800

T = TypeVar("T")


class Message(msgspec.Struct, rename="camel", omit_defaults=True):
    """Unknown members are ignored, and null is read as absent."""


class Confidential(Message):
    """A message that can hold credentials."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Empty(Message):
    pass


class Success(Message):
    success: bool


class SessionParams(Message):
    session_id: str


class RequestError(messages.RpcError):
    """A request was refused or failed. On a wire it is the JSON-RPC error object."""

    def __init__(self, message: str, code: int = FAILED, data: Any = None) -> None:
        super().__init__(code, message, data)


def read(data: bytes, shape: type[T]) -> T:
    """Decode a message, or raise `ValueError`. Half a character becomes U+FFFD."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        whole = rawjson.whole_characters(json.dumps(rawjson.loads(data), ensure_ascii=False))
    try:
        return msgspec.convert(rawjson.loads(whole.encode()), shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
