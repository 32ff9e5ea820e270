"""What the parts of one engine share."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.engine.clock import Clock
from counterfoil.engine.destinations import Destinations
from counterfoil.engine.journal import Journal, Observer
from counterfoil.engine.server import Server
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.access import UNRESTRICTED, Access, Rights
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Caller, Reply, SourceError

log = logging.getLogger(__name__)

_DAY_S = 86400.0
# An answer matters while its twin waits for its server or reads the ledger. After this many others,
# the twin runs.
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
    calls_per_principal: int | None = None
    """In flight. None gives a principal among others a share of `max_in_flight`."""
    calls_per_minute: int | None = None
    upkeep: bool = True
    """Look up and prune in the background. A short-lived command turns this off."""


class Core:
    def __init__(
        self,
        ledger: Ledger,
        settings: Settings,
        observers: Sequence[Observer],
        clock: Clock,
    ) -> None:
        self.ledger = ledger
        self.settings = settings
        self.clock = clock
        self.now = clock.now
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(ledger, observers)
        self.servers: dict[Server, None] = {}
        self.destinations = Destinations(ledger, clock, self.servers)
        self.missed: set[str] = set()
        """Fingerprints whose answer did not arrive, where the ledger may not say so yet."""
        self.in_doubt: dict[tuple[str, str], object] = {}
        """By scope and tool: a write there may be in doubt. The value is new with each doubt."""
        self.answers_given = 0
        self.latest_answers: OrderedDict[tuple[str | None, ...], tuple[int, str]] = OrderedDict()
        """By scope, destination and fingerprint: the count of answers then, and the operation."""
        self.access: Access | None = None
        self.closing = False
        self.background = Background()
        """Work that ends with the engine at the latest."""

    def rights(self, caller: Caller, server: str) -> Rights:
        if self.access is None:
            return UNRESTRICTED
        return self.access.rights(caller.principal, caller.groups, server)

    def server_of(self, operation: Operation) -> Server | None:
        """An attached server that leads to where the operation went."""
        for server in reversed(self.servers):
            if self.destinations.sameness(server, operation) == "same":
                return server
        return None

    def note_doubt(self, operation: Operation) -> None:
        if operation.effect != "read":
            self.in_doubt[operation.scope, operation.tool] = object()

    def note_answered(self, call: tuple[str | None, ...], operation_id: str) -> None:
        """By the call's own digests, which its twin has. The operation may have former ones."""
        self.answers_given += 1
        self.latest_answers[call] = self.answers_given, operation_id
        self.latest_answers.move_to_end(call)
        if len(self.latest_answers) > _ANSWERS_REMEMBERED:
            self.latest_answers.popitem(last=False)

    async def stored_reply(self, operation: Operation) -> Reply | None:
        history = await self.ledger.history(operation.id) if operation.reply is not None else None
        body = history.payloads.get(operation.reply_sequence) if history is not None else None
        if history is None or body is None or operation.reply is None:
            return None
        unflagged = history.evidence[operation.reply_sequence - 1].unflagged
        return Reply(
            "result" if unflagged else operation.reply, rawjson.as_utf8(body), operation.task_id
        )
