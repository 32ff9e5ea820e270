"""The stock Python SDK drives the runtime. It drops any event that it cannot decode."""

import asyncio

import pytest
from copilot import RuntimeConnection, define_tool
from copilot._jsonrpc import JsonRpcError
from copilot.generated.rpc import PermissionDecisionReject

from counterfoil.testing.scripted_model import ModelFailure, Pause, ToolUse
from counterfoil.wire.messages import MAX_MESSAGE_BYTES
from tests.support.stock_python import (
    RUNTIME,
    ListeningRuntime,
    Seen,
    Writer,
    call,
    settings,
    soon,
    started,
)

WRITE = ToolUse("write", {"title": "Printer on fire"})


async def outcomes(client, session):
    listed = await call(client, "counterfoil.operations.list", sessionId=session.session_id)
    return [operation["outcome"] for operation in listed["operations"]]


@pytest.mark.parametrize("spawn", [RuntimeConnection.for_stdio, RuntimeConnection.for_tcp])
async def test_a_whole_session_on_a_runtime_that_the_sdk_starts(spawn, model, tmp_path):
    writer, seen = Writer(), Seen()
    model.add(WRITE, ["It is ", "filed."], WRITE, WRITE, "Held.")
    options = settings(model, tools=[writer.tool], streaming=True, on_event=seen)
    async with started(spawn(path=RUNTIME, args=["--ledger", str(tmp_path / "l.db")])) as client:
        process = client._cli_process
        assert (await client.ping("hi")).message == "pong: hi"
        assert (await client.get_status()).protocol_version == 3
        assert not (await client.get_auth_status()).isAuthenticated
        session = await client.create_session(**options)
        assert (await session.send_and_wait("File it")).data.content == "It is filed."
        deltas = [delta.delta_content for delta in seen.of("assistant.message_delta")]
        assert "".join(deltas) == "It is filed."

        writer.started.clear()
        writer.may_answer.clear()
        await session.send("Once more")
        await soon(writer.started)
        await session.abort()
        await soon(writer.cancelled)
        await session.disconnect()

        session = await client.resume_session(session.session_id, **options)
        assert (await session.send_and_wait("Go on")).data.content == "Held."
        first, aborted, repeated = model.requests[-1].tool_results
        assert first == "written 1"
        assert aborted.startswith("Unconfirmed")
        assert "was held" in repeated
        assert len(writer.effects) == 2
        assert await outcomes(client, session) == ["unconfirmed", "executed"]

        stored = await session.get_events()
        assert [event.id for event in stored] == [e.id for e in seen.events if not e.ephemeral]
        (listed,) = await client.list_sessions()
        assert (listed.session_id, listed.summary) == (session.session_id, "File it")
        assert await client.get_last_session_id() == session.session_id
        await client.delete_session(session.session_id)
        assert await client.get_session_metadata(session.session_id) is None
    assert process.returncode == 0


async def test_after_kill_9_the_write_is_unconfirmed_and_is_not_run_again(model, tmp_path):
    writer = Writer(held=True)
    model.add(WRITE, WRITE, "I cannot tell.")
    options = settings(model, tools=[writer.tool])
    with ListeningRuntime(tmp_path) as first, ListeningRuntime(tmp_path) as second:
        async with first.client() as doomed, second.client() as client:
            session = await doomed.create_session(**options)
            await session.send("File it")
            await soon(writer.started)
            with pytest.raises(JsonRpcError, match="open in another process"):
                await client.resume_session(session.session_id, **options)
            first.process.kill()
            first.process.wait()
            await doomed.force_stop()

            session = await client.resume_session(session.session_id, **options)
            assert len(model.requests) == 1
            await session.send_and_wait("Did it work?")
            crashed, repeated = model.requests[-1].tool_results
            assert crashed.startswith("Unconfirmed")
            assert "was held" in repeated
            assert len(writer.effects) == 1
            assert await outcomes(client, session) == ["unconfirmed"]
    assert b"canary-provider-key" not in b"".join(
        f.read_bytes() for f in tmp_path.glob("*.*") if f.is_file()
    )


async def test_the_first_answer_wins_and_cancels_the_other_clients_handler(runtime, client, model):
    quick, slow, seen, other_seen = Writer(held=True), Writer(held=True), Seen(), Seen()
    model.add(WRITE, "Done.")
    session = await client.create_session(**settings(model, tools=[quick.tool], on_event=seen))
    async with runtime.client() as other:
        await other.resume_session(
            session.session_id, **settings(model, tools=[slow.tool], on_event=other_seen)
        )
        await session.send("File it")
        await soon(slow.started)
        quick.may_answer.set()
        await soon(slow.cancelled)
        for events in (seen, other_seen):
            await events.wait("session.idle")
            assert len(events.of("external_tool.completed")) == 1
    assert model.requests[-1].tool_results == ["written 1"]


async def test_a_host_that_vanishes_leaves_its_write_unconfirmed(runtime, client, model):
    writer, seen = Writer(held=True), Seen()
    model.add(WRITE, "I cannot tell.")
    session = await client.create_session(**settings(model, on_event=seen))
    async with runtime.client() as host:
        await host.resume_session(session.session_id, **settings(model, tools=[writer.tool]))
        await session.send("File it")
        await soon(writer.started)
        await host.force_stop()
    await seen.wait("session.idle")
    assert seen.of("tool.execution_complete")[0].error.code == "unconfirmed"
    assert len(seen.of("external_tool.completed")) == 1
    assert model.requests[-1].tool_names == []


async def test_a_handler_that_throws_after_its_write_is_not_run_again(client, model):
    effects = []

    @define_tool(description="Writes.")
    def write() -> str:
        effects.append(1)
        raise TimeoutError

    model.add(WRITE, WRITE, "I cannot tell.")
    session = await client.create_session(**settings(model, tools=[write]))
    await session.send_and_wait("File it")
    thrown, repeated = model.requests[-1].tool_results
    assert thrown.startswith("Unconfirmed")
    assert "was held" in repeated
    assert (effects, await outcomes(client, session)) == ([1], ["unconfirmed"])


async def test_a_result_too_large_for_the_wire_still_ends_its_call(client, model):
    @define_tool(description="Exports.")
    def write() -> str:
        return "x" * MAX_MESSAGE_BYTES

    model.add(WRITE, "It was too large.")
    session = await client.create_session(session_id="s" * 120, **settings(model, tools=[write]))
    await session.send_and_wait("Export")
    assert "limit of 64 MiB" in model.requests[-1].tool_results[0]
    assert await outcomes(client, session) == ["unconfirmed"]


async def test_a_denied_call_is_not_made(client, model):
    writer, seen = Writer(), Seen()
    model.add(WRITE, "All right.")
    options = settings(model, tools=[writer.tool], on_event=seen)
    options["on_permission_request"] = lambda *_: PermissionDecisionReject(feedback="Not today.")
    session = await client.create_session(**options)
    await session.send_and_wait("File it")
    assert writer.effects == []
    assert "Not today." in model.requests[-1].tool_results[0]
    assert seen.of("permission.requested")[0].permission_request.args == WRITE.arguments
    assert len(seen.of("permission.completed")) == 1


async def test_a_wait_that_times_out_leaves_the_turn_running(client, model):
    pause, seen = Pause(), Seen()
    model.add([pause, "Late."])
    session = await client.create_session(**settings(model, on_event=seen))
    with pytest.raises(TimeoutError):
        await session.send_and_wait("Hello", timeout=0.2)
    await client.ping()
    pause.release()
    assert (await seen.wait("assistant.message")).content == "Late."


async def test_a_providers_error_fails_the_wait_without_its_key(client, model):
    seen = Seen()
    model.add(ModelFailure(401, "Incorrect key: canary-provider-key"), "Better.")
    session = await client.create_session(**settings(model, on_event=seen))
    with pytest.raises(Exception, match=r"HTTP 401: Incorrect key: \[redacted\]"):
        await session.send_and_wait("Hello")
    assert seen.of("session.error")[0].status_code == 401
    assert (await session.send_and_wait("Again")).data.content == "Better."


async def test_guards_are_refused_and_other_methods_are_not_supported(client, model):
    before = await client.list_sessions()
    with pytest.raises(JsonRpcError, match="'enableFileHooks' is not supported"):
        await client.create_session(**settings(model, enable_file_hooks=True))
    assert await client.list_sessions() == before
    session = await client.create_session(**settings(model))
    with pytest.raises(JsonRpcError, match="not supported") as refusal:
        await session.rpc.plan.read()
    assert refusal.value.code == -32601
    capabilities = await session.rpc.connectors.get_capabilities()
    assert capabilities.availability.value == "disabled"
    await asyncio.gather(session.rpc.suspend(), session.rpc.skills.reload())


async def test_a_wrong_token_is_refused(runtime):
    with pytest.raises(Exception, match="token is missing or wrong"):
        async with runtime.client(token="another"):
            pass
