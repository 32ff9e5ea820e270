"""Lets a span have a chosen id, so that one which died with its process can still be reported."""

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from counterfoil.telemetry.contexts import chosen_ids


class SpanIds(RandomIdGenerator):
    takes_chosen_ids = True
    """Tells it from other generators without importing the SDK, which may not be installed."""

    def generate_trace_id(self) -> int:
        chosen = chosen_ids.get()
        return super().generate_trace_id() if chosen is None else chosen.trace_id

    def generate_span_id(self) -> int:
        chosen = chosen_ids.get()
        return super().generate_span_id() if chosen is None else chosen.span_id
