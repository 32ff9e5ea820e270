"""Holds each request of a principal among others to its share of the sockets and of the turns.

What ends or continues work under way is never refused, and goes ahead of the principal's backlog.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from counterfoil.gateway.codes import over_limit
from counterfoil.gateway.http.asgi import CLOSE, RETRY_SOON, SESSION, Request, StatusError, respond
from counterfoil.gateway.http.sockets import SocketShares
from counterfoil.gateway.http.turns import MAX_BACKLOG, Turns
from counterfoil.wire import messages

PEEK_BYTES = 64 * 1024
PEEK_SECONDS = 1.0
"""A body that is larger or slower than these is left unread until its turn."""

Serve = Callable[[Request], Awaitable[None]]


class Fairness:
    def __init__(self, sockets: SocketShares) -> None:
        self._sockets = sockets
        self._turns = Turns()

    async def serve(self, serve: Serve, request: Request, *, is_mcp: bool) -> None:
        principal, sockets = request.bearer.principal, self._sockets

        def send(message: dict[str, Any]) -> Awaitable[None]:
            # A client that is told of the closing cannot send its next call into it.
            if sockets.is_full(principal) and CLOSE not in message.get("headers", [CLOSE]):
                message["headers"] = [*message["headers"], CLOSE]
            return request.send(message)

        has_room = sockets.begin(principal, request.connection)
        try:
            await serve(await self._wait(request._replace(send=send), has_room, is_mcp))
        except StatusError as refusal:
            # Answered here, so that this socket is the one to close, not one that may be in use.
            await respond(send, refusal.status, refusal.body, refusal.headers)
        finally:
            self._turns.answered(principal)
            sockets.end(principal, request.connection)

    async def _wait(self, request: Request, has_room: bool, is_mcp: bool) -> Request:
        principal, turns = request.bearer.principal, self._turns
        if SESSION in request.headers and (turns.has_backlog(principal) or not has_room):
            peek = _Peek(request)
            request = request._replace(receive=peek.receive, waiting_since=time.monotonic())
            if request.scope["method"] == "DELETE" or await peek.is_stop_or_answer():
                await turns.ask_ahead(principal)
                return request
        if not has_room:
            why = f"you have {self._sockets.max_open} requests open. Try again when one has ended."
            raise StatusError(429, over_limit(why), None, [RETRY_SOON, CLOSE])
        if turns.is_full(principal):
            await turns.ask_ahead(principal)
            why = f"{MAX_BACKLOG} of your requests are waiting to start. Try again in a second."
            raise StatusError(429, over_limit(why), None, [RETRY_SOON])
        if (turn := turns.ask(principal, is_mcp=is_mcp)) is not None:
            await turn
        return request


class _Peek:
    """Reads a small body early. `receive` then gives it again."""

    def __init__(self, request: Request) -> None:
        self._receive = request.receive
        self._parts: deque[Mapping[str, Any]] = deque()

    async def receive(self) -> Mapping[str, Any]:
        return self._parts.popleft() if self._parts else await self._receive()

    async def is_stop_or_answer(self) -> bool:
        body, has_more = b"", True
        with suppress(TimeoutError):
            async with asyncio.timeout(PEEK_SECONDS):
                while has_more and len(body) <= PEEK_BYTES:
                    self._parts.append(part := await self._receive())
                    body, has_more = body + part.get("body", b""), part.get("more_body", False)
        if has_more or len(body) > PEEK_BYTES:
            return False
        message = messages.decode(body)
        return isinstance(message, messages.Message) and (
            message.method is None
            or (message.method == "notifications/cancelled" and message.id is None)
        )
