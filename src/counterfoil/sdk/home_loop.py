"""The one event loop that an engine lives on, reached from any thread or other loop."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from counterfoil.sources.function_context import UsageError

T = TypeVar("T")

# Windows delivers Ctrl-C only between waits on a lock.
_INTERRUPT_CHECK_S = 0.2


def wait_for(future: concurrent.futures.Future[T]) -> T:
    """Block for a result in a way that Ctrl-C can interrupt."""
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(_INTERRUPT_CHECK_S)
    return future.result()


class HomeLoop:
    """`abandoned` runs on the home loop if the caller leaves, even when the work had just ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.closed = False

    async def run(
        self, work: Coroutine[Any, Any, T], abandoned: Callable[[], None] | None = None
    ) -> T:
        if self._is_here():
            self._check_open(work)
            return await work
        future = self._submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._abandon(future, abandoned)
            raise

    async def call(self, function: Callable[[], T]) -> T:
        async def work() -> T:
            return function()

        return await self.run(work())

    def block(self, work: Coroutine[Any, Any, T], abandoned: Callable[[], None] | None = None) -> T:
        if self._is_here():
            work.close()
            raise UsageError(
                "A blocking call on counterfoil's own event loop would never return. "
                "Await the async form here, or make the calling function sync."
            )
        future = self._submit(work)
        try:
            return wait_for(future)
        except BaseException as error:
            # Anything but the work's own error came from a signal handler: the caller has left.
            if not future.done() or future.cancelled() or future.exception() is not error:
                self._abandon(future, abandoned)
            raise

    def _is_here(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def _check_open(self, work: Coroutine[Any, Any, Any]) -> None:
        if self.closed or self._loop.is_closed():
            work.close()
            raise UsageError("These tools are closed. Use them inside their `with` block.")

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        self._check_open(work)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _abandon(
        self, future: concurrent.futures.Future[Any], abandoned: Callable[[], None] | None
    ) -> None:
        with contextlib.suppress(RuntimeError):  # a closed loop has nothing left to stop
            if abandoned is not None:
                self._loop.call_soon_threadsafe(abandoned)
            future.cancel()
