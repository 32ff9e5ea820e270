"""Our own methods, by which a host sees and settles operations."""

from collections.abc import Iterator

import msgspec

from counterfoil.ledger.interface import Query
from counterfoil.operations.access import UNNAMED_HOST
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_history, view_operation
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.operations import (
    EvidenceEntry,
    ListOperationsParams,
    OperationList,
    OperationParams,
    OperationReport,
    OperationSummary,
    ReleaseParams,
    ResolveParams,
)
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.entries import decode_entries
from counterfoil.sessions.methods.history import stored_entries
from counterfoil.sessions.records import CallRenewed

MAX_PAGE = 10_000


@serves("counterfoil.operations.list")
async def list_operations(connection: ClientLine, params: ListOperationsParams) -> OperationList:
    limit = 100 if params.limit is None else params.limit
    if not 0 < limit <= MAX_PAGE:
        raise RequestError(f"limit must be from 1 to {MAX_PAGE}.", INVALID_PARAMS)
    outcome = Outcome(params.outcome) if params.outcome else None
    query = Query(outcome=outcome, before_id=params.before_id, limit=limit)
    if params.session_id is None:
        found = await connection.engine.select(query)
    else:
        found = await _of_session(connection, params.session_id, query)
    return OperationList([_summary(operation) for operation in found])


async def _of_session(connection: ClientLine, session_id: str, query: Query) -> list[Operation]:
    named = set(_operations_in(await stored_entries(connection, session_id)))
    found: list[Operation] = []
    for operation_id in sorted(named, reverse=True):
        if query.before_id is not None and operation_id >= query.before_id:
            continue
        history = await connection.engine.history(operation_id)
        if history is not None and query.outcome in (None, history.operation.outcome):
            found.append(history.operation)
            if len(found) == query.limit:
                break
    return found


def _operations_in(entries: list[bytes]) -> Iterator[str]:
    for entry in decode_entries(entries):
        match entry.data:
            case events.AssistantMessage(tool_requests=[*requests]):
                yield from (each.counterfoil.operation_id for each in requests if each.counterfoil)
            case events.ToolComplete(counterfoil=events.Receipt(operation_id=str(operation_id))):
                yield operation_id
            case CallRenewed(operation_id=operation_id):
                yield operation_id


@serves("counterfoil.operations.show")
async def show(connection: ClientLine, params: OperationParams) -> OperationReport:
    history = await connection.engine.history(params.operation_id)
    if history is None:
        raise RequestError(f"There is no operation {params.operation_id[:80]!r}.", INVALID_PARAMS)
    entries = [msgspec.to_builtins(entry) for entry in view_history(history).evidence]
    return OperationReport(_summary(history.operation), [EvidenceEntry(**e) for e in entries])


@serves("counterfoil.operations.lookUp")
async def look_up(connection: ClientLine, params: OperationParams) -> OperationReport:
    await connection.engine.look_up(params.operation_id)
    return await show(connection, params)


@serves("counterfoil.operations.resolve")
async def resolve(connection: ClientLine, params: ResolveParams) -> OperationReport:
    outcome, by = Outcome(params.outcome), params.by or UNNAMED_HOST
    await connection.engine.resolve(params.operation_id, outcome, by=by, why=params.why)
    return await show(connection, params)


@serves("counterfoil.operations.release")
async def release(connection: ClientLine, params: ReleaseParams) -> OperationReport:
    by, always = params.by or UNNAMED_HOST, bool(params.always)
    await connection.engine.release(params.operation_id, by=by, always=always)
    return await show(connection, params)


def _summary(operation: Operation) -> OperationSummary:
    return OperationSummary(**msgspec.to_builtins(view_operation(operation)))
