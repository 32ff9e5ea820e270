"""Asks for a task that the ledger names. Its server may since have given the id to another."""

from counterfoil.ledger.interface import Ledger, Query
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Caller, Reply, Source, SourceError, StartedTask

_PAGE = 1000


async def poll_recorded_task(
    ledger: Ledger, source: Source, operation: Operation, caller: Caller
) -> Reply | float:
    history = await ledger.history(operation.id)
    starts = [entry for entry in history.evidence if entry.task_id] if history else []
    created = starts[-1].task_created if starts else None
    task = StartedTask(operation.task_id or "", operation.id, created)
    polled = await source.poll_task(task, caller)
    if isinstance(polled, Reply) and await _was_given_again(ledger, operation):
        raise SourceError(f"server '{source.name}' has given the task's id to a later call")
    return polled


async def _was_given_again(ledger: Ledger, operation: Operation) -> bool:
    """The source knows only of the ids that it was given since it connected."""
    before_id = None
    while later := await ledger.select(
        Query(server=operation.server, after_id=operation.id, before_id=before_id, limit=_PAGE)
    ):
        if any(each.task_id == operation.task_id for each in later):
            return True
        before_id = later[-1].id
    return False
