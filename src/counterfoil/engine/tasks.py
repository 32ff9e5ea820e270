"""What a caller does with the task that its call was answered with."""

import asyncio
from contextlib import suppress

from counterfoil.engine.execution import Executions
from counterfoil.engine.lookups import LOOKUP_TIMEOUT_S
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Caller, SourceError


class TaskHolders:
    """Records what a door sees a caller do with a task. A failing ledger does not hinder that."""

    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._core = executions.core

    async def cancelling(self, operation_id: str) -> None:
        """This is Stop, so an error that follows says nothing about the effect."""

        def decide(operation: Operation) -> list[Evidence]:
            if operation.outcome is not Outcome.PENDING or operation.awaiting != "task":
                return []
            stop = [] if operation.waiting else [Fact.STOPPED]
            now = self._core.now()
            return [Evidence(kind, now, detail="stop") for kind in (*stop, Fact.CANCEL_SENT)]

        with suppress(LedgerError):
            await self._core.journal.amend(operation_id, decide)

    async def collected(
        self, operation_id: str, caller: Caller, *, is_error: bool
    ) -> Operation | None:
        """The caller is about to get the task's end, which our own poll may not have seen yet.

        An error in place of a result, as from a server that forgot the task, hands nothing over.
        """

        def decide(operation: Operation) -> list[Evidence]:
            missed = is_error and operation.reply == "result"
            if operation.handed_over or operation.reply == "task" or missed:
                return []
            told = Evidence(Fact.TOLD, self._core.now(), outcome=operation.outcome, with_reply=True)
            return [told]

        with suppress(LedgerError):
            await self._catch_up(operation_id, caller)
            await self._core.journal.amend(operation_id, decide)
            return await self._core.ledger.get(operation_id)
        return None

    async def _catch_up(self, operation_id: str, caller: Caller) -> None:
        core, execution = self._core, self._executions.by_id.get(operation_id)
        if execution is not None and execution.awaits_task:
            with suppress(SourceError, TimeoutError, ValueError):  # its own poll reports these
                await asyncio.wait_for(execution.poll_task(), LOOKUP_TIMEOUT_S)
            return
        await core.journal.flush()
        operation = await core.ledger.get(operation_id)
        if operation and operation.reply == "task" and (server := core.server_of(operation)):
            await self._executions.lookups.look_up(operation_id, server, caller)
