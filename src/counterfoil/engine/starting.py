"""Starts a new operation for a call that the ledger lets run, once it has any approval it needs."""

from collections.abc import Callable
from contextlib import suppress

from counterfoil.engine.asking import Asking
from counterfoil.engine.execution import Execution, Executions
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import has_same_arguments, is_approved
from counterfoil.presentation import answers
from counterfoil.sources.interface import SourceError


class Start:
    """Its methods return False if the ledger has changed, so that the call is judged again."""

    def __init__(
        self,
        executions: Executions,
        waiter: Waiter,
        person: Asking,
        may_run: Callable[[Operation], bool],
        *,
        keyed: bool,
    ) -> None:
        self._executions, self._core = executions, executions.core
        self._waiter, self._person = waiter, person
        self._may_run, self._keyed = may_run, keyed

    async def after(self, earlier: Operation | None, *, overtaken: bool) -> bool:
        waiter, core = self._waiter, self._core
        if waiter.treatment.policy.approve and waiter.approved_by is None:
            if (
                earlier is not None
                and self._is_for_this_call(earlier)
                and is_approved(earlier, core.clock.now_for(earlier.awaiting_since))
            ):
                if not await self._supersede(earlier):
                    return False
                waiter.approved_by = await self._approver_of(earlier)
            else:
                return await self._seek_approval(earlier)
        elif earlier is not None and not await self._supersede(earlier):
            return False
        if not overtaken and waiter.answered_meanwhile() is not None:
            return False
        Execution(self._executions, waiter, waiter.new_record(earlier), waiter.call.extra).begin()
        return True

    def _is_for_this_call(self, request: Operation) -> bool:
        """An approval counts for the arguments that were shown, and for their destination."""
        waiter = self._waiter
        here = self._core.destinations.sameness(waiter.server, request) == "same"
        return here and has_same_arguments(request, waiter.identities)

    async def _supersede(self, earlier: Operation) -> bool:
        """Of the calls that may run in its place, one wins. The others then find the winner."""
        evidence = self._waiter.evidence(Fact.SUPERSEDED)
        evidence.outcome = Outcome.NOT_EXECUTED if self._keyed else None

        def decide(latest: Operation) -> list[Evidence]:
            unchanged = latest.superseded == earlier.superseded and not latest.key_passed_on
            return [evidence] if unchanged and self._may_run(latest) else []

        return await self._core.journal.amend(earlier.id, decide) is not None

    async def _approver_of(self, earlier: Operation) -> str:
        history = await self._core.ledger.history(earlier.id)
        people = [entry.by for entry in history.evidence if entry.by] if history else []
        return people[-1] if people else "a person"

    async def _seek_approval(self, earlier: Operation | None) -> bool:
        waiter, call = self._waiter, self._waiter.call
        choice = await self._person.approves()
        if choice == "once":
            waiter.approved_by = call.caller.principal
            return False
        if earlier is not None:
            if (
                choice is None
                and earlier.awaiting == "approval"
                and self._is_for_this_call(earlier)
            ):
                self._waiter.answer(answers.describe(earlier, repeat=True), Record(earlier))
                return True
            if not await self._supersede(earlier):
                return False
        record = waiter.new_record(earlier)
        cause = None if choice is None else SourceError("a person declined it")
        kind = Fact.APPROVAL_ASKED if cause is None else Fact.UNSENT
        record.add(Evidence(kind, self._core.now(), detail=str(cause) if cause else None))
        with suppress(TakenError):
            await self._core.journal.saved(record)
            waiter.answer(answers.describe(record.operation, None, cause), record)
            return True
        waiter.counted = False
        return False
