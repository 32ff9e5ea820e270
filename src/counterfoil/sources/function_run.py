"""Runs a tool function once, and says what its ending proves.

An exception that the author did not declare proves nothing: a timeout, a dropped connection and
a bug in reading the response can all follow a write that went through. So it counts as `lost`.
"""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.sources.function_context import Cancelled, Failed, Lost, NotRun, ToolContext
from counterfoil.sources.function_tool import FunctionTool
from counterfoil.sources.threads import run_in_thread

logger = logging.getLogger(__name__)

# The loop holds tasks weakly, and a run may outlive everyone who knows of it.
_runs = Background(quiet=True)


@dataclass(frozen=True, slots=True)
class RunEnd:
    """How one run ended."""

    kind: Literal["result", "failed", "not_run", "lost", "cancelled"]
    text: str
    """What a model reads. It never quotes an exception that the author did not declare."""
    data: bytes | None = None
    """The returned value as JSON."""
    error: BaseException | None = None

    def as_mcp_result(self) -> bytes:
        result: dict[str, Any] = {
            "content": [{"type": "text", "text": self.text}] if self.text else [],
            "isError": self.kind != "result",
        }
        if self.data is not None:
            result["structuredContent"] = rawjson.Raw(self.data)
        return rawjson.dumps(result)


class FunctionRun:
    """An async function runs as a task, a sync one in a thread of its own.

    `done` is called exactly once, on the event loop, when the function has really ended. That
    may be long after `cancel`, and with a result. The signal has fired by then.
    """

    def __init__(
        self,
        tool: FunctionTool[..., Any],
        arguments: bytes | None,
        context: ToolContext,
        done: Callable[[RunEnd], None],
    ) -> None:
        self._tool = tool
        self._arguments = arguments or b"{}"
        self._context = context
        self._done = done
        self._task: asyncio.Task[None] | None = None
        self._entered = False
        self._in_thread = False
        self._ended = False

    def start(self, variables: contextvars.Context | None = None) -> None:
        """Begin on the next turn of the loop, with these context variables or the present ones."""
        self._task = _runs.start(self._run(), variables)
        self._task.add_done_callback(self._task_ended)

    def cancel(self, reason: str) -> None:
        """Fire the signal, and cancel an async function's task. A thread runs on."""
        self._context.cancellation.cancel(reason)
        if self._task is not None and not self._in_thread and not self._task.cancelling():
            self._task.cancel()

    async def _run(self) -> None:
        function = self._tool.function
        try:
            positional, named = self._bind()
            self._entered = True
            if inspect.iscoroutinefunction(function):
                value = await function(*positional, **named)
            else:
                value = await self._in_own_thread(lambda: function(*positional, **named))
            if inspect.isawaitable(value):  # an async function behind a sync wrapper
                value = await self._unless_cancelled(value)
        except (Exception, SystemExit) as error:
            self._end(self._judge(error))
        else:
            self._end(_returned(value))

    def _bind(self) -> tuple[list[Any], dict[str, Any]]:
        try:
            return self._tool.signature.bind(self._arguments, self._context)
        except NotRun:
            raise
        except Exception as error:
            raise NotRun(f"Checking the arguments raised {type(error).__name__}.") from error

    async def _in_own_thread(self, call: Callable[[], Any]) -> Any:
        self._in_thread = True
        try:
            return await run_in_thread(call, name=f"counterfoil-{self._tool.name}")
        finally:
            self._in_thread = False

    async def _unless_cancelled(self, awaitable: Awaitable[Any]) -> Any:
        if self._context.cancellation.cancelled and inspect.iscoroutine(awaitable):
            awaitable.close()
            self._context.cancellation.raise_if_cancelled()
        return await awaitable

    def _judge(self, error: BaseException) -> RunEnd:
        kind = type(error).__name__
        if isinstance(error, NotRun):
            return RunEnd("not_run", str(error) or "The function declined to run.", error=error)
        if isinstance(error, Lost):
            return RunEnd("lost", str(error) or "The function lost its reply.", error=error)
        if isinstance(error, Cancelled) and self._context.cancellation.cancelled:
            return RunEnd("cancelled", str(error), error=error)
        if isinstance(error, (Failed, *self._tool.failures)):
            return RunEnd("failed", str(error) or kind, error=error)
        # Its text may hold a URL with a token, so the log gets the place and not the words.
        place = traceback.extract_tb(error.__traceback__)[-1]
        logger.warning("%s raised %s at %s:%s", self._tool.name, kind, place.filename, place.lineno)
        only_reads = self._tool.policy.get("effect") == "read"
        plain_failure = only_reads and "effect_when" not in self._tool.policy
        text = f"The function raised {kind}."
        return RunEnd("failed" if plain_failure else "lost", text, error=error)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        """Covers a cancelled task, including one that never took its first step."""
        if self._ended:
            return
        error = None if task.cancelled() else task.exception()
        asked = not self._context.cancellation.cancel("shutdown")
        if not self._entered:
            self._end(RunEnd("not_run", "The call was cancelled before the function began."))
        elif asked and error is None and task.cancelling() and not self._thread_may_live():
            self._end(RunEnd("cancelled", "The function was cancelled."))
        else:
            self._end(RunEnd("lost", "The function was interrupted.", error=error))

    def _thread_may_live(self) -> bool:
        return not inspect.iscoroutinefunction(self._tool.function)

    def _end(self, ending: RunEnd) -> None:
        self._ended = True
        self._context.cancellation.cancel("finished")
        self._done(ending)


def _returned(value: object) -> RunEnd:
    """The function has run, so no value may turn its success into an error."""
    if value is None:
        return RunEnd("result", "")
    if isinstance(value, str):
        return RunEnd("result", value, rawjson.dumps(value))
    try:
        data = to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    except Exception:
        return RunEnd("result", f"Done. The {type(value).__name__} it returned has no JSON form.")
    return RunEnd("result", data.decode(), data)
