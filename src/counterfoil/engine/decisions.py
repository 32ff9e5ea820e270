"""What a person decides about an operation, or asks to have looked up."""

from collections.abc import Callable
from contextlib import suppress

from counterfoil.engine.asking import standing_release
from counterfoil.engine.core import Core
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.recovery import Recovery
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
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
        server, caller = self._core.server_of(operation), Caller(principal=operation.principal)
        if server is None:
            raise OperationError(
                f"Operation {operation_id} was made on a server '{operation.server}' that is not"
                " configured here in the same way. Use the config that it was made with."
            )
        if not (operation.has_lookup or self._lookups.is_possible(operation, server, caller)):
            raise OperationError(
                f"'{operation.tool}' had no key and lookup for operation {operation_id}."
                " Check the destination yourself, then resolve the operation."
            )
        await self._lookups.look_up(operation_id, server, caller)
        await self._recovery.catch_up(operation_id)
        latest = await self._get(operation_id)
        if latest.lookups == operation.lookups and latest.outcome is Outcome.PENDING:
            raise OperationError(
                f"Operation {operation_id} is still running, and its lookup would fence it."
                " Wait for it, or stop it first."
            )
        return latest

    async def resolve(self, operation_id: str, outcome: Outcome, *, by: str, why: str) -> Operation:
        """Record a person's finding. It settles an open question; it never overrules a reply."""
        outcome = Outcome(outcome)
        if outcome not in (Outcome.EXECUTED, Outcome.NOT_EXECUTED):
            raise OperationError("An operation is resolved as executed or as not_executed.")
        if not why.strip():
            raise OperationError("Say why: the reason is kept as the evidence for this outcome.")
        await self._recovery.recover((await self._get(operation_id)).id)

        def decide(operation: Operation) -> Evidence:
            if operation.outcome is Outcome.PENDING:
                raise OperationError(
                    f"Operation {operation_id} is still running. Wait for it, or stop it first."
                )
            open_question = operation.outcome in (Outcome.UNCONFIRMED, Outcome.FAILED)
            if not (open_question or operation.needs_attention):
                raise OperationError(
                    f"Operation {operation_id} is already settled as {operation.outcome}."
                )
            return Evidence(Fact.RESOLVED, self._core.now(), outcome=outcome, detail=storable(why))

        return await self._decide(operation_id, by, decide)

    async def release(self, operation_id: str, *, by: str, always: bool = False) -> Operation:
        """Let the next identical call run, or approve one that waits for approval."""
        await self._recovery.recover((await self._get(operation_id)).id)

        def decide(operation: Operation) -> Evidence:
            if operation.awaiting == "approval":
                if always:
                    raise OperationError("An approval is for one call. Change the policy instead.")
                return Evidence(Fact.APPROVED, self._core.now())
            if operation.outcome is Outcome.PENDING or not operation.guarding:
                raise OperationError(
                    f"Operation {operation_id} is {operation.outcome} and holds back no call."
                )
            return Evidence(Fact.RELEASED, self._core.now(), detail="always" if always else None)

        operation = await self._decide(operation_id, by, decide)
        if always:
            await self.ledger.set_note(standing_release(operation), storable(by))
        return operation

    async def deny(self, operation_id: str, *, by: str) -> Operation:
        """Turn down a call that waits for approval. If it is made again, it asks again."""

        def decide(operation: Operation) -> Evidence:
            if operation.awaiting != "approval":
                raise OperationError(f"Operation {operation_id} does not wait for approval.")
            return Evidence(Fact.UNSENT, self._core.now(), detail="a person declined it")

        return await self._decide(operation_id, by, decide)

    async def hold_again(self, operation_id: str) -> Operation:
        """Undo a release that was given for always, for this operation's tool."""
        operation = await self._get(operation_id)
        await self.ledger.set_note(standing_release(operation), None)
        return operation

    async def halt(self, operation_id: str, *, by: str) -> Operation:
        """Stop a pending operation for everyone, in whichever process it runs."""

        def decide(operation: Operation) -> Evidence:
            if operation.outcome is not Outcome.PENDING:
                raise OperationError(
                    f"Operation {operation_id} is {operation.outcome}, not running."
                )
            return Evidence(Fact.HALTED, self._core.now())

        await self._decide(operation_id, by, decide)
        await self._recovery.catch_up(operation_id)
        return await self._get(operation_id)

    async def _decide(
        self, operation_id: str, by: str, decide: Callable[[Operation], Evidence]
    ) -> Operation:
        def signed(operation: Operation) -> list[Evidence]:
            evidence = decide(operation)
            evidence.by = storable(by)
            return [evidence]

        record = await self._core.journal.amend(operation_id, signed)
        return await self._get(operation_id) if record is None else record.operation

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
