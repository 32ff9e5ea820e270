"""Telemetry in the Python API, and its bounds."""

import asyncio
import json
import re

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import counterfoil
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.telemetry import metrics, webhook
from counterfoil.telemetry.environment import tracing_from_environment
from tests.support.programs import ROOT
from tests.support.sdk import eventually


def ping(text: str = "") -> str:
    return "pong"


def pay(order: int) -> str:
    raise ConnectionError("The bank hung up.")


def with_webhook(receiver, tmp_path, after):
    config = {"mcpServers": {}, "counterfoil": {"webhook": {"url": receiver.url, "after": after}}}
    return counterfoil.open(config, tmp_path / "ledger.db", functions=[ping, pay])


async def unconfirmed(tools, order):
    with pytest.raises(counterfoil.UnconfirmedError) as caught:
        await tools.call("pay", {"order": order})
    return caught.value


async def test_spans_go_to_the_applications_provider_under_its_current_span(tmp_path, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    async with counterfoil.open(ledger=tmp_path / "ledger.db", functions=[ping]) as tools:
        with provider.get_tracer("app").start_as_current_span("checkout"):
            await tools.call("ping", key="k")
        await tools.call("ping", key="k")
    attempt, call, checkout, replay = exporter.get_finished_spans()
    assert (attempt.name, call.name) == ("run ping", "execute_tool ping")
    assert (attempt.parent, call.parent) == (call.context, checkout.context)
    assert [link.context.span_id for link in replay.links] == [call.context.span_id]


async def test_only_what_stays_unconfirmed_is_announced(receiver, tmp_path):
    async with with_webhook(receiver, tmp_path, "1h") as tools:
        await (await unconfirmed(tools, 1)).resolve("executed", why="The bank shows it.")
        stays = await unconfirmed(tools, 2)
        assert not receiver.posts.items
    ((headers, body),) = receiver.posts.items
    assert headers["Idempotency-Key"] == json.loads(body)["operation"]["id"] == stays.operation.id


async def test_a_failing_receiver_delays_no_call_and_is_given_up(
    receiver, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(webhook, "RETRY_WAITS_S", (0.0, 0.0))
    receiver.status, receiver.gate = 500, asyncio.Event()
    async with with_webhook(receiver, tmp_path, 0) as tools:
        await unconfirmed(tools, 1)
        await receiver.posts.find(bool)
        assert (await tools.call("ping")).text == "pong"
        receiver.gate.set()
        await eventually(lambda: "was not told" in caplog.text)
    assert len(receiver.posts.items) == 3


@pytest.mark.parametrize(
    "wrong",
    [{}, {"url": "secret"}, {"url": "http://localhost", "headers": {"A": "secret\nB: 1"}}],
)
def test_a_wrong_webhook_is_refused_without_quoting_it(wrong):
    with pytest.raises(ConfigError, match="webhook") as caught:
        load([{"mcpServers": {}, "counterfoil": {"webhook": wrong}}])
    assert "secret" not in str(caught.value)


def test_the_manuals_webhook_loads(monkeypatch):
    monkeypatch.setenv("ALERTS_TOKEN", "t")
    example = re.search(r"```json\n(.*?)```", (ROOT / "docs/telemetry.md").read_text("utf-8"), re.S)
    settings = load([json.loads(example[1])], more_to_come=True).options.webhook
    assert (settings.headers, settings.after) == ({"Authorization": "Bearer t"}, 60)


def test_tools_beyond_the_limit_share_one_label():
    counted = metrics.Metrics()
    for number in range(metrics.MAX_TOOLS + 7):
        operation = Operation("id", "desk", f"t{number}", "local", "", "write", 0, Outcome.EXECUTED)
        counted.recorded(operation, [Evidence(Fact.REPLIED, 0)], 1)
    (family,) = [each for each in counted.collect() if each.name == "counterfoil_outcomes"]
    calls = {sample.labels["tool"]: sample.value for sample in family.samples if sample.value}
    assert (len(calls), calls[metrics.OTHER]) == (metrics.MAX_TOOLS + 1, 7)


def test_an_exporter_that_we_lack_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with tracing_from_environment():
        assert "Tracing is off" in caplog.text
