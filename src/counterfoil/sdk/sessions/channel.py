"""Typed requests over a link, and the tasks that make them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.protocols.copilot.base import read
from counterfoil.sdk.sessions.errors import DisconnectedError, SessionError
from counterfoil.sdk.sessions.links import OnEvent, OnLost, OnRequest, RuntimeLink
from counterfoil.sources.function_context import UsageError

T = TypeVar("T")


class Gate:
    """Open until it is shut for a reason, which ends every wait that goes through it."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._waits: set[asyncio.Timeout] = set()

    def check(self) -> None:
        if self.reason is not None:
            raise DisconnectedError(self.reason)

    def shut(self, reason: str) -> None:
        if self.reason is None:
            self.reason = reason
            for wait in self._waits:
                wait.reschedule(0)

    async def through(self, work: Coroutine[Any, Any, T]) -> T:
        if self.reason is not None:
            work.close()
            raise DisconnectedError(self.reason)
        # A timeout without a deadline is asyncio's way to cancel a part of a task.
        wait = asyncio.timeout(None)
        self._waits.add(wait)
        try:
            async with wait:
                return await work
        except TimeoutError:
            if wait.expired():
                raise DisconnectedError(self.reason) from None
            raise
        finally:
            self._waits.discard(wait)


class Requester:
    def __init__(self, link: RuntimeLink) -> None:
        self.link = link
        self._is_open = False
        self._gate = Gate()
        self.tasks = Background()
        """Work that must finish even if whoever began it stops waiting."""

    async def open(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> None:
        await self.link.open(on_event, on_lost, on_request)
        self._is_open = True

    def check(self) -> None:
        self._gate.check()
        if not self._is_open:
            raise UsageError("The runtime is not started. Use `async with`, or await its start().")

    def close(self, why: str) -> None:
        """Fail every request, now and from now on."""
        self._gate.shut(why)

    async def call(self, method: str, params: object, result: type[T]) -> T:
        self.check()
        try:
            encoded = rawjson.dumps(params)
        except TypeError as error:
            raise UsageError(f"The parameters of {method} are not JSON: {error}.") from None
        answer = await self._gate.through(self.link.request(method, encoded))
        try:
            return read(answer, result)
        except ValueError as error:
            raise SessionError(f"The answer to {method} cannot be read: {error}.") from None
