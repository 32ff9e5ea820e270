"""A call that was answered with a task: following it, and what its caller does with the id."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.engine.core import as_source_error
from counterfoil.engine.lookups import LOOKUP_TIMEOUT_S
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.protocols.mcp.names import TASKS_EXTENSION
from counterfoil.sources.interface import Caller, Reply, SourceError

if TYPE_CHECKING:
    from counterfoil.engine.flight import Flight, Flights


def can_take(call: Call, task: Reply) -> bool:
    """Whether the caller would understand this task. Each era has its own kind."""
    if "taskId" not in rawjson.members(task.body):
        return "task" in call.extra
    extensions = rawjson.loads(call.caller.capabilities).get("extensions")
    return isinstance(extensions, dict) and TASKS_EXTENSION in extensions


async def follow_task(flight: "Flight") -> None:
    try:
        while _awaits_task(flight):
            if (wait_s := await _poll(flight)) is None:
                return
            await asyncio.sleep(wait_s)
    except Exception as error:
        if _awaits_task(flight):
            flight.lost(as_source_error(error))
            return
    flight.retire()


def _awaits_task(flight: "Flight") -> bool:
    return flight.active and flight.record.operation.awaiting == "task"


async def _poll(flight: "Flight") -> float | None:
    """The seconds until the next poll. Of two polls that see the end, the first reports it."""
    task_id = (flight.reply and flight.reply.task_id) or ""
    polled = await flight.first.server.source.poll_task(task_id, flight.request.caller)
    if not isinstance(polled, Reply):
        return polled
    if not _awaits_task(flight):
        return 0
    flight.replied(polled)
    return None


class TaskHolders:
    """Records what a door sees a caller do with a task. A failing ledger does not hinder that."""

    def __init__(self, flights: "Flights") -> None:
        self._flights = flights
        self._core = flights.core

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
        core, flight = self._core, self._flights.by_id.get(operation_id)
        if flight is not None and _awaits_task(flight):
            with suppress(SourceError, TimeoutError, ValueError):  # its own poll reports these
                await asyncio.wait_for(_poll(flight), LOOKUP_TIMEOUT_S)
            return
        await core.journal.flush()
        operation = await core.ledger.get(operation_id)
        if operation and operation.reply == "task" and (server := core.server_of(operation)):
            await self._flights.lookups.look_up(operation_id, server, caller)
