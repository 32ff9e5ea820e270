"""Finds a page of operations in bounded time, however large the ledger is.

No index has tools or text, so a request looks at one stretch of the ledger and says where it ended.
The page goes on from there. A short read also never holds up a gateway's checkpoints.
"""

import re
import time
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from counterfoil.ledger.interface import Ledger, Query
from counterfoil.operations.evidence import Outcome, storable
from counterfoil.operations.identity import key_digests
from counterfoil.operations.operation import Operation
from counterfoil.operations.times import id_at
from counterfoil.presentation.views import Reason, reason_of

PAGE = 50
STRETCH = 25_000
# Reasons are not stored, so these operations are read to learn them.
MAX_ATTENTION = 5000

_ID_START = re.compile(r"[0-9a-f]{8}(-[0-9a-f-]*)?")
_TRACE_ID = re.compile(r"[0-9a-f]{32}")


class Filters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    attention: Reason | Literal["any"] | None = None
    outcome: Outcome | None = None
    server: str | None = None
    tool: str | None = None
    principal: str | None = None
    since: str | None = None
    until: str | None = None
    text: str | None = None
    before: str | None = None


class Page(NamedTuple):
    operations: list[Operation]
    before: str | None
    """Where to go on, or None at the end of the ledger."""


async def find(ledger: Ledger, filters: Filters) -> Page:
    now = time.time()
    ends = _clean(filters.before), filters.until and id_at(filters.until, now)
    indexed = Query(
        outcome=filters.outcome,
        needs_attention=filters.attention is not None,
        before_id=min(filter(None, ends), default=None),
        after_id=id_at(filters.since, now) if filters.since else None,
    )
    query = replace(
        indexed,
        server=_clean(filters.server),
        tool=_clean(filters.tool),
        principal=_clean(filters.principal),
        text=_clean(filters.text),
        limit=PAGE + 1,
    )
    if named := await _named_by_id(ledger, query):
        return _page(named, filters, None)
    stretch = STRETCH
    if filters.attention not in (None, "any"):
        stretch, query = MAX_ATTENTION, replace(query, limit=MAX_ATTENTION)
    # Most views fill their page from the newest few, and then the stretch need not be measured.
    for length in (PAGE * 10, stretch):
        edge = await ledger.select(replace(indexed, skip=length - 1, limit=2))
        last, beyond = (edge[0].id, edge[1].id) if len(edge) == 2 else (None, query.after_id)
        found = await _select(ledger, replace(query, after_id=beyond))
        page = _page(found, filters, last)
        if len(page.operations) == PAGE or last is None:
            break
    return page


async def _select(ledger: Ledger, query: Query) -> list[Operation]:
    """The text may be a caller's key. Only its digest is stored, which differs by scope."""
    if query.text is not None:
        samples = await ledger.keyed_samples(replace(query, text=None))
        digests = {digest for sample in samples for digest in key_digests(sample, query.text)}
        query = replace(query, key_digests=tuple(digests))
    return await ledger.select(query)


async def _named_by_id(ledger: Ledger, query: Query) -> list[Operation]:
    prefix = (query.text or "").lower()
    if _TRACE_ID.fullmatch(prefix):  # An operation that came with none has its id as its trace's.
        prefix = str(UUID(prefix))
    if not _ID_START.fullmatch(prefix):
        return []
    return await ledger.select(replace(query, text=None, id_prefix=prefix))


def _page(found: list[Operation], filters: Filters, last_seen: str | None) -> Page:
    if filters.attention not in (None, "any"):
        found = [operation for operation in found if reason_of(operation) == filters.attention]
    return Page(found[:PAGE], found[PAGE - 1].id if len(found) > PAGE else last_seen)


def _clean(text: str | None) -> str | None:
    """PostgreSQL's text cannot hold a NUL, and no stored name has one."""
    return storable((text or "").strip().replace("\0", "\ufffd")) or None
