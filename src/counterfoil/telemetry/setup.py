"""Decides which parts of telemetry are on, and joins them to an engine."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from counterfoil.engine import Engine, Observer, Settings
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.evidence import Evidence
from counterfoil.operations.operation import Operation

if TYPE_CHECKING:
    from counterfoil.telemetry.tracing import Tracing


async def start_engine(
    ledger: Ledger, settings: Settings, observers: Sequence[Observer | None] = ()
) -> Engine:
    """Start an engine that is traced if this process has a tracer provider."""
    tracing = _tracing()
    present = [observer for observer in (*observers, tracing) if observer is not None]
    observer = _Observers(present) if len(present) > 1 else next(iter(present), None)
    return await Engine.start(ledger, settings=settings, observer=observer, tracer=tracing)


def _tracing() -> "Tracing | None":
    # Nobody can have set a provider without importing this module.
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    from counterfoil.telemetry.tracing import Tracing

    return Tracing(provider)


class _Observers:
    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers

    def recorded(self, operation: Operation, evidence: Sequence[Evidence], first: int) -> None:
        for observer in self._observers:
            observer.recorded(operation, evidence, first)
