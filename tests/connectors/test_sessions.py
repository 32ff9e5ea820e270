"""Connectors and managed servers in sessions: our SDK, and the stock Copilot SDKs."""

import asyncio
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

from counterfoil.app.session_servers import open_session_service
from counterfoil.connectors.service import ConnectorService
from counterfoil.runtime.serving import serve_tcp
from counterfoil.sdk.sessions.errors import SessionError
from counterfoil.sdk.sessions.options import ManagedServer, Model, Servers, SessionOptions
from counterfoil.sdk.sessions.runtime import Runtime
from counterfoil.testing.scripted_model import ScriptedModel, ToolUse
from tests.support import programs
from tests.support.oauth import ProtectedDesk, decide, write_catalog
from tests.support.receiver import running_receiver
from tests.support.sessions import until

PATIENT = {"max_attempts": 600, "poll_interval_ms": 1000, "deadline_ms": 60_000}


def filing(title, server="desk"):
    """One turn: the model files a ticket, then repeats what it was told."""
    return ToolUse(f"{server}__create_ticket", {"title": title}), lambda ask: ask.tool_results[-1]


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(params=["in_process", "stdio"])
async def runtime(request, tmp_path, desk):
    write_catalog(tmp_path / "catalog.json", desk=desk)
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"counterfoil": {"connectors": {"catalog": "catalog.json"}}}))
    async with getattr(Runtime, request.param)(config=config, ledger=tmp_path / "calls.db") as made:
        yield made


def options_for(model, **options):
    return SessionOptions(model=Model("scripted", base_url=model.url, api_key="none"), **options)


async def test_consent_can_come_back_to_the_applications_own_address(model, desk, tmp_path):
    oauth = {"client_id": "web", "redirect_uri": "https://app.test/connected"}
    catalog = {"version": 1, "connectors": [{"name": "desk", "url": desk.url, "oauth": oauth}]}
    (tmp_path / "catalog.json").write_text(json.dumps(catalog))
    config = {"counterfoil": {"connectors": {"catalog": str(tmp_path / "catalog.json")}}}
    async with Runtime.in_process(config=config, ledger=tmp_path / "calls.db") as runtime:
        session = await runtime.create_session(options_for(model))
        asked = await session.rpc.connectors.connect("work", "desk")
        finish = partial(session.rpc.connectors.continue_connection, asked.continuation_id)
        callback = await decide(asked.consent_url, "alice", come_back=False)
        assert callback.startswith("https://app.test/connected?")
        with pytest.raises(SessionError, match="not this consent's"):
            await finish(callback_url=callback.replace("state=", "state=x"))
        assert (await finish(callback_url=callback)).kind == "connected"
        model.add(*filing("printer"))
        assert await session.send_and_wait("File it.") == "alice filed printer"


async def test_a_session_connects_uses_and_disconnects(runtime, model, desk, tmp_path):
    events = []
    session = await runtime.create_session(options_for(model, on_event=events.append))
    connectors = session.rpc.connectors
    assert (await connectors.get_capabilities()).availability == "enabled"

    denied = await connectors.connect("work", "desk")
    await decide(denied.consent_url, None)
    with pytest.raises(SessionError, match="consent was denied"):
        await connectors.continue_connection(denied.continuation_id, **PATIENT)
    asked = await connectors.connect("work", "desk")
    polling = connectors.continue_connection(asked.continuation_id, **PATIENT)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(polling, 0.05)
    await decide(asked.consent_url, "alice")
    connected = await connectors.continue_connection(asked.continuation_id, **PATIENT)
    [server] = await session.rpc.mcp_servers()
    assert (connected.kind, server.status, server.source) == ("connected", "connected", "account")

    await desk.control("set", expireUnder=1)
    model.add(*filing("printer"))
    assert await session.send_and_wait("File it.") == "alice filed printer"
    assert (await desk.read("calls"), await desk.read("refreshes")) == ([401, "taken"], 1)

    await session.disconnect()
    session = await runtime.resume_session(session.id, options_for(model, on_event=events.append))
    status = await session.rpc.connectors.reconcile("work")
    assert [server.status for server in status.runtime_servers] == ["connected"]
    await session.rpc.connectors.disconnect("work", "desk")
    model.add("Nothing to call.")
    await session.send_and_wait("And now?")
    assert "desk__create_ticket" not in model.requests[-1].tool_names
    assert (await desk.titles(), await desk.read("revocations")) == (["printer"], 1)
    bodies = [request.body for request in model.requests]
    await desk.assert_no_secret_in(tmp_path, [asked, connected, status], events, bodies)


async def test_a_host_supplies_headers_and_its_failure_sends_nothing(
    runtime, model, desk, tmp_path
):
    tokens, reasons, events = ["canary-1", "canary-2"], [], []

    def refresh_headers(request):
        reasons.append(request.reason)
        return {"Authorization": f"Bearer {tokens.pop(0)}"}

    servers = Servers(managed={"desk": ManagedServer(desk.url)}, refresh_headers=refresh_headers)
    options = options_for(model, servers=servers, on_event=events.append)
    await desk.control("set", keys={"canary-1": "first"})
    session = await runtime.create_session(options)
    model.add(*filing("a"), *filing("b"))
    assert await session.send_and_wait("One.") == "first filed a"
    await desk.control("set", keys={"canary-2": "second"})
    assert await session.send_and_wait("Two.") == "second filed b"
    assert reasons == ["startup", "auth-failed"]

    await desk.control("set", keys={"canary-": "nobody"})
    model.add(*filing("c"))
    assert "No credentials for the server 'desk'" in await session.send_and_wait("Three.")
    assert await desk.read("calls") == ["taken", 401, "taken", 401]
    assert await desk.titles() == ["a", "b"]
    await desk.assert_no_secret_in(tmp_path, events)


async def test_cancelling_a_poll_ends_it_in_the_runtime_and_keeps_the_consent(
    model, desk, tmp_path, monkeypatch
):
    polls, poll = [], ConnectorService.continue_connection

    def noting_its_task(*arguments):
        polls.append(asyncio.current_task())
        return poll(*arguments)

    monkeypatch.setattr(ConnectorService, "continue_connection", noting_its_task)
    catalog, ports, stop = write_catalog(tmp_path / "catalog.json", desk=desk), [], asyncio.Event()
    opening = open_session_service(ledger=tmp_path / "calls.db", connector_catalog=str(catalog))
    async with opening as service, asyncio.TaskGroup() as group:
        group.create_task(serve_tcp(service, 0, None, stop, ports.append))
        async with Runtime.tcp((await until(lambda: ports))[0]) as runtime:
            connectors = (await runtime.create_session(options_for(model))).rpc.connectors
            asked = await connectors.connect("work", "desk")
            waiting = partial(connectors.continue_connection, asked.continuation_id, **PATIENT)
            polling = asyncio.create_task(waiting())
            await until(lambda: polls)
            polling.cancel()
            await until(polls[0].done)
            assert polls[0].cancelled()

            assert (await connectors.get_status()).pending_connections == 1
            await decide(asked.consent_url, "alice")
            assert (await waiting()).kind == "connected"
        stop.set()


async def test_no_credential_reaches_an_exported_trace(model, desk, tmp_path):
    managed, tokens = ProtectedDesk(), ["canary-stale", "canary-fresh"]
    await managed.control("set", keys={"canary-stale": "host"})

    def refresh_headers(request):
        return {"Authorization": f"Bearer {tokens.pop(0)}"}

    servers = Servers(managed={"own": ManagedServer(managed.url)}, refresh_headers=refresh_headers)
    async with running_receiver() as collector:
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "COUNTERFOIL_TRACE_PAYLOADS": "true",
            "COUNTERFOIL_CONNECTOR_CATALOG": str(write_catalog(tmp_path / "list.json", desk=desk)),
        }
        async with Runtime.stdio(ledger=tmp_path / "calls.db", env=environment) as runtime:
            session = await runtime.create_session(options_for(model, servers=servers))
            asked = await session.rpc.connectors.connect("work", "desk")
            await decide(asked.consent_url, "alice")
            await session.rpc.connectors.continue_connection(asked.continuation_id, **PATIENT)
            await desk.control("set", expireUnder=1)
            model.add(*filing("printer"), *filing("toner", "own"), *filing("the last"))
            assert await session.send_and_wait("One.") == "alice filed printer"
            await managed.control("set", keys={"canary-fresh": "host"})
            assert await session.send_and_wait("Two.") == "host filed toner"
            await desk.control("revoke")
            assert (await session.send_and_wait("Three.")).startswith("Not executed")
            await collector.posts.find(lambda post: b"the last" in post[1])

    exported = b"".join(body for _, body in collector.posts.items)
    assert all(title in exported for title in (b"printer", b"toner"))
    assert b"canary" not in exported
    assert await desk.read("refreshes") == 1
    await desk.assert_no_secret_in(exported)


@pytest.mark.parametrize("language", ["python", "node"])
async def test_a_stock_sdk_runs_both_flows(language, model, desk, tmp_path):
    if language == "node":
        programs.node_package("@github/copilot-sdk")
        command = [programs.node(), programs.ROOT / "tests" / "node" / "credentials_host.mjs"]
    else:
        command = [sys.executable, Path(__file__).with_name("credentials_host.py")]
    managed = ProtectedDesk()
    await managed.control("set", keys={"canary-auth-failed": "host"})
    model.add(*filing("printer"), *filing("toner", "managed"))
    environment = {
        **os.environ,
        "COPILOT_CLI_PATH": shutil.which("counterfoil-runtime", path=Path(sys.executable).parent),
        "COUNTERFOIL_CONNECTOR_CATALOG": str(write_catalog(tmp_path / "catalog.json", desk=desk)),
        "COUNTERFOIL_LEDGER": str(tmp_path / "calls.db"),
    }
    host = await asyncio.create_subprocess_exec(
        *command, model.url, managed.url, env=environment, stdout=PIPE, stderr=PIPE
    )
    said = []
    async for line in host.stdout:
        if line.startswith(b"http"):
            await decide(line.decode().strip(), "alice")
        else:
            said.append(line.decode().strip())
    log = await host.stderr.read()

    assert await host.wait() == 0, log.decode()
    assert said == [
        "enabled not_connected",
        "pending 1",
        "connected connected",
        "alice filed printer",
        "connected desk",
        "disconnected 0",
        "headers startup",
        "headers auth-failed",
        "host filed toner",
    ]
    assert (await desk.titles(), await managed.titles()) == (["printer"], ["toner"])
    assert await desk.read("revocations") == 1
    for each in (desk, managed):
        await each.assert_no_secret_in(tmp_path, log)
