"""What the parts of one engine share."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from counterfoil.engine.journal import Journal, Observer
from counterfoil.engine.server import Server
from counterfoil.engine.tracing import Tracer
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import SourceError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_DAY_S = 86400.0
# An answer matters for as long as its twin reads the ledger, which is milliseconds.
_ANSWERS_REMEMBERED = 2048


def as_source_error(error: Exception) -> SourceError:
    """A bug in a source must end the call like any failure, not leave its caller waiting."""
    if isinstance(error, SourceError):
        return error
    log.error("A source failed unexpectedly", exc_info=error)
    return SourceError(f"an unexpected {type(error).__name__}; the log has the details")


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Times are in seconds; `math.inf` is forever."""

    retention: float = 90 * _DAY_S
    """How long a settled operation, and so its key, is kept."""
    payload_retention: float = 7 * _DAY_S
    max_in_flight: int = 10_000
    upkeep: bool = True
    """Look up and prune in the background. A short-lived command turns this off."""


class Core:
    def __init__(
        self,
        ledger: Ledger,
        settings: Settings,
        observer: Observer | None,
        clock: Callable[[], float],
        tracer: Tracer | None = None,
    ) -> None:
        self.ledger = ledger
        self.tracer = tracer
        self.settings = settings
        self.now = clock
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(ledger, observer)
        self.servers: dict[Server, None] = {}
        self.missed: set[str] = set()
        """Fingerprints whose answer did not arrive, where the ledger may not say so yet."""
        self.answers_given = 0
        self.latest_answers: OrderedDict[str, tuple[int, str]] = OrderedDict()
        """By fingerprint: the count of answers at that moment, and the operation's id."""
        self.closing = False
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def server_of(self, operation: Operation) -> Server | None:
        """The attached server that the operation was made on, or its equal after a restart."""
        for server in reversed(self.servers):
            if server.scope(operation.principal) == operation.scope and (
                server.name == operation.server
            ):
                return server
        return None

    def note_answered(self, operation: Operation) -> None:
        self.answers_given += 1
        self.latest_answers[operation.fingerprint] = self.answers_given, operation.id
        self.latest_answers.move_to_end(operation.fingerprint)
        if len(self.latest_answers) > _ANSWERS_REMEMBERED:
            self.latest_answers.popitem(last=False)

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """Run work that ends with the engine at the latest."""
        task = self.loop.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._reap)
        return task

    async def cancel_tasks(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _reap(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()) is not None:
            log.error("Background work failed", exc_info=error)
