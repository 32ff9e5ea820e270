"""Prometheus metrics. A call only adds to plain counters; the library is for answering a scrape."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from counterfoil.ledger.interface import Ledger, LedgerError, Query
from counterfoil.operations.evidence import MEANINGS, Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_operation

if TYPE_CHECKING:
    from prometheus_client import Metric

# Callers choose the names, and each tool is some twenty series.
MAX_TOOLS = 500
OTHER = "_other"
_BUCKETS_S = (0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_MAX_COUNTED = 5000
# Well within Prometheus's default of 10 s for a scrape.
_LEDGER_TIMEOUT_S = 2.0

_OUTCOMES = [outcome for outcome in Outcome if outcome is not Outcome.PENDING]
_MAY_DECIDE = {Fact.APPROVAL_ASKED, *(f for f, (lane, _) in MEANINGS.items() if lane != "caller")}
_MAY_DECIDE.remove(Fact.DISPATCHED)


class _Tally:
    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(_OUTCOMES, 0)
        self.buckets = [0] * (len(_BUCKETS_S) + 1)
        self.total_s = 0.0


class Metrics:
    """An `Observer`, and a collector for `prometheus_client`."""

    def __init__(self) -> None:
        self._facts = dict.fromkeys(Fact, 0)
        self._tools = {(OTHER, OTHER): _Tally()}
        self._attention: list[Operation] | None = None
        self._pending = 0

    def recorded(self, operation: Operation, evidence: Sequence[Evidence], first: int) -> None:
        decided = False
        for entry in evidence:
            self._facts[entry.kind] += 1
            # The operation may be ahead of this evidence. Its time names the entry that moved it.
            decided = decided or (entry.at == operation.outcome_at and entry.kind in _MAY_DECIDE)
        if decided and operation.outcome is not Outcome.PENDING:
            tally = self._tools.get((operation.server, operation.tool)) or self._admit(operation)
            tally.outcomes[operation.outcome] += 1
            if operation.answered:
                seconds = max(operation.outcome_at - operation.created_at, 0.0)
                tally.buckets[bisect_left(_BUCKETS_S, seconds)] += 1
                tally.total_s += seconds

    def _admit(self, operation: Operation) -> _Tally:
        """A made-up name is refused or fails, so it never takes the place of a real one."""
        may_exist = operation.outcome in (Outcome.EXECUTED, Outcome.UNCONFIRMED)
        if not may_exist or len(self._tools) > MAX_TOOLS:
            return self._tools[OTHER, OTHER]
        return self._tools.setdefault((operation.server, operation.tool), _Tally())

    async def scrape(self, ledger: Ledger) -> tuple[str, bytes]:
        """The content type and the body. A ledger that fails costs only its own gauges."""
        from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

        try:
            async with asyncio.timeout(_LEDGER_TIMEOUT_S):
                self._pending = len(await ledger.pending())
                query = Query(needs_attention=True, limit=_MAX_COUNTED)
                self._attention = await ledger.select(query)
        except (LedgerError, TimeoutError):
            self._attention = None
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return "text/plain; version=0.0.4; charset=utf-8", generate_latest(registry)

    def collect(self) -> "list[Metric]":
        return [*self._of_process(), *self._of_ledger()]

    def _of_process(self) -> "Iterator[Metric]":
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        facts = CounterMetricFamily("counterfoil_evidence", "Evidence recorded.", labels=["kind"])
        for kind, count in self._facts.items():
            facts.add_metric([kind.value], count)
        outcomes = CounterMetricFamily(
            "counterfoil_outcomes", "Outcomes reached.", labels=["server", "tool", "outcome"]
        )
        durations = HistogramMetricFamily(
            "counterfoil_reply_seconds", "From a call to its reply.", labels=["server", "tool"]
        )
        bounds = [*map(str, map(float, _BUCKETS_S)), "+Inf"]
        for labels, tally in self._tools.items():
            for outcome, count in tally.outcomes.items():
                outcomes.add_metric([*labels, outcome.value], count)
            buckets = list(zip(bounds, accumulate(tally.buckets), strict=True))
            durations.add_metric(labels, buckets, tally.total_s)
        yield from (facts, outcomes, durations)

    def _of_ledger(self) -> "Iterator[Metric]":
        from prometheus_client.core import GaugeMetricFamily as Gauge

        waiting = self._attention
        yield Gauge("counterfoil_ledger_up", "1 if the ledger answers.", int(waiting is not None))
        if waiting is None:
            return
        yield Gauge("counterfoil_pending", "Operations that are running.", self._pending)
        counts = Counter(view_operation(operation).attention for operation in waiting)
        reasons = Gauge(
            "counterfoil_attention", "Operations that need a person.", labels=["reason"]
        )
        for reason in ("unconfirmed", "approval", "contradicted"):
            reasons.add_metric([reason], counts[reason])
        yield reasons
        now = time.time()
        oldest_s = now - min((operation.outcome_at for operation in waiting), default=now)
        yield Gauge("counterfoil_attention_oldest_seconds", "The longest wait for one.", oldest_s)
