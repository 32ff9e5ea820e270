"""Takes each call in, and passes it to a new execution, to one that it joins, or to `repeats`."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from counterfoil.engine.calls import Call
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.denials import deny_call
from counterfoil.engine.execution import Cause, Execution, Executions
from counterfoil.engine.limits import CallLimits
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


class Admission:
    def __init__(self, core: Core, tracer: Tracer | None) -> None:
        self.executions = Executions(core, Lookups(core, tracer), tracer, self._judge_as_repeat)
        self.recovery = Recovery(self.executions)
        self.waiting: set[Waiter] = set()
        self._core = core
        self._limits = CallLimits(core, self.waiting)
        self._new_waiter = Waiter if tracer is None else tracer.waiter

    def submit(self, server: Server, call: Call, deliver: Callable[[Answer], None]) -> Waiter:
        core = self._core
        waiter = self._new_waiter(core, server, call, deliver, self.waiting)
        if core.closing:
            why = "counterfoil is shutting down. Call again once it is back"
            waiter.answer(answers.unjudged(why))
        elif (over_limit := self._limits.refusal(waiter)) is not None:
            self.waiting.discard(waiter)
            waiter.answer(answers.unsent(over_limit))
        elif waiter.is_denied:
            deny_call(waiter)
        elif server.source.snapshot(call.caller) is None:
            self._first(self._connect(waiter), waiter)
        else:
            self._admit(waiter)
        waiter.submitted = True
        return waiter

    def _first(self, work: Coroutine[Any, Any, None], waiter: Waiter) -> None:
        """The call waits for this work, which then admits it."""
        task = self._core.background.start(work)
        waiter.on_stop = lambda _, reason: self._stop_unadmitted(waiter, reason, task)

    async def _connect(self, waiter: Waiter) -> None:
        """The tool's own description bears on its policy, so the first call waits for it."""
        try:
            await waiter.server.source.connect(waiter.call.caller)
        except Exception as error:
            waiter.unreachable = as_source_error(error)
        self._admit(waiter)

    async def _register(self, waiter: Waiter) -> None:
        """The first write to a destination waits until the ledger knows that destination."""
        call, failure = waiter.call, None
        try:
            policy = waiter.treatment.policy
            await self._core.destinations.register(waiter.server, call.tool, call.caller, policy)
        except LedgerError as error:
            failure = error
        self._admit(waiter, registered=True, failure=failure)

    def _stop_unadmitted(
        self, waiter: Waiter, reason: StopReason, work: asyncio.Task[None]
    ) -> None:
        work.cancel()
        with suppress(ValueError):
            waiter.plan()
            if waiter.effect != "read":
                waiter.identify()
            record = waiter.new_record()
            waiter.leave(record, reason)
            record.add(Evidence(Fact.UNSENT, self._core.now(), detail="the server was starting"))

    def _admit(self, waiter: Waiter, *, registered: bool = False, failure: Cause = None) -> None:
        call, destinations = waiter.call, self._core.destinations
        if waiter.submitted and waiter.is_denied:  # by a reload, while its server was starting
            deny_call(waiter)
            return
        try:
            waiter.plan()
            if waiter.effect != "read":
                policy = waiter.treatment.policy
                comparison = destinations.ready(waiter.server, call.tool, call.caller, policy)
                if comparison is None and not registered:
                    self._first(self._register(waiter), waiter)
                    return
                waiter.identify(comparison)
            elif (over_limit := self._limits.refusal_of_read(waiter)) is not None:
                waiter.answer(answers.unsent(over_limit))
                return
        except ValueError as error:
            waiter.answer(answers.refused(f"The call cannot be used: {error}", error))
        except Exception as error:
            waiter.answer(answers.unjudged(as_source_error(error)))
        else:
            self._pass_on(waiter, failure)

    def _pass_on(self, waiter: Waiter, failure: Cause) -> None:
        identity = waiter.identity
        claim = identity.fingerprint if waiter.matches_earlier else identity.key_digest
        running = self.executions.by_claim.get(claim) if claim else None
        if failure is not None or self._needs_ledger(waiter):
            self._judge_as_repeat(waiter, failure)
        elif running is None:
            Execution(self.executions, waiter, waiter.new_record(), waiter.call.extra).begin()
        elif _is_same_call(running.first, waiter) and may_join(running):
            running.join(waiter)
        else:
            self._judge_as_repeat(waiter, None)

    def _needs_ledger(self, waiter: Waiter) -> bool:
        """For any other call, the unique indexes say in its first commit whether it is a repeat."""
        return waiter.effect != "read" and bool(
            waiter.identity.fingerprint in self._core.missed
            or waiter.identity.has_two_keys
            or waiter.other_identities
            or waiter.digests_may_change
            or (waiter.submitted and waiter.answered_meanwhile())  # while it waited to be admitted
            or waiter.treatment.policy.approve
            or "requestState" in waiter.call.extra
            or may_be_similar(waiter)
        )

    def _judge_as_repeat(self, waiter: Waiter, cause: Cause) -> None:
        failure = cause if isinstance(cause, LedgerError) else None
        Repeat(self.executions, self.recovery, waiter, failure)


def _is_same_call(first: Waiter, second: Waiter) -> bool:
    same_content = second.matches_earlier or first.identity.content == second.identity.content
    return same_content and first.destination == second.destination
