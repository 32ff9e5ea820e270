"""Keeps a session's messages and aborts in order when a message must first wait for I/O."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from counterfoil.sessions.shared import Shared

T = TypeVar("T")


class Arrivals:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._last: asyncio.Task[Any] | None = None

    @property
    def waiting(self) -> bool:
        return self._last is not None and not self._last.done()

    def in_turn(self, step: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Run `step` after the earlier ones, also if its caller stops waiting."""
        before = self._last

        async def run() -> T:
            if before is not None:
                await asyncio.wait([before])
            return await step()

        self._last = self._shared.background.start(run())
        return asyncio.shield(self._last)
