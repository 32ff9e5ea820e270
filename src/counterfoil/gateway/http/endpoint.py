"""`/mcp`: streamable HTTP for both eras.

A modern caller cancels by closing its request's connection. For a legacy caller that is only a
broken connection: its call goes on, and it may resume the stream.
"""

from collections.abc import Sequence

from counterfoil.config.model import HttpOptions
from counterfoil.gateway.codes import BUSY
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.http.asgi import (
    CLOSE,
    RETRY_SOON,
    SESSION,
    Header,
    Request,
    StatusError,
    respond,
)
from counterfoil.gateway.http.mirroring import check_arguments, check_routing
from counterfoil.gateway.http.sessions import HttpSession, Sessions
from counterfoil.gateway.http.stream import Stream
from counterfoil.gateway.params import MAX_CALLERS, Members, object_of, require_envelope, text_of
from counterfoil.gateway.session import McpSession, expects_reply
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.versions import LEGACY_VERSIONS, MODERN_VERSIONS
from counterfoil.sources.interface import Caller
from counterfoil.wire import messages
from counterfoil.wire.framing import Collector
from counterfoil.wire.messages import Message, RequestId, RpcError, Unreadable

_VERSION = b"mcp-protocol-version"
_LEGACY = frozenset({None, *(version.encode() for version in LEGACY_VERSIONS)})
_MODERN = frozenset(version.encode() for version in MODERN_VERSIONS)
_PRIMED_SINCE = "2025-11-25"
"""Older clients fail on an event that has an id and no data."""

_LEGACY_STATUS: dict[int | None, int] = {BUSY: 503}
_MODERN_STATUS: dict[int | None, int] = {
    BUSY: 503,
    messages.METHOD_NOT_FOUND: 404,
    names.HEADER_MISMATCH: 400,
    names.MISSING_CAPABILITY: 400,
    names.UNSUPPORTED_VERSION: 400,
}


class McpRoute:
    def __init__(self, gateway: Gateway, options: HttpOptions) -> None:
        self.options = options
        self._gateway = gateway
        self._sessions = Sessions(gateway)
        self._shared: dict[Caller, McpSession] = {}
        self._open: set[Stream] = set()
        self._listening: set[Stream] = set()

    def tick(self) -> None:
        for stream in self._open:
            stream.keep_alive()
        self._sessions.sweep(self.options)

    def end_listening(self) -> None:
        """End the responses that would never end. Their callers come back, and are judged anew."""
        for stream in self._listening:
            stream.detach()

    async def __call__(self, request: Request) -> None:
        method, headers = request.scope["method"], request.headers
        if method == "POST":
            await self._post(request)
        elif method not in ("GET", "DELETE") or SESSION not in headers:
            raise StatusError(405, "POST a JSON-RPC message.", None, [(b"allow", b"POST")])
        elif method == "GET":
            await self._get(request, self._sessions.find(request.bearer, headers[SESSION]))
        else:
            self._sessions.close(self._sessions.find(request.bearer, headers[SESSION]))
            await respond(request.send, 200)

    async def _post(self, request: Request) -> None:
        message = messages.decode(await self._read_body(request))
        if isinstance(message, Unreadable):
            raise StatusError(400, message.as_error(), message.id)
        if isinstance(message, list) or message.method is None or message.id is None:
            await self._post_others(request, message)
            return
        try:
            params = object_of(message.params, "params")
            meta = object_of(params["_meta"], "params._meta") if "_meta" in params else {}
            if names.PROTOCOL_VERSION in meta or request.headers.get(_VERSION) not in _LEGACY:
                await self._post_modern(request, message.id, message.method, params, meta)
                return
        except RpcError as error:
            raise StatusError(400, error, message.id) from None
        headers: Sequence[Header] = ()
        if message.method != "initialize":
            session = self._sessions.find(request.bearer, request.headers.get(SESSION))
        elif self._gateway.stopping.is_set():
            raise StatusError(503, RpcError(BUSY, "counterfoil is shutting down."), message.id)
        else:
            session = self._sessions.open(request.bearer, self.options)
            headers = [(SESSION, session.name.encode())]
        if request.waiting_since and session.was_stopped(message, request.waiting_since):
            await respond(request.send, 202)
            return
        stream = Stream(request.connection, accepts_events=_accepts_events(request))
        session.start(message.id, message.method, params, meta, stream)
        await self._answer(request, stream, session, headers)

    async def _read_body(self, request: Request) -> bytes:
        kind = request.headers.get(b"content-type", b"")
        if (
            kind != b"application/json"
            and kind.split(b";")[0].strip().lower() != b"application/json"
        ):
            raise StatusError(415, "The Content-Type must be application/json.")
        limit = self._gateway.options.limits.max_message_bytes
        if int(request.headers.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        part = await request.receive()
        if not part.get("more_body") and len(body := part.get("body", b"")) <= limit:
            return bytes(body)
        collector = Collector(limit)
        collector.add(part.get("body", b""))
        while part.get("more_body") and collector.size <= limit:
            part = await request.receive()
            collector.add(part.get("body", b""))
        if not isinstance(whole := collector.take(), bytes):
            raise _too_large(limit)
        if part["type"] == "http.disconnect":
            raise StatusError(400, "The connection closed before the body was whole.")
        return whole

    async def _post_others(
        self, request: Request, posted: Message | list[Message | Unreadable]
    ) -> None:
        """A batch, a notification, or the reply to a request of ours."""
        version = request.headers.get(_VERSION)
        if version not in _LEGACY:
            if version not in _MODERN or isinstance(posted, list) or posted.method is None:
                raise StatusError(400, "This protocol version, or this message in it, is unknown.")
            await respond(request.send, 202)  # no notification of a modern client concerns us
            return
        session = self._sessions.find(request.bearer, request.headers.get(SESSION))
        batch: list[Message | Unreadable] = posted if isinstance(posted, list) else [posted]
        if since := request.waiting_since:
            batch = [each for each in batch if not session.was_stopped(each, since)]
        stream = Stream(request.connection, accepts_events=_accepts_events(request))
        session.receive_batch(batch, stream)
        if any(map(expects_reply, batch)):
            await self._answer(request, stream, session)
        else:
            await respond(request.send, 202)

    async def _post_modern(
        self, request: Request, request_id: RequestId, method: str, params: Members, meta: Members
    ) -> None:
        gateway = self._gateway
        require_envelope(meta)
        check_routing(request, method, params, meta)
        if method == "tools/call":
            caller = gateway.callers.modern(request.bearer, meta)
            if mirrors := await gateway.listing.mirrors(text_of(params, "name"), caller):
                check_arguments(request, mirrors, params)
        stream = Stream(request.connection, accepts_events=_accepts_events(request))
        if method == "subscriptions/listen":
            if not stream.accepts_events:
                raise StatusError(406, "Accept text/event-stream to listen.", request_id)
            self._listening.add(stream)
        exchange = self._shared_session(request.bearer).start(
            request_id, method, params, meta, stream
        )
        try:
            await self._answer(request, stream, None)
        finally:
            self._listening.discard(stream)
            if exchange is not None and exchange.outlet is stream:
                exchange.stop("dropped")

    def _shared_session(self, bearer: Caller) -> McpSession:
        session = self._shared.get(bearer)
        if session is None:
            if len(self._shared) >= MAX_CALLERS:
                self._shared.clear()
            session = self._shared[bearer] = McpSession(self._gateway, bearer, None)
        return session

    async def _answer(
        self,
        request: Request,
        stream: Stream,
        session: HttpSession | None,
        headers: Sequence[Header] = (),
    ) -> None:
        self._open.add(stream)
        try:
            if not await stream.wait(request.connection):
                await respond(request.send, 503)
            elif not stream.is_plain:
                if session is not None:
                    session.make_resumable(stream)
                await _write_events(request, stream, session, headers)
            elif stream.reply is None:
                await respond(request.send, 202)
            else:
                statuses = _MODERN_STATUS if session is None else _LEGACY_STATUS
                status = statuses.get(stream.error_code, 200)
                if status == 503:
                    headers = [*headers, RETRY_SOON]
                request.connection.expect(stream.reply)
                await respond(request.send, status, stream.reply, headers)
                stream.written(request.connection)
        finally:
            self._open.discard(stream)

    async def _get(self, request: Request, session: HttpSession) -> None:
        """The session's standing stream, or the rest of one that broke."""
        if not _accepts_events(request):
            raise StatusError(406, "Accept text/event-stream to listen.")
        name, _, last = request.headers.get(b"last-event-id", b"").partition(b"-")
        stream = session.resumable.get(name) if name else session.standing
        if stream is None or (name and not (last.isdigit() and len(last) < 20)):
            raise StatusError(400, "The stream of this Last-Event-ID has ended.")
        stream.attach(request.connection, int(last) if name else None)
        self._open.add(stream)
        if stream is session.standing:
            self._listening.add(stream)
        try:
            await _write_events(request, stream, session, ())
        finally:
            if not stream.is_read or stream.finished:
                self._open.discard(stream)
                self._listening.discard(stream)


async def _write_events(
    request: Request, stream: Stream, session: HttpSession | None, headers: Sequence[Header]
) -> None:
    version = session.caller.protocol_version if session and session.caller else None
    prime = (version or "") >= _PRIMED_SINCE
    if await stream.write_events(request, headers, prime=prime) and session:
        session.resumable.pop(stream.name or b"", None)


def _accepts_events(request: Request) -> bool:
    accept = request.headers.get(b"accept", b"*/*")
    return b"text/event-stream" in accept or b"*/*" in accept or b"text/*" in accept


def _too_large(limit: int) -> StatusError:
    error = messages.oversize(b"", b"", limit).as_error()
    return StatusError(413, error, None, [CLOSE])
