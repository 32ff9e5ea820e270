"""Starts a new operation for a call that the ledger lets run, once it has any approval it needs."""

import getpass
from collections.abc import Callable
from contextlib import suppress

from counterfoil.engine.asking import Asking
from counterfoil.engine.denials import deny_call
from counterfoil.engine.execution import Execution, Executions
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.actions import is_own
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import has_same_arguments, is_approved
from counterfoil.presentation import answers
from counterfoil.sources.interface import Caller, SourceError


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
        self._barred = None if waiter.rights.self_approval else _person_behind(waiter.call.caller)
        """Who may not approve this call."""

    async def after(self, earlier: Operation | None, *, overtaken: bool) -> bool:
        waiter = self._waiter
        # A person may take minutes over a question, and the policy may be reloaded meanwhile.
        if waiter.is_denied:
            deny_call(waiter)
            return True
        if self._barred and waiter.approved_by == waiter.call.caller.principal:
            waiter.approved_by = None
        if waiter.treatment.policy.approve and waiter.approved_by is None:
            approver = None if earlier is None else await self._approver_of(earlier)
            if earlier is None or approver is None:
                return await self._seek_approval(earlier)
            if not await self._supersede(earlier):
                return False
            waiter.approved_by = approver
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

    async def _approver_of(self, earlier: Operation) -> str | None:
        """Who has approved this call by way of `earlier`, if their approval counts."""
        now = self._core.clock.now_for(earlier.awaiting_since)
        if not (self._is_for_this_call(earlier) and is_approved(earlier, now)):
            return None
        history = await self._core.ledger.history(earlier.id)
        people = [entry.by for entry in history.evidence if entry.by] if history else []
        # It may have been given before the policy barred it, or with an earlier release.
        if self._barred and (not people or is_own(people[-1], earlier, self._barred)):
            return None
        return people[-1] if people else "a person"

    async def _seek_approval(self, earlier: Operation | None) -> bool:
        waiter, call = self._waiter, self._waiter.call
        # Whoever answers in the caller's own client, or by its hook, is the caller.
        choice = None if self._barred else await self._person.approves()
        if choice == "once":
            waiter.approved_by = call.caller.principal
            return False
        if earlier is not None:
            if (
                choice is None
                and earlier.awaiting == "approval"
                and earlier.not_approved_by == self._barred
                and self._is_for_this_call(earlier)
            ):
                self._waiter.answer(answers.describe(earlier, repeat=True), Record(earlier))
                return True
            if not await self._supersede(earlier):
                return False
        record = waiter.new_record(earlier)
        cause = None if choice is None else SourceError("a person declined it")
        kind = Fact.APPROVAL_ASKED if cause is None else Fact.UNSENT
        detail = str(cause) if cause else None
        record.add(Evidence(kind, self._core.now(), detail=detail, not_approved_by=self._barred))
        with suppress(TakenError):
            await self._core.journal.saved(record)
            waiter.answer(answers.describe(record.operation, None, cause), record)
            return True
        waiter.counted = False
        return False


def _person_behind(caller: Caller) -> str:
    """The local user approves under their login name."""
    if caller.is_local_user:
        with suppress(KeyError, OSError):  # a container's user may have no name
            return getpass.getuser()
    return caller.principal
