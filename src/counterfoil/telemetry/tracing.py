"""One trace for an operation, whichever processes work on it.

Calls, attempts and lookups are spans as they happen. Evidence that those do not show becomes a
span of no length, because the span that it belongs to has ended, or was in another process.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, TracerProvider

from counterfoil.engine import Server, Waiter
from counterfoil.operations.evidence import MEANINGS, Evidence, Fact
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Attempt, Listener, ToolRequest
from counterfoil.telemetry import attributes
from counterfoil.telemetry.attempts import TracedAttempt
from counterfoil.telemetry.contexts import (
    Ids,
    attempt_ids,
    choosing,
    remote_context,
    span_in,
    stored_context,
    within,
)
from counterfoil.telemetry.waiters import TracedWaiter
from counterfoil.version import __version__

_SHOWN_BY_SPANS = {Fact.REQUESTED, Fact.DISPATCHED, Fact.TOLD, Fact.STOPPED, Fact.CANCEL_SENT}
_REPLIES = {Fact.REPLIED, Fact.ERRORED}


class Tracing:
    """The engine's `Tracer`, and an `Observer` of it."""

    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("counterfoil", __version__)
        with_payloads = os.environ.get("COUNTERFOIL_TRACE_PAYLOADS", "").lower() == "true"
        self.waiter: Callable[..., Waiter] = partial(TracedWaiter, self._tracer, with_payloads)
        self._chooses_ids = hasattr(getattr(provider, "id_generator", None), "takes_chosen_ids")

    def prepare(
        self, waiter: Waiter, operation: Operation, request: ToolRequest, listener: Listener
    ) -> Attempt:
        parent = within(cast(TracedWaiter, waiter).span)
        span = self._attempt_span(operation, operation.attempts + 1, parent)
        return TracedAttempt(self._tracer, span, waiter.server.source, request, listener)

    def prepare_lookup(
        self, server: Server, operation: Operation, request: ToolRequest, listener: Listener
    ) -> Attempt:
        span = self._tool_span(operation, request.name, stored_context(operation), SpanKind.CLIENT)
        span.set_attribute("counterfoil.lookup", operation.lookups + 1)
        return TracedAttempt(self._tracer, span, server.source, request, listener)

    def recorded(self, operation: Operation, evidence: Sequence[Evidence], first: int) -> None:
        on_time = not (operation.doubted or operation.stopped or operation.task_id)
        for entry in evidence:
            if entry.kind is Fact.OWNER_DIED and self._chooses_ids and operation.traceparent:
                self._report_dead_spans(operation, _nanoseconds(entry.at))
            if not (entry.kind in _SHOWN_BY_SPANS or (on_time and entry.kind in _REPLIES)):
                self._report_evidence(operation, entry)

    def _report_evidence(self, operation: Operation, entry: Evidence) -> None:
        about = attributes.of_operation(operation) | {
            "counterfoil.lane": MEANINGS[entry.kind][0],
            attributes.OUTCOME: operation.outcome.value,
        }
        at, context = _nanoseconds(entry.at), stored_context(operation)
        name = f"evidence {entry.kind.value}"
        self._tracer.start_span(name, context, attributes=about, start_time=at).end(at)

    def _report_dead_spans(self, operation: Operation, found_at: int) -> None:
        """Open spans died with their process. Without them, their children would have no parent."""
        context, spans = stored_context(operation), []
        call, began_at = span_in(context), _nanoseconds(operation.created_at)
        if not operation.stopped and operation.reply is None:
            parent = Context()
            if operation.caller_span_id is not None:
                caller = Ids(call.trace_id, int(operation.caller_span_id, 16))
                parent = remote_context(caller, call.trace_flags)
            with choosing(Ids(call.trace_id, call.span_id)):
                spans.append(
                    self._tool_span(operation, operation.tool, parent, SpanKind.SERVER, began_at)
                )
        if operation.doubted:
            spans.append(self._attempt_span(operation, operation.attempts, context, began_at))
        for span in spans:
            span.set_attribute("mcp.method.name", "tools/call")
            attributes.mark_failed(span, Fact.OWNER_DIED.value)
            span.end(found_at)

    def _attempt_span(
        self, operation: Operation, number: int, parent: Context, began_at: int | None = None
    ) -> Span:
        with choosing(attempt_ids(operation, number)):
            span = self._tool_span(operation, operation.tool, parent, SpanKind.CLIENT, began_at)
        span.set_attribute("counterfoil.attempt", number)
        return span

    def _tool_span(
        self,
        operation: Operation,
        tool: str,
        parent: Context,
        kind: SpanKind,
        began_at: int | None = None,
    ) -> Span:
        about = attributes.of_tool(operation.server, tool) | attributes.of_operation(operation)
        name = f"tools/call {attributes.short(tool)}"
        return self._tracer.start_span(name, parent, kind, about, start_time=began_at)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
