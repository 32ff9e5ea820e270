"""What a person decides about an operation, or asks to have looked up."""

from contextlib import suppress

from counterfoil.engine.asking import standing_release
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.recovery import Recovery
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.actions import Decision, evidence_of, refusal
from counterfoil.operations.destinations import destination_id
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Caller


class OperationError(CounterfoilError):
    """There is no such operation, or its state does not allow what was asked."""


class Decisions:
    """A part of `Engine`."""

    def __init__(self, core: Core, lookups: Lookups, recovery: Recovery) -> None:
        self.ledger = core.ledger
        self._core = core
        self._lookups = lookups
        self._recovery = recovery

    async def look_up(self, operation_id: str) -> Operation:
        """Ask the destination now. A lookup that fails is recorded, not raised."""
        await self._recovery.recover((await self._get(operation_id)).id)
        operation = await self._get(operation_id)
        await self._core.destinations.refresh()
        server, caller = self._core.server_of(operation), Caller(principal=operation.principal)
        if server is None:
            raise OperationError(await self._why_no_server(operation))
        if not (operation.has_lookup or self._lookups.is_possible(operation, server, caller)):
            raise OperationError(
                f"'{operation.tool}' had no key and lookup for operation {operation_id}."
                " Check the destination yourself, then resolve the operation."
            )
        try:
            # A lookup has seconds to answer. Its server has a limit of its own to start in.
            if not server.source.is_ready(caller):
                await server.source.connect(caller)
        except Exception as error:
            cause = storable(str(as_source_error(error)))
            failure = Evidence(Fact.LOOKUP_FAILED, self._core.now(), detail=cause)
            await self._core.journal.amend(operation_id, lambda _: [failure])
        else:
            await self._lookups.look_up(operation_id, server, caller)
        await self._recovery.catch_up(operation_id)
        latest = await self._get(operation_id)
        if latest.lookups == operation.lookups and latest.outcome is Outcome.PENDING:
            raise OperationError(
                f"Operation {operation_id} is still running, and its lookup would fence it."
                " Wait for it, or stop it first."
            )
        return latest

    async def decide(self, operation_id: str, decision: Decision) -> Operation:
        """Record a person's decision. If it loses a race, it is judged again on what won."""
        await self._recovery.recover((await self._get(operation_id)).id)
        while (history := await self.ledger.history(operation_id)) is not None:
            operation, now = history.operation, self._core.now()
            if why_not := refusal(decision, operation, history.evidence, now):
                raise OperationError(why_not)
            record = Record(operation, decision=True)
            record.add(evidence_of(decision, operation, now))
            with suppress(TakenError):
                await self._core.journal.saved(record)
                break
        operation = await self._get(operation_id)
        if (
            decision.action.endswith("_destination")
            and operation.refused_for
            and operation.sameness
        ):
            ids = destination_id(operation), operation.refused_for
            await self._core.destinations.decide(*ids, operation.sameness)
        if decision.always:
            await self.ledger.set_note(standing_release(operation), storable(decision.by))
        if decision.action == "stop":
            await self._recovery.catch_up(operation_id)
            return await self._get(operation_id)
        return operation

    async def resolve(self, operation_id: str, outcome: Outcome, *, by: str, why: str) -> Operation:
        """Record a person's finding, or correct one. It never overrules a reply."""
        finding = Decision(action="resolve", by=by, outcome=Outcome(outcome), why=why)
        return await self.decide(operation_id, finding)

    async def release(self, operation_id: str, *, by: str, always: bool = False) -> Operation:
        """Let the next identical call run, or approve one that waits for approval."""
        return await self.decide(operation_id, Decision(action="release", by=by, always=always))

    async def halt(self, operation_id: str, *, by: str) -> Operation:
        """Stop a pending operation for everyone, in whichever process it runs."""
        return await self.decide(operation_id, Decision(action="stop", by=by))

    async def hold_again(self, operation_id: str) -> Operation:
        """Undo a release that was given for always, for this operation's tool."""
        operation = await self._get(operation_id)
        await self.ledger.set_note(standing_release(operation), None)
        return operation

    async def _why_no_server(self, operation: Operation) -> str:
        core = self._core
        why = (
            f"Operation {operation.id} was made on a server '{operation.server}' that is not"
            " configured here in the same way. Use the config that it was made with."
        )
        for server in reversed(core.servers):
            if server.name == operation.server and not core.destinations.sameness(
                server, operation
            ):
                record = Record(operation)
                question = core.destinations.ask_about(server, record)
                await core.journal.saved(record)
                return f"{why} {question}"
        return why

    async def _get(self, operation_id: str) -> Operation:
        await self._flush()
        operation = await self.ledger.get(operation_id) if operation_id.isprintable() else None
        if operation is None:
            raise OperationError(
                f"There is no operation {operation_id!r} in {self.ledger.location}."
            )
        return operation

    async def _flush(self) -> None:
        with suppress(LedgerError):
            await self._core.journal.flush()
