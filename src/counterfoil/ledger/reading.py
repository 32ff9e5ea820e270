"""Reads that go through many operations, a page at a time, so that memory stays small."""

import sys
from collections.abc import AsyncIterator

from msgspec.structs import replace

from counterfoil.ledger.interface import History, Ledger, Query
from counterfoil.operations.evidence import Fact
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation

_PAGE = 500
_PAGE_WITH_PAYLOADS = 64
# An operation starts within milliseconds of the evidence that it takes another's place.
_SUCCESSOR_WITHIN_S = 60.0


async def each_operation(ledger: Ledger, query: Query, limit: int = 0) -> AsyncIterator[Operation]:
    """Newest first. A limit of 0 is none."""
    left = limit or sys.maxsize
    while left and (page := await ledger.select(replace(query, limit=min(left, _PAGE)))):
        for operation in page:
            yield operation
        left -= len(page)
        query = replace(query, before_id=page[-1].id)


async def each_history(
    ledger: Ledger, query: Query, *, payloads: bool = True
) -> AsyncIterator[History]:
    """Newest first."""
    query = replace(query, limit=_PAGE_WITH_PAYLOADS if payloads else _PAGE)
    while page := await ledger.select_histories(query, payloads=payloads):
        for history in page:
            yield history
        query = replace(query, before_id=page[-1].operation.id)


async def successor_of(ledger: Ledger, history: History) -> str | None:
    """The id of the operation that started when this one's call was made again."""
    operation = history.operation
    times = [entry.at for entry in history.evidence if entry.kind is Fact.SUPERSEDED]
    if not times:
        return None
    after = first_id_at(operation.created_at - _SUCCESSOR_WITHIN_S)
    before = first_id_at(times[-1] + _SUCCESSOR_WITHIN_S)
    query = Query(follows=operation.id, after_id=after, before_id=before, limit=1)
    return next((found.id for found in await ledger.select(query)), None)
