"""Runs a program's own sync code off the event loop."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any


async def call_sync_or_async(function: Callable[..., Any], *arguments: object) -> Any:
    """Await an async function, and keep a sync one off the event loop."""
    if inspect.iscoroutinefunction(function):
        value = function(*arguments)
    else:
        value = await run_in_thread(lambda: function(*arguments), name="counterfoil-callback")
    return await value if inspect.isawaitable(value) else value


async def run_in_thread(call: Callable[[], Any], *, name: str) -> Any:
    """Like `asyncio.to_thread`, but a call that never returns blocks no pool and no exit."""
    loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
    finished: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def report(value: Any, error: BaseException | None) -> None:
        if not finished.done():
            finished.set_result((value, error))

    def work() -> None:
        value, failure = None, None
        try:
            value = variables.run(call)
        except BaseException as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # the loop has closed: nobody is left to tell
            loop.call_soon_threadsafe(report, value, failure)

    threading.Thread(target=work, name=name, daemon=True).start()
    value, error = await finished
    if error is not None:
        raise error
    return value
