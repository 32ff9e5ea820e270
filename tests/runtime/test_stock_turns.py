"""Durable turns and long sessions, from the stock Python SDK."""

import asyncio

import pytest
from copilot.rpc import HandlePendingToolCallRequest

from counterfoil.testing.scripted_model import Pause, ToolUse
from tests.support.stock_python import ListeningRuntime, Seen, Writer, call, settings, soon

KEYED = {"request_headers": {"Counterfoil-Key": "k"}}


async def test_after_kill_9_the_old_request_is_answered_and_no_message_is_lost(model, tmp_path):
    writer, seen = Writer(held=True), Seen()
    model.add(ToolUse("write"), lambda request: request.tool_results[-1], "Welcome.")
    options = settings(model, tools=[writer.tool], on_event=seen)
    with ListeningRuntime(tmp_path) as first, ListeningRuntime(tmp_path) as second:
        async with first.client() as doomed, second.client() as client:
            session = await doomed.create_session(**options)
            await session.send("File it", **KEYED)
            await session.send("Thanks")
            await soon(writer.started)
            first.process.kill()
            first.process.wait()
            await doomed.force_stop()

            session = await client.resume_session(
                session.session_id, **options, continue_pending_work=True
            )
            old = seen.of("external_tool.requested")[0].request_id
            answer = HandlePendingToolCallRequest(request_id=old, result="Filed.")
            assert (await session.rpc.tools.handle_pending_tool_call(answer)).success
            await seen.wait("session.idle")
            assert [each.content for each in seen.of("assistant.message")][1:] == [
                "Filed.",
                "Welcome.",
            ]
            assert (await session.send_and_wait("File it", **KEYED)).data.content == "Filed."
    assert len(writer.effects) == 1


async def test_after_kill_9_a_prompt_that_is_sent_again_refunds_once(model, tmp_path):
    writer = Writer()
    model.add(ToolUse("write"), [pause := Pause()], ToolUse("write"), "Refunded.")
    options = settings(model, tools=[writer.tool])
    with ListeningRuntime(tmp_path) as first, ListeningRuntime(tmp_path) as second:
        async with first.client() as doomed, second.client() as client:
            session = await doomed.create_session(**options)
            await session.send("Refund it")
            await pause.reached()
            await session.get_events()  # Both of these wait for what the runtime has yet to store.
            await call(doomed, "counterfoil.operations.list")
            first.process.kill()
            first.process.wait()
            await doomed.force_stop()
            session = await client.resume_session(session.session_id, **options)
            await session.send_and_wait("Refund it")
    assert len(writer.effects) == 1
    assert model.requests[-1].tool_results[-1].startswith("Already executed")


async def test_no_session_is_in_the_foreground(client):
    assert await client.get_foreground_session_id() is None
    with pytest.raises(RuntimeError, match="no terminal interface"):
        await client.set_foreground_session_id("any")


async def test_the_sdk_reads_the_events_of_a_long_session(client, model):
    seen, changes = Seen(), asyncio.Queue()
    client.on_lifecycle(changes.put_nowait)
    model.add("Hello.", "They said hello.")
    session = await client.create_session(**settings(model, on_event=seen))
    await session.send_and_wait("Hello")
    assert (await session.rpc.history.compact()).messages_removed == 2
    assert (await seen.wait("session.compaction_complete")).success
    assert (await seen.wait("session.usage_info")).token_limit == 128_000
    assert (await session.get_events())[-1].type.value == "session.compaction_complete"
    await client.delete_session(session.session_id)
    told = [await asyncio.wait_for(changes.get(), 60) for _ in range(2)]
    assert [change.type for change in told] == ["session.created", "session.deleted"]
