"""Carries one client's frames to the session service, and its results and events back."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import REQUEST_CANCELLED, RequestError, read
from counterfoil.protocols.copilot.events import CancelNotification
from counterfoil.protocols.copilot.table import (
    CANCEL_NOTIFICATION,
    EVENT_NOTIFICATION,
    LIFECYCLE_NOTIFICATION,
)
from counterfoil.sessions.methods import ClientLine
from counterfoil.sessions.service import SessionService
from counterfoil.wire.content_length import ContentLength
from counterfoil.wire.messages import Message, RequestId, Unreadable
from counterfoil.wire.peer import Peer

log = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 20_000
"""Twice the calls that may be in flight, so that a host can answer them all at once."""
MAX_UNREAD_BYTES = 256 * 1024 * 1024
"""Events cannot be skipped, so a client that is this far behind is disconnected."""
# A script may write its requests and close our input at once. It still gets the quick answers.
_LAST_ANSWERS_S = 2.0

_CANCELLED = RequestError("The request was cancelled.", REQUEST_CANCELLED)
_TOO_MANY = RequestError(f"{MAX_OPEN_REQUESTS} requests are open. Wait for their results.")


class ClientLink:
    def __init__(
        self, service: SessionService, token: str | None, on_end: Callable[["ClientLink"], None]
    ) -> None:
        self.peer = Peer(self, ContentLength())
        self.connection = ClientLine(service, self._on_event, token, self._ask)
        service.watchers[self.connection.client] = self._on_lifecycle
        self._on_end = on_end
        self._requests: dict[asyncio.Task[bytes], RequestId] = {}
        self._ending: asyncio.Task[None] | None = None

    def on_message(self, message: Message) -> None:
        if message.method is None:
            return
        if message.id is None:
            if message.method == CANCEL_NOTIFICATION:
                self._cancel(bytes(message.params))
        elif len(self._requests) >= MAX_OPEN_REQUESTS:
            self.peer.respond_error(message.id, _TOO_MANY.body)
        else:
            params = bytes(message.params)
            task = asyncio.create_task(self.connection.request(message.method, params))
            self._requests[task] = message.id
            task.add_done_callback(partial(self._respond, message.id))

    def on_unreadable(self, problem: Unreadable) -> None:
        if not problem.is_reply:
            error = problem.as_error()
            self.peer.respond_error(problem.id, error.body)
            self.connection.could_not_read(problem.head, error.message)

    def on_close(self, cause: BaseException | None) -> None:
        if cause is not None:
            log.warning("A client's connection ended: %s", cause)
        self._ending = asyncio.create_task(self._end())

    async def close(self) -> None:
        self.peer.close()
        if self._ending is not None:
            await self._ending

    def _on_event(self, params: bytes) -> None:
        self.peer.notify(EVENT_NOTIFICATION, params)
        if self.peer.congested and self.peer.unsent_bytes > MAX_UNREAD_BYTES:
            log.warning("A client has stopped reading its events, and is disconnected.")
            self.peer.close()

    async def _ask(self, method: str, params: bytes) -> bytes:
        request_id, reply = self.peer.request(method, params)
        try:
            return await reply
        except asyncio.CancelledError:
            self.peer.notify(CANCEL_NOTIFICATION, rawjson.dumps(CancelNotification(request_id)))
            raise

    def _on_lifecycle(self, params: bytes) -> None:
        if self.connection.connected:  # A client without the token must not learn session ids.
            self.peer.notify(LIFECYCLE_NOTIFICATION, params)

    def _cancel(self, params: bytes) -> None:
        with suppress(ValueError):
            wanted = read(params, CancelNotification).id
            for task, request_id in self._requests.items():
                if request_id == wanted:
                    # Not at once: a request that has not started yet must still take effect.
                    task.get_loop().call_soon(task.cancel)

    def _respond(self, request_id: RequestId, task: asyncio.Task[bytes]) -> None:
        del self._requests[task]
        try:
            self.peer.respond(request_id, task.result())
        except asyncio.CancelledError:
            self.peer.respond_error(request_id, _CANCELLED.body)
        except RequestError as error:
            self.peer.respond_error(request_id, error.body)

    async def _end(self) -> None:
        """Every request that was read has started by now, so a last answer is not lost."""
        try:
            await self.connection.close()
            if self._requests:
                await asyncio.wait(self._requests, timeout=_LAST_ANSWERS_S)
            for task in self._requests:
                task.cancel()
            await self.peer.aclose()
        finally:
            self._on_end(self)
