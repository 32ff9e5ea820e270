"""Outcomes and latency over a window of time, by tool."""

import math
from collections import Counter, defaultdict
from typing import Any

from msgspec.structs import replace

from counterfoil.ledger.interface import Ledger, Query
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import reply_seconds

WINDOWS_S = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
# With more than this in the window, the chart covers the newest of them, and says so.
MAX_CHARTED = 50_000
_READ_AT_ONCE = 5000
_COLUMNS = 48
_MAX_TOOLS = 100


async def activity(ledger: Ledger, window_s: float, now: float) -> dict[str, Any]:
    operations: list[Operation] = []
    query = Query(after_id=first_id_at(now - window_s), limit=_READ_AT_ONCE)
    while len(operations) <= MAX_CHARTED and (page := await ledger.select(query)):
        operations += page
        query = replace(query, before_id=page[-1].id)
    whole = len(operations) <= MAX_CHARTED
    del operations[MAX_CHARTED:]
    since = now - window_s if whole else operations[-1].created_at
    by_tool = defaultdict(list)
    for operation in operations:
        by_tool[operation.server, operation.tool].append(operation)
    busiest = sorted(by_tool.values(), key=len, reverse=True)[:_MAX_TOOLS]
    return {
        "since": since,
        "until": now,
        "whole": whole,
        "count": len(operations),
        "columns": _columns(operations, since, now),
        "tools": [_summary(calls) for calls in busiest],
        "tools_left_out": len(by_tool) - len(busiest),
    }


def _columns(operations: list[Operation], since: float, until: float) -> list[Counter[str]]:
    columns: list[Counter[str]] = [Counter() for _ in range(_COLUMNS)]
    width_s = max(until - since, 1e-3) / _COLUMNS
    for operation in operations:
        position = int((operation.created_at - since) / width_s)
        columns[min(max(position, 0), _COLUMNS - 1)][operation.outcome] += 1
    return columns


def _summary(calls: list[Operation]) -> dict[str, Any]:
    times = sorted(seconds for call in calls if (seconds := reply_seconds(call)) is not None)
    return {
        "server": calls[0].server,
        "tool": calls[0].tool,
        "count": len(calls),
        "outcomes": Counter(call.outcome.value for call in calls),
        "median_seconds": _percentile(times, 0.5),
        "p95_seconds": _percentile(times, 0.95),
    }


def _percentile(ordered: list[float], share: float) -> float | None:
    return ordered[math.ceil(len(ordered) * share) - 1] if ordered else None
