"""Each mistake in using the session API gets an error that names the fix."""

import socket
import sys

import pytest

from counterfoil import (
    CounterfoilError,
    ManagedServer,
    Model,
    Runtime,
    Servers,
    SessionError,
    SessionOptions,
    UsageError,
)
from counterfoil.sdk.sessions import events
from counterfoil.testing import ToolUse
from counterfoil.wire.messages import MAX_MESSAGE_BYTES
from tests.support.sessions import TOKEN, options


async def listen(event): ...


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"model": "gpt"}, "takes a Model"),
        ({"model": Model("m", api_key="key")}, "needs base_url"),
        ({"tools": [listen, listen]}, "Two tools"),
        ({"tools": listen}, "takes a list"),
        ({"on_event": listen}, "session.events"),
        ({"host_timeout": -1}, "host_timeout"),
        ({"host_timeout": "5m"}, "number of seconds"),
        ({"permit": True}, "permit takes a function"),
        ({"servers": {"desk": {}}}, "takes Servers"),
        ({"servers": Servers(mcp={"a": "desk"})}, "is a mapping"),
        ({"servers": Servers(managed={"a": "http://127.0.0.1"})}, "is a ManagedServer"),
        ({"servers": Servers(managed={"a": ManagedServer("http://127.0.0.1")})}, "refresh_headers"),
        ({"servers": Servers(mcp={"a": {"command": object()}})}, "not JSON"),
    ],
)
async def test_unusable_options(tmp_path, given, words, caplog):
    async with Runtime.in_process(ledger=tmp_path / "ledger.db") as runtime:
        with pytest.raises(UsageError, match=words):
            await runtime.create_session(SessionOptions(**given))
        assert await runtime.list_sessions() == []
    assert caplog.text == ""


async def test_a_session_needs_its_options_its_id_and_a_named_user(tmp_path):
    async with Runtime.in_process(ledger=tmp_path / "ledger.db") as runtime:
        with pytest.raises(UsageError, match="SessionOptions"):
            await runtime.create_session({"model": "m"})
        with pytest.raises(UsageError, match=r"session\.id"):
            await runtime.resume_session(await runtime.create_session())
        with pytest.raises(SessionError, match="principal must not be empty"):
            await runtime.create_session(SessionOptions(principal=""))


async def test_a_config_in_memory_serves_only_a_runtime_in_this_process(tmp_path):
    config = {"mcpServers": {"desk": {"command": str(tmp_path / "missing")}}}
    async with Runtime.in_process(config=config, ledger=tmp_path / "ledger.db") as runtime:
        session = await runtime.create_session()
        assert [server.name for server in await session.rpc.mcp_servers()] == ["desk"]
    with pytest.raises(UsageError, match="from files"):
        Runtime.stdio(config=config)


async def test_a_runtime_must_be_started_and_only_once(tmp_path):
    runtime = Runtime.in_process(ledger=tmp_path / "ledger.db")
    with pytest.raises(UsageError, match="not started"):
        await runtime.create_session()
    async with runtime:
        pass
    with pytest.raises(UsageError, match="only once"):
        await runtime.start()


async def test_a_runtime_that_cannot_be_reached(tmp_path, shared_port):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        attempts = {
            "No runtime answers": Runtime.tcp(unused.getsockname()[1]),
            "token": Runtime.tcp(shared_port, token="wrong"),
            "Cannot start": Runtime.stdio(command=[str(tmp_path / "missing")]),
            "stderr": Runtime.stdio(command=[sys.executable, "-c", "pass"]),
            "absent.json": Runtime.in_process(config=tmp_path / "absent.json"),
        }
        for words, runtime in attempts.items():
            with pytest.raises(CounterfoilError, match=words):
                await runtime.start()
    with pytest.raises(UsageError, match="host:port"):
        Runtime.tcp("http://localhost")


async def test_a_result_too_large_for_the_wire_still_ends_its_call(shared_port, model):
    def export() -> str:
        return "x" * MAX_MESSAGE_BYTES

    model.add(ToolUse("export"), "It was too large.")
    async with Runtime.tcp(shared_port, token=TOKEN) as runtime:
        session = await runtime.create_session(options(model, export))
        await session.send_and_wait("Export.")
        (operation,) = await runtime.operations.list(session_id=session.id)
    assert operation.outcome == "executed"
    assert "limit of 64 MiB" in model.requests[1].tool_results[0]


async def test_a_reader_that_falls_too_far_behind_is_told(tmp_path, model, monkeypatch):
    monkeypatch.setattr(events, "MAX_UNREAD_EVENTS", 3)
    model.add("A long answer, in many pieces.")
    async with Runtime.in_process(ledger=tmp_path / "ledger.db") as runtime:
        session = await runtime.create_session(options(model))
        stream = session.events()
        await session.send_and_wait("Talk.")
        assert len([await anext(stream) for _ in range(3)]) == 3
        with pytest.raises(SessionError, match="unread"):
            await anext(stream)
