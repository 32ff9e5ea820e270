"""Takes each call in, and passes it to a new execution, to one that it joins, or to `repeats`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from counterfoil.engine.calls import Call
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.execution import Execution, Executions
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.recovery import Recovery
from counterfoil.engine.repeats import Repeat
from counterfoil.engine.server import Server
from counterfoil.engine.similar import may_be_similar
from counterfoil.engine.tracing import Tracer
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.conditions import StopReason, may_join
from counterfoil.operations.evidence import Evidence, Fact
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer


def origin_note(scope: str) -> str:
    """The name of the note that says where a scope's server was configured."""
    return f"origin:{scope}"


class Admission:
    def __init__(self, core: Core, tracer: Tracer | None) -> None:
        self.executions = Executions(core, Lookups(core, tracer), tracer, self._judge_as_repeat)
        self.recovery = Recovery(self.executions)
        self.waiting: set[Waiter] = set()
        self._core = core
        self._new_waiter = Waiter if tracer is None else tracer.waiter
        self._origins_noted: set[str] = set()

    def submit(self, server: Server, call: Call, deliver: Callable[[Answer], None]) -> Waiter:
        core = self._core
        waiter = self._new_waiter(core, server, call, deliver, self.waiting)
        if core.closing:
            why = "counterfoil is shutting down. Call again once it is back"
            waiter.answer(answers.unjudged(why))
        elif len(self.waiting) > (limit := core.settings.max_in_flight):
            self.waiting.discard(waiter)
            why = f"The limit of {limit} calls in flight is reached. Call again later"
            waiter.answer(answers.unjudged(why))
        elif server.source.snapshot(call.caller) is None:
            connecting = core.background.start(self._connect_and_admit(waiter))
            waiter.on_stop = lambda _, reason: self._stop_unadmitted(waiter, reason, connecting)
        else:
            self._admit(waiter)
        waiter.submitted = True
        return waiter

    async def _connect_and_admit(self, waiter: Waiter) -> None:
        """The tool's own description bears on its policy, so the first call waits for it."""
        try:
            await waiter.server.source.connect(waiter.call.caller)
        except Exception as error:
            waiter.unreachable = as_source_error(error)
        self._admit(waiter)

    def _stop_unadmitted(
        self, waiter: Waiter, reason: StopReason, connecting: asyncio.Task[None]
    ) -> None:
        connecting.cancel()
        with suppress(ValueError):
            waiter.plan()
            record = waiter.new_record()
            waiter.leave(record, reason)
            record.add(Evidence(Fact.UNSENT, self._core.now(), detail="the server was starting"))

    def _admit(self, waiter: Waiter) -> None:
        try:
            waiter.plan()
        except ValueError as error:
            waiter.answer(answers.refused(f"The call cannot be used: {error}", error))
            return
        identity, extra = waiter.identity, waiter.call.extra
        if waiter.effect != "read":
            if waiter.scope not in self._origins_noted:
                self._note_origin(waiter)
            missed = identity.fingerprint in self._core.missed
            needs_ledger = missed or identity.has_two_keys or waiter.treatment.policy.approve
            if needs_ledger or "requestState" in extra or may_be_similar(waiter):
                self._judge_as_repeat(waiter)
                return
            claim = identity.fingerprint if waiter.matches_earlier else identity.key_digest
            execution = self.executions.by_claim.get(claim) if claim else None
            if execution is not None:
                same = (
                    waiter.matches_earlier or execution.first.identity.content == identity.content
                )
                if same and may_join(execution):
                    execution.join(waiter)
                else:
                    self._judge_as_repeat(waiter)
                return
        Execution(self.executions, waiter, waiter.new_record(), extra).begin()

    def _judge_as_repeat(self, waiter: Waiter) -> None:
        Repeat(self.executions, self.recovery, waiter)

    def _note_origin(self, waiter: Waiter) -> None:
        async def note(name: str, origin: str) -> None:
            try:
                await self._core.ledger.set_note(name, origin)
            except LedgerError:
                self._origins_noted.discard(waiter.scope)

        if waiter.server.origin is not None:
            self._origins_noted.add(waiter.scope)
            self._core.background.start(note(origin_note(waiter.scope), waiter.server.origin))
