"""What an HTTP response that is no success says about the request, and about our session."""

import re

from counterfoil.protocols.mcp import names
from counterfoil.wire import messages
from counterfoil.wire.http import Response
from counterfoil.wire.messages import Message, RpcError

TURNED_AWAY = frozenset({401, 403, 404, 405, 406, 407, 411, 413, 414, 415, 431})
"""Statuses about the request's address, form or credentials, given before any tool is chosen.
Others, even 400, 409 and a bare 429, may be what a tool met halfway through its work."""

_NO_SESSION = re.compile(
    r"(bad request: )?(no valid session id( provided)?|invalid (or missing )?session id"
    r"|server not initialized)\.?",
    re.IGNORECASE,
)
"""For an unknown session the specification says 404. The SDKs' examples say 400 and this."""
_ABOUT_A_SESSION = re.compile(r"session|initiali[sz]", re.IGNORECASE)
_LONGEST_WORDS = 2000


def reply_in(body: bytes) -> Message | None:
    """A JSON-RPC result or error, alone or in a batch."""
    decoded = messages.decode(body)
    items = decoded if isinstance(decoded, list) else [decoded]
    return next((m for m in items if isinstance(m, Message) and m.method is None), None)


class Rejection:
    def __init__(self, response: Response, body: bytes) -> None:
        self.status = response.status
        self.challenge = response.headers.get("WWW-Authenticate")
        self.retry_after = response.headers.get("Retry-After")
        self._reply = message = reply_in(body)
        self.message = message if message is not None and message.error else None
        """The body, if it is a JSON-RPC error."""
        self.error = RpcError.from_body(self.message.error) if self.message else None
        text = self.error.message if self.error else body[:_LONGEST_WORDS].decode(errors="replace")
        self.words = text.strip()

    @property
    def is_from_a_limiter(self) -> bool:
        return self.status == 429 and self.retry_after is not None

    @property
    def turns_away(self) -> bool:
        return self.status in TURNED_AWAY or self.is_from_a_limiter

    @property
    def ends_the_session(self) -> bool:
        return self.status == 404 or (
            self.status == 400 and _NO_SESSION.fullmatch(self.words) is not None
        )

    @property
    def speaks_of_a_session(self) -> bool:
        return _ABOUT_A_SESSION.search(self.words) is not None

    @property
    def may_end_the_session(self) -> bool:
        """Servers that have forgotten a session say so with almost any status and words."""
        if "invalid_token" in (self.challenge or "") or (self.status < 300 and not self.error):
            return False
        if self.speaks_of_a_session:
            return True
        unknown_method = self.error is not None and self.error.code == messages.METHOD_NOT_FOUND
        return self.status in (400, 404, 410) and not unknown_method

    def answers(self, request_id: int) -> bool:
        """Whether it names the request. The server has then read it, and may have run it."""
        return self._reply is not None and self._reply.id in (request_id, str(request_id))

    def refuses_version(self, version: str | None) -> bool:
        """Whether it is about the revision that we sent, not one that a tool sent further on."""
        if self.status != 400 or self.error is None or self.error.code != names.UNSUPPORTED_VERSION:
            return False
        match self.error.data:
            case {"supported": list(supported)} if version in supported:
                return False
            case {"requested": requested}:
                return bool(requested == version)
        return False
