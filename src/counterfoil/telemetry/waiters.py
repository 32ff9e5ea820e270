"""The span of one caller's wait."""

from collections.abc import Callable

from msgspec.structs import replace
from opentelemetry.trace import SpanKind, Tracer

from counterfoil.engine import (
    Call,
    Core,
    Record,
    Server,
    StopReason,
    Waiter,
    reply_to_store,
    to_store,
)
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.telemetry import attributes
from counterfoil.telemetry.contexts import caller_context, headers_of, span_in, stored_context

# Backends drop or cut spans not far above this.
_MAX_PAYLOAD_CHARACTERS = 16_384


class TracedWaiter(Waiter):
    """Its span is stored with the operation that it starts, as the parent of all that follows."""

    def __init__(
        self,
        tracer: Tracer,
        with_payloads: bool,
        core: Core,
        server: Server,
        call: Call,
        deliver: Callable[[Answer], None],
        waiting: set[Waiter],
    ) -> None:
        def traced_delivery(answer: Answer) -> None:
            if self.span.is_recording():
                self._describe(answer)
                if with_payloads and answer.operation is not None:
                    self._add_payloads(answer)
                self.span.end()
            deliver(answer)

        context = caller_context(call.extra)
        request = attributes.of_request(call.request_id, call.caller.protocol_version)
        self._parent = span_in(context)
        self.span = tracer.start_span(
            f"{'tools/call' if request else 'execute_tool'} {attributes.short(call.tool)}",
            context,
            SpanKind.SERVER if request else SpanKind.INTERNAL,
            attributes.of_tool(server.name, call.tool) | request,
        )
        if (own := self.span.get_span_context()).is_valid:
            call = replace(call, trace_id=f"{own.trace_id:032x}")
        super().__init__(core, server, call, traced_delivery, waiting)

    def new_record(self, earlier: Operation | None = None) -> Record:
        record = super().new_record(earlier)
        record.operation.traceparent = headers_of(self.span).get("traceparent")
        if self._parent.is_valid:
            record.operation.caller_span_id = f"{self._parent.span_id:016x}"
        return record

    def stop(self, reason: StopReason = "stop") -> None:
        if self.is_waiting and self.span.is_recording():
            if self.operation_id is not None:
                self.span.set_attribute(attributes.OPERATION, self.operation_id)
            self.span.set_attribute("counterfoil.stop.reason", reason)
            attributes.mark_failed(self.span, "cancelled")
            self.span.end()
        super().stop(reason)

    def _describe(self, answer: Answer) -> None:
        span, operation = self.span, answer.operation
        span.set_attribute("counterfoil.verdict", answer.verdict.value)
        if operation is not None:
            span.set_attributes(attributes.of_operation(operation))
            span.set_attribute(attributes.OUTCOME, operation.outcome.value)
            if answer.replayed:
                span.add_link(span_in(stored_context(operation)))
        if answer.reply is not None and answer.verdict in (Verdict.REPLY, Verdict.REPLAYED):
            attributes.mark_reply(span, answer.reply)
        elif answer.verdict is not Verdict.SETTLED:
            attributes.mark_failed(span, answer.verdict.value)
        elif operation is not None and operation.outcome is Outcome.FAILED:
            attributes.mark_failed(span, "tool_error")

    def _add_payloads(self, answer: Answer) -> None:
        policy, arguments = self.treatment.policy, self.call.arguments or b"{}"
        payloads = {
            "gen_ai.tool.call.arguments": to_store(arguments, policy.redact),
            "gen_ai.tool.call.result": answer.reply
            and reply_to_store(answer.reply, policy, arguments),
        }
        for name, body in payloads.items():
            if body:
                text = body.decode(errors="replace")
                self.span.set_attribute(name, text[:_MAX_PAYLOAD_CHARACTERS])
