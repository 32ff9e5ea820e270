"""One client's requests: checked, decoded and dispatched, the same on every transport."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
from counterfoil.protocols.copilot.base import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    UNAUTHORIZED,
    Message,
    RequestError,
    read,
)
from counterfoil.protocols.copilot.events import SessionWarning
from counterfoil.protocols.copilot.sessions import OpenParams, Options, SessionSettings
from counterfoil.protocols.copilot.table import METHODS
from counterfoil.sessions.hosts import RequestSender, SessionClient
from counterfoil.sessions.service import SessionService
from counterfoil.sessions.session import OpenSession
from counterfoil.sessions.settings import unserved_options

log = logging.getLogger(__name__)

_TOOL_ANSWER = b"session.tools.handlePendingToolCall"
_OPENING = ("session.create", "sessions.open")
_MAX_WARNING_CHARACTERS = 2000

Handler = Callable[[Any, Any], Awaitable[Message | None]]
T = TypeVar("T")
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def serves(*methods: str) -> Callable[[H], H]:
    """Marks the function behind a method. It gets the connection and the typed parameters."""

    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(methods, handler))
        return handler

    return register


class ClientLine:
    """`on_event` gets the params of each `session.event`, on the loop. It must not block.

    With a `token`, every request is refused until `connect` has presented it.
    """

    def __init__(
        self,
        service: SessionService,
        on_event: Callable[[bytes], None],
        token: str | None = None,
        request: RequestSender | None = None,
    ) -> None:
        self.service = service
        self.engine = service.shared.engine
        self.client = SessionClient(on_event, request)
        self.token = token
        self.connected = False
        """`connect` has succeeded."""

    async def request(self, method: str, params: bytes | None = None) -> bytes:
        """The result as JSON. Raises `RequestError`.

        A request starts its work before it first waits, so requests take effect in their order.
        Cancelling one ends a wait or a poll, never a turn.
        """
        if self.client.gone:
            raise RequestError("The connection is closed.")
        if self.token is not None and not self.connected and method != "connect":
            raise RequestError(
                "AUTHENTICATION_FAILED: call connect with the token first.", UNAUTHORIZED
            )
        if method not in METHODS:
            raise RequestError(
                f"The method {method[:100]} is not supported. counterfoil implements a subset of"
                " the Copilot SDK protocol, which its docs/runtime.md lists.",
                METHOD_NOT_FOUND,
            )
        try:
            decoded, unserved = _decode(method, params)
        except RequestError as error:
            self.could_not_read(method.encode() + (params or b""), str(error))
            raise
        try:
            result = await HANDLERS[method](self, decoded)
            if unserved:
                self._warn_of(unserved, result if method in _OPENING else decoded)
            return rawjson.dumps(result)
        except RequestError:
            raise
        except CounterfoilError as error:
            kind = {"errorType": "ledger"} if isinstance(error, LedgerError) else None
            raise RequestError(str(error), data=kind) from error
        except Exception as error:
            log.exception("%s failed", method)
            message = f"An internal error ({type(error).__name__}). The runtime's log has more."
            raise RequestError(message, INTERNAL_ERROR) from error

    def could_not_read(self, head: bytes, problem: str) -> None:
        """A message could not be read. If it was a tool's answer, end that call: none follows."""
        if _TOOL_ANSWER not in head:
            return
        for session in self.service.sessions.values():
            if self.client in session.hosts:
                session.tools.host.answer_unreadable(self.client, head, problem)

    def close(self) -> Awaitable[object]:
        """The client is gone. That takes effect at once; the result waits for the cleaning up."""
        self.client.gone = True
        self.service.watchers.pop(self.client, None)
        return self.service.drop(self.client)

    def attached(self, session_id: str) -> OpenSession | None:
        session = self.service.sessions.get(session_id)
        return session if session is not None and self.client in session.hosts else None

    def session(self, session_id: str) -> OpenSession:
        if (session := self.attached(session_id)) is None:
            raise RequestError(
                f"Session not found: {session_id[:300]} is not open on this connection. Resume it.",
                data={"errorType": "not_found"},
            )
        return session

    async def active_session(self, session_id: str) -> OpenSession:
        """The session, taken back first if it was suspended."""
        while not (session := self.session(session_id)).is_active:
            await self.service.alone(session_id, lambda: self.session(session_id).wake())
        return session

    async def change(self, session_id: str, step: Callable[[OpenSession], Awaitable[T]]) -> T:
        """Run a step on the active session, once no other change is under way."""

        async def alone() -> T:
            session = self.session(session_id)
            await session.wake()
            return await step(session)

        return await self.service.alone(session_id, alone)

    def _warn_of(self, unserved: list[str], about: Any) -> None:
        if (session := self.attached(about.session_id)) is not None:
            names = ", ".join(unserved)[:_MAX_WARNING_CHARACTERS]
            warning = f"counterfoil does not serve these options, so they have no effect: {names}."
            session.emit(SessionWarning("unsupported_option", warning))


def _decode(method: str, params: bytes | None) -> tuple[Message, list[str]]:
    """The parameters, and the names of the options among them that are not served."""
    data = b"{}" if not params or params == b"null" else params
    try:
        decoded = read(data, METHODS[method].params)
    except ValueError as error:
        raise RequestError(f"Invalid params for {method}: {error}", INVALID_PARAMS) from None
    if isinstance(decoded, OpenParams):
        options = read(data, dict[str, Any]).get("options") or {}
        return decoded, unserved_options(options, SessionSettings)
    if isinstance(decoded, Options):
        return decoded, unserved_options(read(data, dict[str, Any]), type(decoded))
    return decoded, []
