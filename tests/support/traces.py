"""The spans that a gateway has exported to a `Receiver`."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def exporting_to(receiver):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}


def spans_of(receiver):
    batches = [ExportTraceServiceRequest.FromString(body) for _, body in receiver.posts.items]
    resources = [resource for batch in batches for resource in batch.resource_spans]
    return [span for each in resources for scope in each.scope_spans for span in scope.spans]


def attributes_of(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


async def exported(receiver, name):
    await receiver.posts.find(lambda post: name.encode() in post[1])
