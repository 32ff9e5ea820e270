"""Gets evidence into the ledger, many operations to a commit.

One commit is under way at a time, and whatever arrives meanwhile forms the next: group commit with
no timer. A fact is never lost to a race or a failed commit. It stays on its `Record`, is folded
again onto what others stored, and is retried. A decision goes through `amend`, which decides anew.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from counterfoil.ledger.interface import Change, Ledger, LedgerError, UnreadableError
from counterfoil.ledger.rows import change_for
from counterfoil.operations.evidence import Evidence
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply

log = logging.getLogger(__name__)

# How long evidence that nobody waits for may look for a commit to share.
_LINGER_S = 0.01
_RETRY_S = 0.5
# Keeps one commit, and so the wait of the call behind it, short.
_MAX_BATCH = 512


class TakenError(Exception):
    """Another writer got there first, so a creation or decision was not stored."""


Saved = Callable[[Exception | None], None]


class Observer(Protocol):
    def recorded(self, operation: Operation, evidence: Sequence[Evidence], first: int) -> None:
        """Hear of evidence once it is stored. `first` is the sequence of its first entry."""


class Record:
    """An operation as this process knows it: what is stored, plus evidence yet to be."""

    __slots__ = ("callbacks", "decision", "operation", "payloads", "saved", "stale", "unsaved")

    def __init__(self, operation: Operation, *, decision: bool = False) -> None:
        self.operation = operation
        self.saved = operation.sequence
        self.unsaved: list[Evidence] = []
        self.payloads: list[tuple[int, bytes]] = []
        self.callbacks: list[Saved] = []
        self.stale = False
        self.decision = decision
        """The unsaved evidence holds only for the state that it was decided on."""

    def add(self, evidence: Evidence, payload: bytes | None = None) -> None:
        apply(self.operation, evidence)
        if payload is not None:
            self.payloads.append((len(self.unsaved), payload))
        self.unsaved.append(evidence)

    def drop_unsaved(self) -> None:
        self.unsaved.clear()
        self.payloads.clear()

    def mark_saved(self, count: int) -> None:
        self.saved += count
        del self.unsaved[:count]
        if not self.unsaved:
            self.payloads.clear()
        elif self.payloads:
            self.payloads = [(at - count, body) for at, body in self.payloads if at >= count]


class Journal:
    def __init__(self, ledger: Ledger, observers: Sequence[Observer]) -> None:
        self._ledger = ledger
        self._observers = observers
        self._loop = asyncio.get_running_loop()
        self._queue: dict[Record, None] = {}
        self._flushes: list[Saved] = []
        self._due: deque[Saved] = deque()
        """Those whose commit succeeded. They wait until the next has begun, and work beside it."""
        self._urgent = False
        self._failing = False
        self._idle: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._pump = self._loop.create_task(self._run(), name="counterfoil-journal")

    def save(self, record: Record, then: Saved | None = None) -> None:
        """Commit the record now. `then` hears None, `TakenError` or `LedgerError`."""
        if then is not None:
            record.callbacks.append(then)
        self._queue[record] = None
        self._wake()

    def save_soon(self, record: Record, delay_s: float = _LINGER_S) -> None:
        """Commit the record with the next commit, ahead of whatever is asked for after this."""
        self._queue[record] = None
        if self._timer is None:
            self._timer = self._loop.call_later(delay_s, self._timer_fired)

    async def saved(self, record: Record) -> None:
        await self._wait(lambda then: self.save(record, then))

    async def refresh(self, record: Record) -> None:
        """Save the record, and bring in what others have stored."""
        record.stale = True
        await self.saved(record)

    async def refresh_if_changed(self, record: Record) -> None:
        """A read tells whether others stored anything, so this seldom waits for a commit."""
        saved = record.saved
        stored = await self._ledger.get(record.operation.id)
        if stored is not None and stored.sequence != saved:
            await self.refresh(record)

    async def flush(self) -> None:
        """Wait until all evidence so far is stored, so that a read of the ledger shows it."""

        def ask(then: Saved) -> None:
            self._flushes.append(then)
            self._wake()

        if self._queue or self._idle is None:
            await self._wait(ask)

    async def amend(
        self, operation_id: str, decide: Callable[[Operation], Sequence[Evidence]]
    ) -> Record | None:
        """Store what `decide` makes of the operation's latest state. None if it makes nothing."""
        await self.flush()
        while (operation := await self._ledger.get(operation_id)) is not None:
            record = Record(operation, decision=True)
            for evidence in decide(operation):
                record.add(evidence)
            if not record.unsaved:
                break
            try:
                await self.saved(record)
            except TakenError:
                continue
            return record
        return None

    async def close(self) -> None:
        try:
            await self.flush()
        except LedgerError as error:
            log.error("Evidence of %d operations was not stored: %s", len(self._queue), error)
        finally:
            if self._timer is not None:
                self._timer.cancel()
            self._pump.cancel()
            await asyncio.wait([self._pump])

    async def _wait(self, ask: Callable[[Saved], None]) -> None:
        if self._pump.done():
            raise LedgerError(f"The ledger {self._ledger.location} is closed.")
        ended: asyncio.Future[Exception | None] = self._loop.create_future()
        ask(lambda error: None if ended.done() else ended.set_result(error))
        if (error := await ended) is not None:
            raise error

    def _timer_fired(self) -> None:
        self._timer = None
        if self._queue:
            self._wake()

    def _wake(self) -> None:
        self._urgent = True
        if self._idle is not None:
            idle, self._idle = self._idle, None
            if not idle.done():
                idle.set_result(None)

    async def _run(self) -> None:
        while True:
            if not self._urgent:
                self._idle = self._loop.create_future()
                await self._idle
            self._urgent = False
            flushes, self._flushes = self._flushes, []
            records, self._queue = list(self._queue), {}
            error = await self._store(records)
            if flushes:
                self._tell(flushes, error)

    async def _store(self, records: list[Record]) -> Exception | None:
        """Go on until each record is stored or dropped, or the ledger fails."""
        try:
            while records:
                for record in records[:_MAX_BATCH]:
                    try:
                        if record.stale:
                            await self._rebase(record)
                    except UnreadableError as error:  # The others of the batch go on.
                        records.remove(record)
                        self._fail(record, error)
                records = await self._commit(records)
        except Exception as error:
            failure = error if isinstance(error, LedgerError) else self._unexpected(error)
            if not self._failing:
                log.error("%s", failure)
            self._failing = True
            for record in records:
                self._fail(record, failure)
            return failure
        self._failing = False
        return None

    async def _commit(self, records: list[Record]) -> list[Record]:
        """Commit the first of them. Return those that lost a race, and the rest."""
        batch: dict[str, tuple[Record, int]] = {}
        changes: list[Change] = []
        rest: list[Record] = []
        for position, record in enumerate(records):
            if record.operation.id in batch or len(batch) == _MAX_BATCH:
                rest = records[position:]
                break
            if record.unsaved:
                batch[record.operation.id] = record, len(record.callbacks)
                changes.append(change_for(record.operation, record.unsaved, record.payloads))
            elif record.callbacks:
                self._report(record, len(record.callbacks), None)
        applied = await self._ledger.commit(changes) if changes else []
        losers = []
        for (record, callbacks), change, won in zip(batch.values(), changes, applied, strict=True):
            if won:
                count = change.sequence - change.expected_sequence
                for observer in self._observers:
                    self._observe(observer, record, count)
                record.mark_saved(count)
                record.decision = False
                if callbacks:
                    self._due += record.callbacks[:callbacks]
                    del record.callbacks[:callbacks]
            elif record.decision:
                record.drop_unsaved()
                record.stale = True  # A later fact must not store the state that lost.
                self._report(record, len(record.callbacks), TakenError())
            else:
                record.stale = True
                losers.append(record)
        if self._due and (self._urgent or losers or rest):
            self._loop.call_soon(self._tell_due)
        else:
            self._tell_due()
        return losers + rest

    async def _rebase(self, record: Record) -> None:
        record.stale = False
        found = await self._ledger.since(record.operation.id, record.saved)
        if found is None:
            # Pruned, or its creation was refused. Only a read is created without a decision.
            if record.saved or record.operation.effect != "read":
                record.drop_unsaved()
                record.stale = True  # Its id may yet be created, with another state.
            return
        # A commit that raised may have landed all the same.
        operation, added = found
        landed = 0
        for stored, ours in zip(added, record.unsaved, strict=False):
            if stored != ours:
                break
            landed += 1
        record.mark_saved(landed)
        record.operation = operation
        record.saved = operation.sequence
        for evidence in record.unsaved:
            apply(record.operation, evidence)

    def _fail(self, record: Record, error: Exception) -> None:
        record.stale = True
        if record.decision and record.saved:
            record.drop_unsaved()
        record.decision = False
        self._report(record, len(record.callbacks), error)
        if isinstance(error, UnreadableError):  # Waiting does not mend a record.
            return
        # Reads go on while the ledger is down. Keeping them all would know no bound.
        if record.unsaved and record.operation.effect != "read":
            self.save_soon(record, _RETRY_S)

    def _report(self, record: Record, count: int, error: Exception | None) -> None:
        callbacks = record.callbacks[:count]
        del record.callbacks[:count]
        self._tell(callbacks, error)

    def _tell(self, callbacks: list[Saved], error: Exception | None) -> None:
        self._tell_due()  # Everyone hears in the order of the commits.
        for callback in callbacks:
            _call(callback, error)

    def _tell_due(self) -> None:
        while self._due:
            _call(self._due.popleft(), None)

    def _observe(self, observer: Observer, record: Record, count: int) -> None:
        try:
            observer.recorded(record.operation, record.unsaved[:count], record.saved + 1)
        except Exception:
            log.exception("An observer of the ledger failed")

    def _unexpected(self, error: Exception) -> LedgerError:
        log.error("Unexpected failure of the ledger", exc_info=error)
        return LedgerError(f"The ledger {self._ledger.location} failed: {type(error).__name__}.")


def _call(callback: Saved, error: Exception | None) -> None:
    try:
        callback(error)
    except Exception:
        log.exception("A step after a commit failed")
