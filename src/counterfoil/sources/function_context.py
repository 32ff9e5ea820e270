"""What a tool function is handed while it runs, and what it may raise to say how it ended."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from counterfoil.errors import CounterfoilError
from counterfoil.sources.interface import SourceError

logger = logging.getLogger(__name__)

ReportProgress = Callable[[float, float | None, str | None], None]

FUNCTIONS_SERVER = "python"


class UsageError(CounterfoilError, ValueError):
    """The Python API was given something that it cannot use. Nothing was recorded or sent."""


class FunctionError(SourceError):
    """A function did not run or lost its reply. `__cause__` is what it raised."""


class Failed(CounterfoilError):
    """Raise it in a tool to answer with an error. The caller reads the message and may repeat."""


class NotRun(CounterfoilError):
    """Raise it in a tool that is certain it changed nothing. The message is recorded."""


class Lost(CounterfoilError):
    """Raise it in a tool that cannot tell whether its effect happened. The message is recorded."""


class Cancelled(CounterfoilError):
    """Raised by `Cancellation.raise_if_cancelled`. It claims nothing about the effect."""


class Cancellation:
    """Tells a running function that its work is no longer wanted. Safe to use from any thread.

    It always fires in the end: with the reason `finished` if the function returns first.
    """

    __slots__ = ("_fired", "_lock", "_reason", "_watchers")

    def __init__(self) -> None:
        self._fired = threading.Event()
        self._lock = threading.Lock()
        self._reason: str | None = None
        self._watchers: list[Callable[[], None]] = []

    @property
    def cancelled(self) -> bool:
        return self._reason is not None

    @property
    def reason(self) -> str | None:
        return self._reason

    def raise_if_cancelled(self) -> None:
        if self._reason is not None:
            raise Cancelled(f"The call was cancelled ({self._reason}).")

    def wait(self, timeout: float | None = None) -> bool:
        """Block this thread until it fires or `timeout` seconds pass, and say if it fired."""
        return self._fired.wait(timeout)

    async def wait_async(self) -> None:
        """Wait until it fires, without blocking the event loop."""
        loop, fired = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and its waiter with it
                loop.call_soon_threadsafe(fired.set)

        self._watch(wake)
        try:
            await fired.wait()
        finally:
            with self._lock, contextlib.suppress(ValueError):
                self._watchers.remove(wake)

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` once when it fires, in a thread of its own, where it may block."""
        thread = threading.Thread(
            target=_run_callback, args=(callback,), name="counterfoil-cancellation", daemon=True
        )
        self._watch(thread.start)

    def cancel(self, reason: str) -> bool:
        """Fire the signal. Only the first call counts, and only it returns True."""
        with self._lock:
            if self._reason is not None:
                return False
            self._reason = reason
            watchers, self._watchers = self._watchers, []
        self._fired.set()
        for watcher in watchers:
            watcher()
        return True

    def _watch(self, watcher: Callable[[], None]) -> None:
        with self._lock:
            if self._reason is None:
                self._watchers.append(watcher)
                return
        watcher()


def _run_callback(callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception as error:
        logger.warning("A cancellation callback raised %s.", type(error).__name__)


@dataclass(frozen=True, kw_only=True, slots=True)
class ToolContext:
    """Given to the parameter of a tool function that is annotated with this type."""

    operation_id: str
    key: str
    """The same for every attempt of one operation. Give it to the destination."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    principal: str = "local"
    """The user that the call is made for."""
    session_id: str | None = None
    tool_call_id: str | None = None
    """With `session_id`, set only for a host tool in a session."""
    on_progress: ReportProgress | None = field(default=None, repr=False)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is. Safe to call from any thread."""
        if self.on_progress is not None:
            self.on_progress(done, total, message)
