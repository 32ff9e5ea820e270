"""Decides which parts of telemetry are on, and joins them to an engine."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from counterfoil.engine import Engine, Observer, Settings
from counterfoil.ledger.interface import Ledger

if TYPE_CHECKING:
    from counterfoil.telemetry.tracing import Tracing


async def start_engine(
    ledger: Ledger, settings: Settings, observers: Sequence[Observer | None] = ()
) -> Engine:
    """Start an engine that is traced if this process has a tracer provider."""
    tracing = _tracing()
    present = [observer for observer in (*observers, tracing) if observer is not None]
    return await Engine.start(ledger, settings=settings, observers=present, tracer=tracing)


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
