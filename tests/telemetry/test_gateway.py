"""Traces, metrics and the webhook of real gateways, as their receivers see them."""

import json
import re

import httpx
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from prometheus_client.parser import text_string_to_metric_families

from tests.support.console import held_after_commit
from tests.support.gateway import MODERN, modern_meta, operation_of, running_gateway, write_config
from tests.support.receiver import running_receiver
from tests.support.traces import attributes_of, exported, exporting_to, spans_of

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
META = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
CANARY = "canary-7f3a9c"


@pytest.fixture
def files(desk, tmp_path):
    config = write_config(
        tmp_path / "mcp.json", {"desk": desk.entry}, servers={"desk": desk.policy}
    )
    return config, tmp_path / "ledger.db"


def tree(spans, parent=CALLER):
    """Names and error types, nested by parent."""
    return {
        " ".join(filter(None, (span.name, attributes_of(span).get("error.type")))): tree(
            spans, span.span_id.hex()
        )
        for span in spans
        if span.parent_span_id.hex() == parent and span.trace_id.hex() == TRACE
    }


async def test_one_trace_goes_through_attempt_cancellation_and_lookup(desk, files, receiver):
    async with running_gateway(*files, env=exporting_to(receiver), version=MODERN) as gateway:
        request = await held_after_commit(desk, gateway, "create_ticket", "stop", meta=META)
        gateway.cancel(request)
        await exported(receiver, "evidence found")
    spans = spans_of(receiver)
    (call,) = tree(spans).values()
    assert call["tools/call create_ticket cancelled"] == {"notifications/cancelled": {}}
    assert {"tools/call find_ticket", "evidence found"} <= set(call)
    (served,) = [attributes_of(span) for span in spans if span.kind == Span.SPAN_KIND_SERVER]
    assert served.items() >= {
        ("mcp.method.name", "tools/call"),
        ("mcp.protocol.version", MODERN),
        ("jsonrpc.request.id", str(request)),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "create_ticket"),
        ("counterfoil.operation.id", desk.arrivals("stop")[0].key),
    }


async def test_the_trace_is_whole_after_the_gateway_is_killed(desk, files, receiver):
    async with running_gateway(*files, env=exporting_to(receiver)) as gateway:
        await held_after_commit(desk, gateway, "create_ticket", "killed", meta=META)
        await gateway.kill()
    async with running_gateway(*files, env=exporting_to(receiver)):
        await exported(receiver, "evidence found")
    assert tree(spans_of(receiver)) == {
        "tools/call create_ticket owner_died": {
            "tools/call create_ticket owner_died": {},
            "evidence owner_died": {},
            "tools/call find_ticket": {},
            "evidence found": {},
        }
    }


async def test_a_call_without_a_trace_starts_one_that_reaches_the_server(desk, files, receiver):
    env = exporting_to(receiver) | {"COUNTERFOIL_TRACE_PAYLOADS": "true"}
    async with running_gateway(*files, env=env) as gateway:
        await gateway.call("create_ticket", {"title": "untraced"})
    spans = {span.kind: span for span in spans_of(receiver)}
    call, attempt = spans[Span.SPAN_KIND_SERVER], spans[Span.SPAN_KIND_CLIENT]
    assert attempt.parent_span_id == call.span_id
    assert desk.arrivals("untraced")[0].trace_id == call.trace_id.hex()
    assert json.loads(attributes_of(call)["gen_ai.tool.call.arguments"]) == {"title": "untraced"}


async def test_with_all_of_it_off_no_library_of_telemetry_is_imported(files):
    async with running_gateway(*files, env={"PYTHONPROFILEIMPORTTIME": "1"}) as gateway:
        reply = await gateway.call("create_ticket", {"title": "off"})
    assert operation_of(reply)["outcome"] == "executed"
    imported = set(re.findall(r"\| +(\S+)$", "".join(gateway.log.items), re.MULTILINE))
    assert "counterfoil.telemetry.setup" in imported
    ours = {f"counterfoil.telemetry.{name}" for name in ("tracing", "metrics", "webhook")}
    assert not imported & {"opentelemetry", "prometheus_client", "starlette", *ours}


async def test_a_crash_is_announced_by_the_next_gateway_and_once(desk, tmp_path, receiver):
    webhook = {"url": receiver.url, "after": 0}
    files = write_config(tmp_path / "c.json", {"desk": desk.entry}, webhook=webhook), tmp_path / "l"
    async with running_gateway(*files) as gateway:
        await held_after_commit(desk, gateway, "create_plain_ticket", "crash")
        await gateway.kill()
    for _ in range(2):
        async with running_gateway(*files) as gateway:
            await receiver.posts.find(bool)
            held = operation_of(await gateway.call("create_plain_ticket", {"title": "crash"}))
    assert [json.loads(body)["operation"]["id"] for _, body in receiver.posts.items] == [held["id"]]


async def test_metrics_need_the_token_and_no_secret_reaches_any_signal(desk, tmp_path, receiver):
    async with running_receiver() as hook:
        keyed = {"key_argument": "operation_id", "effect": "write", "timeout": "3s"}
        config = write_config(
            tmp_path / "mcp.json",
            {"desk": desk.entry | {"headers": {"Authorization": f"Bearer {CANARY}"}}},
            servers={"desk": {"tools": {"create_ticket": keyed}}},
            http={"tokens": {"ann": CANARY}},
            webhook={"url": f"{hook.url}/{CANARY}", "after": 0, "headers": {"X-Team": "ops"}},
        )
        options = config, tmp_path / "ledger.db", "--http", "127.0.0.1:0"
        async with (
            running_gateway(*options, env=exporting_to(receiver)) as gateway,
            httpx.AsyncClient(timeout=60, trust_env=False) as client,
        ):
            url = await gateway.url()
            assert (await client.get(url.replace("mcp", "metrics"))).status_code == 401
            client.headers["Authorization"] = f"Bearer {CANARY}"

            async def call(name, **arguments):
                params = {"name": name, "arguments": arguments, "_meta": modern_meta()}
                message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
                headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call"}
                headers |= {"Mcp-Name": name, "Accept": "application/json, text/event-stream"}
                return (await client.post(url, json=message, headers=headers)).text

            assert CANARY in await call("create_plain_ticket", title=CANARY)
            await call("create_plain_ticket", title=[CANARY])
            await call("made_up")
            desk.hold("after_commit", CANARY)
            await call("create_ticket", title=CANARY, operation_id=CANARY)
            headers, notice = await hook.posts.find(bool)
            metrics = (await client.get(url.replace("mcp", "metrics"))).text
    assert (headers["X-Team"], json.loads(notice)["operation"]["principal"]) == ("ops", "ann")
    samples = {
        (sample.name.removeprefix("counterfoil_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    assert samples["outcomes_total", "executed", "desk", "create_plain_ticket"] == 1
    assert samples["outcomes_total", "failed", "desk", "create_plain_ticket"] == 1
    assert samples["outcomes_total", "unconfirmed", "desk", "create_ticket"] == 1
    assert samples["reply_seconds_count", "desk", "create_plain_ticket"] == 2
    assert samples["attention", "unconfirmed"] == 1
    assert "made_up" not in metrics
    assert "tool_error" in [attributes_of(span).get("error.type") for span in spans_of(receiver)]
    spans = b"".join(body for _, body in receiver.posts.items)
    for signal in (spans, notice, metrics.encode(), "".join(gateway.log.items).encode()):
        assert CANARY.encode() not in signal
