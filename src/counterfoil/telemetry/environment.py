"""Gives a command the tracer provider that the standard `OTEL_*` variables ask for."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from counterfoil.version import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

log = logging.getLogger(__name__)

# A collector that is down must not keep a gateway from ending: its client would kill it.
_LAST_EXPORT_S = 3.0
_PROTOCOL = "http/protobuf"


@contextmanager
def tracing_from_environment() -> Iterator[None]:
    """The variables may be meant for another program, so what we cannot do is only a warning."""
    provider = None
    if names := _exporter_names():
        try:
            provider = _install(names)
        except ImportError:
            log.warning("Tracing is off. OTEL_* asks for it: install counterfoil[otel].")
        except ValueError as error:
            log.warning("Tracing is off: %s", error)
    try:
        yield
    finally:
        if provider is not None:
            ending = threading.Thread(target=provider.shutdown, daemon=True)
            ending.start()
            ending.join(_LAST_EXPORT_S)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _exporter_names() -> list[str]:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return []
    listed = _setting("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "")
    return [name for name in map(str.strip, listed.split(",")) if name not in ("", "none")]


def _install(names: list[str]) -> "TracerProvider":
    from opentelemetry import trace
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from counterfoil.telemetry.span_ids import SpanIds

    exporters = [_exporter(name) for name in names]
    ours = Resource.create({"service.name": "counterfoil", "service.version": __version__})
    resource = ours.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=SpanIds(), shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider


def _exporter(name: str) -> "SpanExporter":
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)  # Stdout belongs to the protocol.
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER may name otlp, console or none, not {name!r}.")
    if _otlp_setting("PROTOCOL") not in ("", _PROTOCOL):
        raise ValueError(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {_PROTOCOL}, usually on port 4318.")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()
