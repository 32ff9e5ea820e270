"""Watches the ledger for what no call in this process would notice, such as a dead owner."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from counterfoil.engine.execution import Executions
from counterfoil.engine.similar import note_doubts
from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.ledger.pruning import note_pruning
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.recovery import is_adrift, lapse_approval, may_be_orphaned
from counterfoil.sources.interface import Caller

log = logging.getLogger(__name__)

# How soon a Stop from another process is acted on, and a dead owner noticed.
_WATCH_S, _IDLE_WATCHES = 0.25, 8
_REVIEW_S = 60.0
_FIRST_TIDY_S, _TIDY_S = 5.0, 3600.0
# Small steps, so that calls never wait long behind the tidying.
_TIDY_BATCH = 500


class Recovery:
    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._core = executions.core
        self._review_wanted = asyncio.Event()

    def start(self) -> None:
        self._core.background.start(self._watch())
        if self._core.settings.upkeep:
            self._core.background.start(self._keep_reviewing())
            self._core.background.start(self._keep_tidying())

    def review_soon(self) -> None:
        self._review_wanted.set()

    async def sweep(self) -> None:
        """Go through the pending operations once."""
        ledger = self._core.ledger
        alive: dict[str, bool] = {}
        work: list[tuple[Callable[[str], Awaitable[object]], str]] = []
        for operation_id, owner, sequence in await ledger.pending():
            execution = self._executions.by_id.get(operation_id)
            if execution is not None:
                if sequence > execution.record.saved:
                    work.append((self.catch_up, operation_id))
                continue
            if owner not in alive:
                alive[owner] = await ledger.is_alive(owner)
            if may_be_orphaned(owner_is_alive=alive[owner], owner_is_us=owner == ledger.owner):
                work.append((self.recover, operation_id))
        outcomes = await asyncio.gather(*(step(id) for step, id in work), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        await note_doubts(self._core)

    async def catch_up(self, operation_id: str) -> None:
        """Let an execution of ours see what others recorded."""
        if (execution := self._executions.by_id.get(operation_id)) is not None:
            await self._core.journal.refresh(execution.record)
            execution.react_to_others()

    async def recover(self, operation_id: str) -> bool:
        """End a pending operation that nobody holds. False if somebody does."""
        core = self._core
        seen = await core.ledger.get(operation_id)
        if seen is None or seen.owner is None or seen.outcome is not Outcome.PENDING:
            return False
        if await core.ledger.is_alive(seen.owner):
            if seen.owner != core.ledger.owner or not self._is_adrift(seen):
                return False
            evidence = Evidence(Fact.LOST, core.now(), detail="nothing is working on it any more")
        else:
            evidence = Evidence(Fact.OWNER_DIED, core.now(), owner=seen.owner)

        def decide(operation: Operation) -> list[Evidence]:
            if operation.outcome is not Outcome.PENDING or operation.owner != seen.owner:
                return []
            return [evidence] if evidence.owner or self._is_adrift(operation) else []

        record = await core.journal.amend(operation_id, decide)
        if record is not None:
            self._pursue(record.operation)
        return record is not None

    def _is_adrift(self, operation: Operation) -> bool:
        return operation.id not in self._executions.by_id and is_adrift(operation, self._core.now())

    def _pursue(self, operation: Operation) -> None:
        if (server := self._core.server_of(operation)) is not None:
            self._executions.lookups.pursue(
                operation, server, Caller(principal=operation.principal)
            )

    async def _watch(self) -> None:
        while True:
            for _ in range(_IDLE_WATCHES):
                await asyncio.sleep(_WATCH_S)
                if self._executions.by_id:
                    break
            await _tolerating_failure(self.sweep)
            await _tolerating_failure(self._core.destinations.refresh)

    async def _keep_reviewing(self) -> None:
        while True:
            timer = self._core.loop.call_later(_REVIEW_S, self.review_soon)
            try:
                await self._review_wanted.wait()
            finally:
                timer.cancel()
            self._review_wanted.clear()
            await _tolerating_failure(self._review)

    async def _review(self) -> None:
        """Take up the lookups of other processes and earlier runs, and let old approvals lapse."""
        core = self._core
        await core.clock.share(core.ledger)
        query = Query(needs_attention=True, limit=500)
        while page := await core.ledger.select(query):
            for operation in page:
                if operation.awaiting == "approval":
                    await core.journal.amend(
                        operation.id,
                        lambda each: lapse_approval(each, core.clock.now_for(each.awaiting_since)),
                    )
                elif operation.id not in self._executions.by_id:
                    self._pursue(operation)
            query = replace(query, before_id=page[-1].id)

    async def _keep_tidying(self) -> None:
        await asyncio.sleep(_FIRST_TIDY_S)
        while True:
            await _tolerating_failure(self._tidy)
            await asyncio.sleep(min(_TIDY_S, max(self._core.settings.retention, _FIRST_TIDY_S)))

    async def _tidy(self) -> None:
        ledger, settings = self._core.ledger, self._core.settings
        now = self._core.clock.earliest_now()
        await note_pruning(ledger, now - settings.retention)
        for step, age_s in (
            (ledger.prune, settings.retention),
            (ledger.expire_payloads, settings.payload_retention),
        ):
            while age_s != math.inf and await step(now - age_s, _TIDY_BATCH):
                await asyncio.sleep(0.01)


async def _tolerating_failure(step: Callable[[], Awaitable[None]]) -> None:
    try:
        await step()
    except LedgerError as error:
        log.debug("Upkeep will try again: %s", error)
