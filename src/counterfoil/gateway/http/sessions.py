"""The sessions of legacy callers over HTTP. A session id is of no use to another principal."""

import itertools
import math
import secrets
import time

from counterfoil.config.model import HttpOptions
from counterfoil.gateway.codes import over_limit
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.http.asgi import RETRY_SOON, StatusError
from counterfoil.gateway.http.stream import Stream
from counterfoil.gateway.session import McpSession
from counterfoil.sources.interface import Caller
from counterfoil.wire.messages import Message, RequestId, Unreadable

RESUME_SECONDS = 60
"""How long a reply whose connection broke waits to be fetched."""
_STANDING = b"0"
_KEPT_STOPS, _LONGEST_ID = 1024, 256


class HttpSession(McpSession):
    def __init__(self, gateway: Gateway, bearer: Caller) -> None:
        self.standing = Stream(None)
        self.standing.name = _STANDING
        super().__init__(gateway, bearer, self.standing, secrets.token_urlsafe(24))
        self.used_at = time.monotonic()
        self.resumable = {_STANDING: self.standing}
        self._finished_at: dict[bytes, float] = {}
        self._stream_numbers = itertools.count(1)
        self._stopped_at: dict[RequestId | None, float] = {}

    @property
    def is_idle(self) -> bool:
        return not self.open and not self.standing.is_read

    def was_stopped(self, message: Message | Unreadable, since: float) -> bool:
        """Whether this is a request whose Stop came while it waited for its turn."""
        is_request = isinstance(message, Message) and message.method is not None
        return is_request and self._stopped_at.get(message.id, -math.inf) >= since

    def _note_stop(self, request_id: RequestId) -> None:
        if len(str(request_id)) <= _LONGEST_ID:
            if len(self._stopped_at) >= _KEPT_STOPS:
                del self._stopped_at[next(iter(self._stopped_at))]
            self._stopped_at[request_id] = time.monotonic()

    def make_resumable(self, stream: Stream) -> None:
        stream.name = b"%d" % next(self._stream_numbers)
        self.resumable[stream.name] = stream

    def drop_unfetched(self, now: float) -> None:
        since = self._finished_at
        finished = [name for name, stream in self.resumable.items() if stream.finished]
        self._finished_at = {name: since.get(name, now) for name in finished}
        for name in finished:
            if now - self._finished_at[name] > RESUME_SECONDS:
                del self.resumable[name]

    def close(self) -> None:
        super().close()
        self.standing.finish(None)
        if self.caller is not None:
            for upstream in self.gateway.directory.upstreams:
                self.gateway.directory.background.start(upstream.source.release(self.caller))


class Sessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._by_principal: dict[str, dict[bytes, HttpSession]] = {}

    def all(self) -> list[HttpSession]:
        return [session for own in self._by_principal.values() for session in own.values()]

    def open(self, bearer: Caller, options: HttpOptions) -> HttpSession:
        """At the limit, the principal's own session that has been idle longest makes room."""
        own = self._by_principal.get(bearer.principal, {})
        if len(own) >= options.max_sessions:
            idle = [session for session in own.values() if session.is_idle]
            if not idle:
                why = (
                    f"all {len(own)} of your sessions are in use (counterfoil.http.max_sessions)."
                    " Try again when one has ended."
                )
                raise StatusError(429, over_limit(why), None, [RETRY_SOON])
            self.close(min(idle, key=lambda session: session.used_at))
        session = HttpSession(self._gateway, bearer)
        self._by_principal.setdefault(bearer.principal, {})[session.name.encode()] = session
        return session

    def find(self, bearer: Caller, session_id: bytes | None) -> HttpSession:
        if session_id is None:
            raise StatusError(400, "Send initialize first, then its Mcp-Session-Id header.")
        session = self._by_principal.get(bearer.principal, {}).get(session_id)
        if session is None:
            raise StatusError(404, "There is no such session. Send initialize again.")
        if bearer is not session.bearer:
            session.renew(bearer)
        session.used_at = time.monotonic()
        return session

    def close(self, session: HttpSession) -> None:
        own = self._by_principal.get(session.principal, {})
        if own.pop(session.name.encode(), None) is not None:
            session.close()
        if not own:
            self._by_principal.pop(session.principal, None)

    def sweep(self, options: HttpOptions) -> None:
        now = time.monotonic()
        for session in self.all():
            session.drop_unfetched(now)
            if not session.is_idle:
                session.used_at = now
            elif now - session.used_at > options.session_idle:
                self.close(session)
