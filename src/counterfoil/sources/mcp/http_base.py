"""What both HTTP transports share: sending once, and what each failure proves."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

from counterfoil.background import Background
from counterfoil.credentials.headers import missing_scopes
from counterfoil.credentials.interface import Headers
from counterfoil.rawjson import as_utf8
from counterfoil.sources.interface import Reply, SourceError
from counterfoil.sources.mcp.access import Access
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from counterfoil.sources.mcp.exchange import HANDSHAKES, ServerExchange, UnauthorizedError
from counterfoil.sources.mcp.rejections import Rejection, reply_in
from counterfoil.wire import messages
from counterfoil.wire.http import HttpClient, HttpError, Response
from counterfoil.wire.messages import Message, Unreadable
from counterfoil.wire.sse import EventParser

log = logging.getLogger(__name__)

REDIRECTS = frozenset({301, 302, 307, 308})
MAX_REDIRECTS = 3
NOTICE_SECONDS = 30.0
"""How long a notification or a reply may take to be accepted."""
PING_SECONDS = 5.0
FAREWELL_SECONDS = 1.0
"""How long closing waits for the last cancellations, and again for the end of the session."""

SESSION_GONE = "no longer knows our session"

POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
LISTENING = {"Accept": "text/event-stream"}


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

    def request(self, exchange: ServerExchange, message: bytes, headers: Mapping[str, str]) -> None:
        exchange.job = self._streams.start(self._carry(exchange, message, headers))

    def post(self, message: bytes) -> None:
        self._notices.start(self._post(message))

    def cancel(self, exchange: ServerExchange, notification: bytes) -> None:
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
    async def _accepted(self, exchange: ServerExchange, response: Response) -> None:
        """Read the response to a request that the server took."""

    async def _send(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        exchange: ServerExchange | None = None,
    ) -> tuple[Response, Headers]:
        """Send one request. Also gives the provider's headers that it carried."""
        granted = await self._access.grant()
        merged = self._access.headers(granted, {**self._session_headers(), **headers})
        if exchange is not None:
            exchange.sent = True
        response = await self._client.send(method, self._url, merged, body)
        self.last_status = response.status
        if _missing_scopes(response) is not None:
            self._access.rejected(granted, response.headers["WWW-Authenticate"])
        return response, granted

    async def _send_harmless(
        self, method: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        """Send a notification, a reply or a GET. None runs a tool, so a 401 gets a second try."""
        response, granted = await self._send(method, headers, body)
        if response.status != 401:
            return response
        with response:
            await response.finish()
        if not await self._access.renew(granted, response.headers.get("WWW-Authenticate")):
            return response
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

    async def _carry(
        self, exchange: ServerExchange, message: bytes, headers: Mapping[str, str]
    ) -> None:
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
        self, exchange: ServerExchange, message: bytes, headers: Mapping[str, str]
    ) -> None:
        for redirects_left in range(MAX_REDIRECTS, -1, -1):
            response, granted = await self._send("POST", headers, message, exchange)
            with response:
                if response.status < 300:
                    await self._accepted(exchange, response)
                elif redirects_left and exchange.method in HANDSHAKES and self._move(response):
                    continue
                else:
                    await self._rejected(exchange, response, granted)
            return

    def _broke(self, exchange: ServerExchange, error: HttpError) -> None:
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

    def _status_error(self, response: Response) -> SourceError:
        error = self._connection.error(f"at {self._label} answered HTTP {response.status}")
        if response.status in (401, 403):
            scopes = _missing_scopes(response)
            need = f": they need the scopes {' '.join(scopes)!r}" if scopes else ""
            return UnauthorizedError(f"{error}. Check its credentials{need}")
        if response.status == 429 and (wait := response.headers.get("Retry-After")):
            when = f"in {wait:.10} s" if wait.isdecimal() else f"after {wait!r:.40}"
            return SourceError(f"{error}, too many requests. Try again {when}")
        return error

    async def _rejected(
        self, exchange: ServerExchange, response: Response, granted: Headers
    ) -> None:
        connection = self._connection
        rejection = Rejection(response, await _body_of(response))
        status, error = rejection.status, rejection.message
        # A server that answers a call by its id has read it, and may pass on what the tool met.
        # A challenge is different: it comes from the check of credentials, before any tool.
        may_have_run = exchange.method == "tools/call" and rejection.answers(exchange.request_id)
        may_have_run &= not (status in (401, 403) and rejection.challenge is not None)
        reply = Reply("rpc_error", bytes(error.error)) if error else None
        if await self._check_session(rejection, trust_status=not may_have_run):
            is_the_reason = rejection.ends_the_session or rejection.speaks_of_a_session
            if is_the_reason and status < 500 and not may_have_run:
                connection.refuse(exchange, connection.error(SESSION_GONE), retry=True)
                return
        elif status == 401 and may_have_run:
            self._access.rejected(granted, None)
        elif status == 401:
            await self._unauthorized(exchange, response, granted)
            return
        cause = self._status_error(response)
        if connection.modern and rejection.refuses_version(connection.version):
            connection.retire(cause := connection.error("refused the protocol version"))
            connection.refuse(exchange, cause, retry=False, reply=reply)
        elif rejection.turns_away and not may_have_run:
            # For these two, our words name the missing scopes or the time to wait.
            reply = None if status in (403, 429) else reply
            retry = _missing_scopes(response) is not None and self._access.can_widen
            connection.refuse(exchange, cause, retry=retry, reply=reply)
        elif error is not None and (status == 400 or rejection.turns_away):
            error.id = exchange.request_id
            connection.on_message(error, exchange)
        else:
            said = connection.log.redact(rejection.words)[:300]
            connection.lose(exchange, SourceError(str(cause), hint=said or None))

    async def _unauthorized(
        self, exchange: ServerExchange, response: Response, granted: Headers
    ) -> None:
        cause, retry = self._status_error(response), False
        exchange.sent = False  # so that a Stop during the renewal still finds it unrun
        try:
            retry = await self._access.renew(granted, response.headers.get("WWW-Authenticate"))
        except UnauthorizedError as error:
            cause = error
        self._connection.refuse(exchange, cause, retry=retry)

    async def _check_session(self, rejection: Rejection, *, trust_status: bool) -> bool:
        """Retire the connection if the server has forgotten our session, and say whether it has.

        Unless the status settles it, a ping does: it runs no tool, so if it is rejected in the
        same way, the rejection was not about the call.
        """
        if not self.holds_state:
            return False
        gone = trust_status and rejection.ends_the_session
        if not gone and rejection.may_end_the_session:
            with contextlib.suppress(TimeoutError, HttpError, SourceError):
                async with asyncio.timeout(PING_SECONDS):
                    ping = self._connection.unheeded_ping()
                    with (await self._send("POST", POSTING, ping))[0] as response:
                        again = Rejection(response, await _body_of(response))
                gone = again.status == rejection.status and again.may_end_the_session
        if gone:
            self._connection.retire(self._connection.error(SESSION_GONE))
        return gone

    def _receive(self, data: bytes | Unreadable, origin: ServerExchange | None) -> None:
        decoded = messages.decode(as_utf8(data)) if isinstance(data, bytes) else data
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


async def _body_of(response: Response) -> bytes:
    """The status stands even if the body breaks off."""
    with contextlib.suppress(HttpError, TimeoutError):
        if response.is_event_stream:
            return await asyncio.wait_for(_reply_among_events(response), PING_SECONDS)
        if isinstance(body := await response.read(), bytes):
            return as_utf8(body)
    return b""


async def _reply_among_events(response: Response) -> bytes:
    parser = EventParser()
    while chunk := await response.chunk():
        for event in parser.feed(chunk):
            if isinstance(event.data, bytes) and reply_in(body := as_utf8(event.data)):
                return body
    return b""


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
