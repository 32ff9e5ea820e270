"""W3C trace context: read from a call, kept with an operation, and written into a request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from counterfoil import rawjson
from counterfoil.operations.operation import Operation
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import ToolRequest

_W3C = TraceContextTextMapPropagator()


class Ids(NamedTuple):
    trace_id: int
    span_id: int


chosen_ids: ContextVar[Ids | None] = ContextVar("chosen_ids", default=None)


@contextmanager
def choosing(ids: Ids) -> Iterator[None]:
    """A command's provider gives these ids to the span started here. Others ignore them."""
    token = chosen_ids.set(ids)
    try:
        yield
    finally:
        chosen_ids.reset(token)


def caller_context(extra: Mapping[str, Raw]) -> Context | None:
    """The span that a call's params name. None means the current one."""
    members = {**extra, **_meta_of(extra)}
    values = {name: rawjson.loads(members[name]) for name in _W3C.fields if name in members}
    context = _W3C.extract({name: text for name, text in values.items() if isinstance(text, str)})
    return context if span_in(context).is_valid else None


def stored_context(operation: Operation) -> Context:
    """The span of the call that made the operation. If that was not traced, its trace alone."""
    if operation.traceparent is not None:
        return _W3C.extract({"traceparent": operation.traceparent})
    return remote_context(attempt_ids(operation, 0), TraceFlags(TraceFlags.SAMPLED))


def remote_context(ids: Ids, flags: TraceFlags) -> Context:
    return within(NonRecordingSpan(SpanContext(*ids, is_remote=True, trace_flags=flags)))


def attempt_ids(operation: Operation, number: int) -> Ids:
    """Any process can work these out."""
    digest = sha256(f"{operation.id}/{number}".encode()).digest()
    return Ids(int(operation.trace_id, 16), int.from_bytes(digest[:8]))


def within(span: Span) -> Context:
    return trace.set_span_in_context(span, Context())


def span_in(context: Context | None) -> SpanContext:
    return trace.get_current_span(context).get_span_context()


def headers_of(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers, within(span))
    return headers


def as_child_of(span: Span, request: ToolRequest) -> ToolRequest:
    """The request with this span as its parent, and the rest of its `_meta` as it was."""
    headers, extra = headers_of(span), dict(request.extra)
    if not headers:
        return request
    extra["_meta"] = Raw(rawjson.dumps({**_meta_of(extra), **headers}))
    if "traceparent" in extra:  # A session's host reads it here.
        extra["traceparent"] = Raw(rawjson.dumps(headers["traceparent"]))
    return replace(request, extra=extra)


def _meta_of(extra: Mapping[str, Raw]) -> dict[str, Raw]:
    with suppress(KeyError, ValueError):
        return rawjson.members(extra["_meta"])
    return {}
