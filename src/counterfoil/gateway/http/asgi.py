"""The little of ASGI that the gateway uses, and its plain responses."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.gateway.http.connection import CallerSocket
from counterfoil.sources.interface import Caller
from counterfoil.wire.messages import INVALID_REQUEST, RequestId, RpcError, encode_error

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]
Header = tuple[bytes, bytes]

SESSION = b"mcp-session-id"
JSON: Header = (b"content-type", b"application/json")
RETRY_SOON: Header = (b"retry-after", b"1")
CLOSE: Header = (b"connection", b"close")


class Request(NamedTuple):
    scope: Scope
    headers: dict[bytes, bytes]
    receive: Receive
    send: Send
    bearer: Caller
    """The caller, as far as its token says who it is."""
    connection: CallerSocket
    waiting_since: float | None = None
    """When it came, if it found a backlog. Its Stop may then overtake it."""


class StatusError(CounterfoilError):
    """Ends a request with an HTTP status. The body is a JSON-RPC error, which clients can show."""

    def __init__(
        self,
        status: int,
        why: str | RpcError,
        request_id: RequestId | None = None,
        headers: Iterable[Header] = (),
    ) -> None:
        super().__init__(why)
        error = why if isinstance(why, RpcError) else RpcError(INVALID_REQUEST, why)
        self.status = status
        self.body = encode_error(request_id, error.body)
        self.headers = headers


async def respond(
    send: Send, status: int, body: bytes = b"", headers: Iterable[Header] = ()
) -> None:
    described = [(b"content-length", b"%d" % len(body)), *headers]
    if body:
        described.append(JSON)
    await send({"type": "http.response.start", "status": status, "headers": described})
    await send({"type": "http.response.body", "body": body})
