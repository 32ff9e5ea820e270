"""Tasks that belong to an object and end with it."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from counterfoil.errors import CounterfoilError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Background:
    def __init__(self, *, quiet: bool = False) -> None:
        """A task's failure is logged, unless `quiet` says that its starter deals with it."""
        self._quiet = quiet
        # In the order of their start, so that cancelling them is repeatable.
        self._tasks: dict[asyncio.Task[Any], Coroutine[Any, Any, Any]] = {}

    def start(
        self, work: Coroutine[Any, Any, T], context: contextvars.Context | None = None
    ) -> "asyncio.Task[T]":
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._tasks[task] = work
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cancel them all, and those that they start meanwhile."""
        while self._tasks:
            self.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.pop(task).close()  # It may have been cancelled before it began.
        error = None if task.cancelled() else task.exception()
        if error is not None and not self._quiet:
            level = logging.DEBUG if isinstance(error, CounterfoilError) else logging.ERROR
            log.log(level, "Background work failed", exc_info=error)
