"""What becomes of a flight when its callers stop waiting: by Stop, a timeout, a halt or shutdown.

The caller is released at once. The work is cancelled only when nobody in any process waits for it,
and a cancelled attempt is still listened to, since its reply would be evidence.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from counterfoil.engine.calls import StopReason
from counterfoil.engine.reconciling import look_up, reconcile
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.evidence import Fact, Outcome
from counterfoil.sources.interface import SourceError

if TYPE_CHECKING:
    from counterfoil.engine.flight import Flight

# A closed HTTP stream may be a network drop whose call is about to come again.
REISSUE_GRACE_S = 2.0
# How long work that nobody waits for may run, and a cancelled call is listened to.
LISTEN_S = 3600.0
# Most servers never answer a cancelled call, so only the latest are listened to.
MAX_LISTENING = 1000
# Stop asks the ledger whether another process waits too, and must not hang if it is down.
_STOP_CHECK_S = 0.5


class Stopping:
    def __init__(self, flight: "Flight") -> None:
        self._flight = flight
        self._core = flight.core
        self._detaches = flight.first.treatment.policy.on_stop == "detach"
        self._timer: asyncio.TimerHandle | None = None
        self.deciding: asyncio.Task[None] | None = None
        """Set while Stop finds out whether to cancel."""

    def joined(self, waiter: Waiter) -> None:
        if self not in self._flight.flights.listening:
            self._clear_timer()
        self.start_timeout(waiter)

    def leave(self, waiter: Waiter, reason: StopReason) -> None:
        self._flight.waiters.remove(waiter)
        if waiter.counted:
            waiter.leave(self._flight.record, reason)
            self._after_leaving(reason)

    def start_timeout(self, waiter: Waiter) -> None:
        timeout_s = waiter.treatment.policy.timeout
        if timeout_s is not None and waiter.timer is None:
            waiter.timer = self._core.loop.call_later(timeout_s, self._time_out, waiter, timeout_s)

    def react_to_others(self) -> None:
        """Act on what was just read from the ledger: a halt, or another process's waiter."""
        flight, operation = self._flight, self._flight.record.operation
        if operation.halted:
            flight.cause = cause = SourceError("an operator stopped the call")
            for waiter in flight.waiters:
                waiter.leave(flight.record, "stop")
            if flight.sent:
                self._cancel("stop")
            elif operation.awaiting == "task":
                flight.lost(cause)
            else:
                self._after_leaving("stop")
        elif operation.waiting:
            self._clear_timer()
        elif operation.stopped and self._timer is None:
            self._after_leaving("stop")

    def shut_down(self) -> None:
        """The engine is closing: record what is unfinished, and tell whoever waits."""
        flight, cause = self._flight, SourceError("counterfoil shut down before the call ended")
        attempt = flight.attempt
        if flight.reply is not None and flight.reply.kind == "result":
            flight.hand_over(None)
        elif attempt is not None and not flight.sent:
            flight.withdraw(cause)
        elif attempt is not None and flight.record.operation.in_flight and not self._detaches:
            flight.note(Fact.CANCEL_SENT, "shutdown")
            attempt.cancel("shutdown")
        operation = flight.record.operation
        if flight.active and operation.outcome is Outcome.PENDING:
            flight.note(Fact.LOST if operation.exposed else Fact.UNSENT, cause)
        flight.cause = flight.cause or cause
        flight.conclude()
        self.stop_listening()

    def stop_listening(self) -> None:
        flight = self._flight
        flight.flights.listening.pop(self, None)
        self._clear_timer()
        attempt, flight.attempt, flight.sent = flight.attempt, None, False
        if attempt is not None:
            attempt.abandon()

    def _time_out(self, waiter: Waiter, timeout_s: float) -> None:
        """Like Stop, but this caller is still there to be told."""
        flight = self._flight
        if waiter not in flight.waiters or flight.reply is not None:
            return
        waiter.leave(flight.record, "timeout")
        flight.cause = TimeoutError(f"no reply came within the timeout of {timeout_s:g} s")
        if flight.record.operation.waiting or self._detaches:
            flight.waiters.remove(waiter)
            flight.describe_to(waiter, None)
        self._after_leaving("timeout")

    def _after_leaving(self, reason: StopReason) -> None:
        flight, operation = self._flight, self._flight.record.operation
        if operation.waiting or flight.reply is not None or self.deciding is not None:
            return
        if not flight.sent:
            # A prepared attempt is withdrawn before sending, and a lost one is being reconciled.
            if flight.attempt is None and operation.outcome is Outcome.PENDING:
                flight.end_unsent(flight.cause or SourceError("it was stopped before it was sent"))
        elif operation.effect == "read":
            self._cancel(reason)
        elif self._detaches:
            self._set_timer(LISTEN_S, lambda: self._cancel("timeout"))
            self._core.spawn(self._look_up_detached())
        elif reason == "dropped":
            self._set_timer(REISSUE_GRACE_S, lambda: self._after_leaving("disconnect"))
        elif flight.first.server.shared:
            self.deciding = self._core.spawn(self._cancel_unless_joined_elsewhere(reason))
        else:
            self._cancel(reason)

    async def _look_up_detached(self) -> None:
        with suppress(LedgerError):
            await look_up(self._flight)

    async def _cancel_unless_joined_elsewhere(self, reason: StopReason) -> None:
        """A read of the ledger tells, so the usual Stop does not wait for a commit."""
        flight, record = self._flight, self._flight.record
        saved = record.saved
        with suppress(LedgerError, TimeoutError):
            async with asyncio.timeout(_STOP_CHECK_S):
                stored = await self._core.ledger.get(record.operation.id)
                if stored is not None and stored.sequence != saved:
                    await self._core.journal.refresh(record)
        self.deciding = None
        if not record.operation.waiting:
            self._cancel(reason)
        elif flight.reply is None:
            waiters, flight.waiters = flight.waiters, []
            for waiter in waiters:
                flight.describe_to(waiter, None)

    def _cancel(self, reason: str) -> None:
        flight, attempt = self._flight, self._flight.attempt
        if attempt is None or not flight.sent or not flight.record.operation.in_flight:
            return
        flight.note(Fact.CANCEL_SENT, reason)
        self._listen_on()
        attempt.cancel(reason)
        asked = flight.record.operation, flight.first.server, flight.request.caller
        if flight.waiters or flight.flights.lookups.is_possible(*asked):
            self._core.spawn(reconcile(flight))
        else:
            self._core.journal.save(flight.record)
            flight.retire()

    def _listen_on(self) -> None:
        listening = self._flight.flights.listening
        listening[self] = None
        self._set_timer(LISTEN_S, self.stop_listening)
        if len(listening) > MAX_LISTENING:
            next(iter(listening)).stop_listening()

    def _set_timer(self, delay_s: float, then: Callable[[], None]) -> None:
        self._clear_timer()
        self._timer = self._core.loop.call_later(delay_s, then)

    def _clear_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
