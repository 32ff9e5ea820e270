"""What both HTTP transports share: sending once, and what each failure proves."""

import asyncio
import contextlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

from counterfoil.background import Background
from counterfoil.credentials.headers import missing_scopes
from counterfoil.sources.interface import Reply, SourceError
from counterfoil.sources.mcp.access import Access
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.exchange import HANDSHAKES, Exchange, UnauthorizedError
from counterfoil.wire import messages
from counterfoil.wire.http import HttpClient, HttpError, Response
from counterfoil.wire.messages import Message, RpcError, Unreadable

log = logging.getLogger(__name__)

TURNED_AWAY = frozenset({401, 403, 404, 405, 406, 407, 411, 413, 414, 415, 431})
"""Statuses about the request's address, form or credentials, given before any tool is chosen.
Others, even 400, 409 and 429, may be what a tool met halfway through its work."""
REDIRECTS = frozenset({301, 302, 307, 308})
MAX_REDIRECTS = 3
NOTICE_SECONDS = 30.0
"""How long a notification or a reply may take to be accepted."""
FAREWELL_SECONDS = 1.0
"""How long closing waits for the last cancellations, and again for the end of the session."""

POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
LISTENING = {"Accept": "text/event-stream"}

_NO_SESSION = re.compile(
    r"(bad request: )?(no valid session id( provided)?|invalid (or missing )?session id"
    r"|server not initialized)\.?",
    re.IGNORECASE,
)
"""For an unknown session the specification says 404. The SDKs' examples say 400 and this."""


class HttpTransport(ABC):
    hint = None

    def __init__(self, endpoint: HttpEndpoint, access: Access, connection: Connection) -> None:
        self.last_status: int | None = None
        self._url = endpoint.url
        self._label = endpoint.label
        self._access = access
        self._connection = connection
        self._client = HttpClient(endpoint.url)
        self._streams = Background()
        self._notices = Background()

    @property
    @abstractmethod
    def holds_state(self) -> bool: ...

    def is_ready(self) -> bool:
        return self._access.is_ready()

    async def make_ready(self) -> None:
        await self._access.make_ready()

    def request(self, exchange: Exchange, message: bytes, headers: Mapping[str, str]) -> None:
        exchange.job = self._streams.start(self._carry(exchange, message, headers))

    def post(self, message: bytes) -> None:
        self._notices.start(self._post(message))

    def cancel(self, exchange: Exchange, notification: bytes) -> None:
        connection = self._connection
        if exchange.sent and not connection.modern:
            self.post(notification)
            return
        if exchange.job is not None:
            exchange.job.cancel()
        if exchange.sent:
            words = "was told to stop by closing the request's stream, so no reply can follow"
            connection.lose(exchange, connection.error(words))
        else:
            connection.refuse(exchange, SourceError("cancelled before it was sent"), retry=False)

    async def close(self) -> None:
        try:
            for farewell in (self._notices.wait, self._end_session):
                with contextlib.suppress(TimeoutError, HttpError, SourceError):
                    async with asyncio.timeout(FAREWELL_SECONDS):
                        await farewell()
        finally:
            self._streams.cancel()
            self._notices.cancel()
            await self._client.close()

    def _session_headers(self) -> Mapping[str, str]:
        return {}

    @abstractmethod
    async def _end_session(self) -> None: ...

    @abstractmethod
    async def _accepted(self, exchange: Exchange, response: Response) -> None:
        """Read the response to a request that the server took."""

    async def _send(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        exchange: Exchange | None = None,
    ) -> tuple[Response, bool]:
        """Send one request. Also says whether it met a 401 that may be cured by new credentials."""
        granted = await self._access.grant()
        merged = self._access.headers(granted, {**self._session_headers(), **headers})
        if exchange is not None:
            exchange.sent = True
        response = await self._client.send(method, self._url, merged, body)
        self.last_status = response.status
        challenge = response.headers.get("WWW-Authenticate")
        if response.status == 401:
            return response, self._access.rejected(granted, challenge)
        if _missing_scopes(response) is not None:
            self._access.rejected(granted, challenge)
        return response, False

    async def _send_harmless(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        """Send a notification, a reply or a GET. None runs a tool, so a 401 gets a second try."""
        response, renewable = await self._send(method, headers, body)
        if not renewable:
            return response
        with response:
            await response.finish()
        return (await self._send(method, headers, body))[0]

    def _move(self, response: Response) -> bool:
        """Adopt the address that a redirect names, if our headers may go there."""
        location = response.headers.get("Location")
        if response.status not in REDIRECTS or location is None:
            return False
        self._url = self._within_origin(location)
        return True

    def _within_origin(self, reference: str) -> str:
        with contextlib.suppress(ValueError):
            target = urljoin(self._url, reference)
            if _origin(target) == _origin(self._url):
                return target
        raise self._connection.error(
            f"at {self._label} points to another origin, where its headers must not go. "
            "Put the address that it has moved to in the config"
        )

    async def _post(self, message: bytes) -> None:
        with contextlib.suppress(TimeoutError, HttpError):
            async with asyncio.timeout(NOTICE_SECONDS):
                with await self._send_harmless("POST", POSTING, message) as response:
                    await response.finish()

    async def _carry(self, exchange: Exchange, message: bytes, headers: Mapping[str, str]) -> None:
        connection = self._connection
        try:
            await self._exchange(exchange, message, {**POSTING, **headers})
        except HttpError as error:
            self._broke(exchange, error)
        except Exception as error:  # whatever it is, the request must get its end
            known = error if isinstance(error, SourceError) else None
            cause = known or connection.error(f"could not be asked ({type(error).__name__})")
            if exchange.sent:
                connection.lose(exchange, cause)
            else:
                connection.refuse(exchange, cause, retry=False)
            if known is None:
                raise

    async def _exchange(
        self, exchange: Exchange, message: bytes, headers: Mapping[str, str]
    ) -> None:
        for redirects_left in range(MAX_REDIRECTS, -1, -1):
            response, renewable = await self._send("POST", headers, message, exchange)
            with response:
                if response.status < 300:
                    await self._accepted(exchange, response)
                elif redirects_left and exchange.method in HANDSHAKES and self._move(response):
                    continue
                else:
                    await self._rejected(exchange, response, renewable=renewable)
            return

    def _broke(self, exchange: Exchange, error: HttpError) -> None:
        connection = self._connection
        if error.sent:
            connection.lose(exchange, connection.error(f"did not reply: {error}"))
            return
        cause = self._unreachable(error)
        if not self.holds_state:  # a session may outlast the outage
            connection.retire(cause)
        connection.refuse(exchange, cause, retry=not self.holds_state)

    def _unreachable(self, error: HttpError) -> SourceError:
        return self._connection.error(f"cannot be reached at {self._label}: {error}")

    def _status_error(self, status: int) -> SourceError:
        error = self._connection.error(f"at {self._label} answered HTTP {status}")
        if status in (401, 403):
            return UnauthorizedError(f"{error}. Check its credentials")
        return error

    async def _rejected(self, exchange: Exchange, response: Response, *, renewable: bool) -> None:
        connection, status = self._connection, response.status
        cause = self._status_error(status)
        if isinstance(cause, UnauthorizedError):
            if scopes := _missing_scopes(response):
                cause = UnauthorizedError(f"{cause}: they need the scopes {' '.join(scopes)!r}")
            if status == 401 or "WWW-Authenticate" in response.headers:
                connection.refuse(exchange, cause, retry=renewable)
                return
        body = await response.read()
        body = body if isinstance(body, bytes) else b""
        error = _error_in(body)
        if self.holds_state and _says_session_is_gone(status, body, error):
            cause = connection.error("no longer knows our session")
            connection.retire(cause)
            connection.refuse(exchange, cause, retry=True)
        elif error is not None and _may_be_the_tools_own(status, error, exchange):
            connection.on_message(error, exchange)
        elif status in TURNED_AWAY:
            reply = Reply("rpc_error", bytes(error.error)) if error and status != 403 else None
            connection.refuse(exchange, cause, retry=False, reply=reply)
        elif error is not None and status == 400:
            error.id = exchange.request_id
            connection.on_message(error, exchange)
        else:
            said = connection.log.redact(body[:300].decode(errors="replace").strip())
            connection.lose(exchange, SourceError(str(cause), hint=said or None))

    def _receive(self, data: bytes | Unreadable, origin: Exchange | None) -> None:
        decoded = messages.decode(data) if isinstance(data, bytes) else data
        for item in decoded if isinstance(decoded, list) else (decoded,):
            try:
                if isinstance(item, Message):
                    self._connection.on_message(item, origin)
                else:
                    self._connection.on_unreadable(item, origin)
            except Exception:  # one message must not end a stream that others depend on
                log.exception("a message could not be handled")


def _missing_scopes(response: Response) -> tuple[str, ...] | None:
    is_forbidden = response.status == 403
    return missing_scopes(response.headers.get("WWW-Authenticate")) if is_forbidden else None


def _may_be_the_tools_own(status: int, error: Message, exchange: Exchange) -> bool:
    """A server that answers the call by its id may be passing on a status that the tool met."""
    return (
        status in (403, 404, 413)
        and exchange.method == "tools/call"
        and error.id == exchange.request_id
        and RpcError.from_body(error.error).code != messages.METHOD_NOT_FOUND
    )


def _error_in(body: bytes) -> Message | None:
    message = messages.decode(body)
    return message if isinstance(message, Message) and message.error else None


def _says_session_is_gone(status: int, body: bytes, error: Message | None) -> bool:
    words = RpcError.from_body(error.error).message if error else body.decode(errors="replace")
    return status == 404 or (status == 400 and _NO_SESSION.fullmatch(words.strip()) is not None)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
