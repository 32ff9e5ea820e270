"""The span of one request to a server: an attempt, or a lookup."""

from opentelemetry.trace import Span, SpanKind, Tracer

from counterfoil.sources.interface import Channel, Listener, Reply, Source, SourceError, ToolRequest
from counterfoil.telemetry import attributes
from counterfoil.telemetry.contexts import as_child_of, within


class TracedAttempt:
    """Stands between an attempt and its listener, as both. One that is never sent has no span."""

    def __init__(
        self, tracer: Tracer, span: Span, source: Source, request: ToolRequest, listener: Listener
    ) -> None:
        self._tracer, self._span, self._listener = tracer, span, listener
        self._attempt = source.prepare(as_child_of(span, request), self)
        about = attributes.of_request(self.request_id, self.protocol_version)
        span.set_attributes(about)
        if not about:
            span.update_name(f"run {attributes.short(request.name)}")

    @property
    def request_id(self) -> str | int:
        return self._attempt.request_id

    @property
    def protocol_version(self) -> str | None:
        return self._attempt.protocol_version

    @property
    def channel(self) -> Channel | None:
        return self._listener.channel

    def send(self) -> None:
        self._span.add_event("sent")  # The time before it went into committing the intent.
        self._attempt.send()

    def cancel(self, reason: str) -> None:
        """Most servers never answer a cancelled call, so a late reply is reported as evidence."""
        name, about = "cancel", {}
        if self.protocol_version is not None:
            name = "notifications/cancelled"
            about = {"mcp.method.name": name, "mcp.protocol.version": self.protocol_version}
        span = self._tracer.start_span(name, within(self._span), SpanKind.CLIENT, about)
        self._end("cancelled")
        self._attempt.cancel(reason)
        span.end()

    def abandon(self) -> None:
        self._end("abandoned")
        self._attempt.abandon()

    def replied(self, reply: Reply) -> None:
        if self._span.is_recording() and not reply.awaited:
            attributes.mark_reply(self._span, reply)
            self._span.end()
        self._listener.replied(reply)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self._end("refused")
        self._listener.refused(cause, retry=retry, reply=reply)

    def lost(self, cause: SourceError) -> None:
        self._end("lost")
        self._listener.lost(cause)

    def ended(self) -> None:
        self._end("cancelled")
        self._listener.ended()

    def _end(self, error_type: str) -> None:
        if self._span.is_recording():
            attributes.mark_failed(self._span, error_type)
            self._span.end()
