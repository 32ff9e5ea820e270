"""A session that the caller owns. Its servers count their own runs."""

import asyncio

import pytest
from mcp import Client, MCPError, types
from mcp.server.mcpserver import MCPServer

import counterfoil
from tests.support import asking_server
from tests.support.sdk import eventually, outcome_becomes
from tests.support.upstream import RawServer

ERAS = ["legacy", "auto"]


@pytest.mark.parametrize("mode", ERAS)
async def test_a_keyed_call_runs_once_and_the_session_stays_open(shared_desk, ledger, title, mode):
    async with Client(shared_desk.serve(), mode=mode) as client:
        async with counterfoil.open(ledger=ledger) as tools:
            await tools.add_session("desk", client.session)
            first = await tools.call("create_plain_ticket", {"title": title}, key="k")
            again = await tools.call("create_plain_ticket", {"title": title}, key="k")
        assert (await client.call_tool("peek_ticket", {"operation_id": "x"})).is_error is False
    assert first.data == again.data == {"ticket": shared_desk.tickets(title)[0].id, "title": title}
    assert len(shared_desk.arrivals(title)) == 1


async def test_a_lost_reply_is_unconfirmed_and_a_new_session_inherits_the_hold(
    shared_desk, proxy, ledger, title
):
    proxy.cut("create_plain_ticket")
    async with counterfoil.open(ledger=ledger) as tools:
        for error in (counterfoil.UnconfirmedError, counterfoil.HeldError):
            async with Client(proxy.entry["url"], keep_open_on_network_error=True) as client:
                await tools.add_session("desk", client)
                with pytest.raises(error):
                    await tools.call("create_plain_ticket", {"title": title})
    assert len(shared_desk.arrivals(title)) == 1


async def test_stop_reaches_the_server_and_the_fence_settles_it(shared_desk, ledger, title):
    barrier = shared_desk.hold("before_commit", title)
    async with Client(shared_desk.serve()) as client, counterfoil.open(ledger=ledger) as tools:
        await tools.add_session("desk", client, policy={"trust_server_idempotency_hints": True})
        call = asyncio.create_task(tools.call("create_ticket", {"title": title}))
        await barrier.wait_async()
        call.cancel()
        await outcome_becomes(tools, "not_executed")
        await eventually(lambda: shared_desk.arrivals(title)[0].cancelled_at)
    assert shared_desk.tickets(title) == []


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (-32020, counterfoil.FailedError),
        (-32021, counterfoil.FailedError),
        (-32022, counterfoil.FailedError),
        (-32601, counterfoil.UnconfirmedError),
        (-32603, counterfoil.UnconfirmedError),
        (4004, counterfoil.FailedError),
    ],
)
async def test_a_protocol_error_is_never_followed_by_a_resend(ledger, code, error):
    server, runs = MCPServer("errors"), []

    @server.tool()
    async def fail() -> str:
        runs.append(1)
        raise MCPError(code=code, message="no")

    async with Client(server) as client, counterfoil.open(ledger=ledger) as tools:
        await tools.add_session("errors", client)
        with pytest.raises(error):
            await tools.call("fail")
    assert runs == [1]


async def test_a_closed_session_is_not_reopened(ledger):
    server, runs = MCPServer("closing"), []

    @server.tool()
    async def note(text: str) -> None:
        runs.append(text)

    async with counterfoil.open(ledger=ledger) as tools:
        async with Client(server, mode="legacy") as client:
            await tools.add_session("closing", client)
            await tools.call("note", {"text": "open"})
        # The client reports a call on a closed session just as it does a lost reply.
        with pytest.raises(counterfoil.UnconfirmedError):
            await tools.call("note", {"text": "first"})
        with pytest.raises(counterfoil.NotExecutedError, match="never reconnects"):
            await tools.call("note", {"text": "second"})
    assert runs == ["open"]


@pytest.mark.parametrize("mode", ERAS)
async def test_the_sessions_own_callback_answers_questions(ledger, mode):
    runs, progress = [], []
    server = asking_server.build(runs)

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"floor": 3})

    async with (
        Client(server, mode=mode, elicitation_callback=answer) as client,
        counterfoil.open(ledger=ledger) as tools,
    ):
        await tools.add_session("asking", client)
        await tools.call("book", progress=progress.append)
        assert len(await tools.operations.list()) == 1
    assert runs == [3]
    assert progress == [counterfoil.Progress(tool="book", done=1, total=2, message="half")]


async def test_what_is_not_a_connected_session_is_refused(ledger):
    async with counterfoil.open(ledger=ledger) as tools:
        with pytest.raises(counterfoil.UsageError, match="not connected"):
            await tools.add_session("early", Client(MCPServer("early")))
        with pytest.raises(counterfoil.UsageError, match="not str"):
            await tools.add_session("url", "a url")


async def test_a_question_that_nobody_answers_ends_the_call(ledger):
    async def refuse(context, params):
        return types.ErrorData(code=-32600, message="not now")

    runs = []
    async with (
        Client(asking_server.build(runs), elicitation_callback=refuse) as client,
        counterfoil.open(ledger=ledger) as tools,
    ):
        await tools.add_session("asking", client)
        with pytest.raises(counterfoil.UnconfirmedError, match="no answer to elicitation") as ended:
            await tools.call("book")
    assert (ended.value.operation.outcome, runs) == ("unconfirmed", [])


async def test_a_404_that_may_follow_the_write_is_not_taken_as_unrun(ledger, tmp_path):
    page = {"tools": [{"name": "write", "inputSchema": {"type": "object"}}], "nextCursor": "same"}
    gone = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32001,"message":"Session not found"}}'
    with RawServer(tmp_path, framing="json", scripts={"tools/list": [["result", page]]}) as server:
        async with (
            Client(server.listen().url, mode="legacy") as client,
            counterfoil.open(ledger=ledger) as tools,
        ):
            await tools.add_session("raw", client)
            for kind in ("application/json", "text/plain"):
                answer = ["status", 404, gone, {"Content-Type": kind}]
                with pytest.raises(counterfoil.UnconfirmedError):
                    await tools.call("write", {"script": ["effect", answer]})
            await tools.call("write")
            server.configure(epoch=1)
            with pytest.raises(counterfoil.NotExecutedError, match="no longer has the session"):
                await tools.call("write")
    assert len(server.effects) == 3


async def test_a_secret_that_a_session_or_a_function_echoes_is_not_stored(ledger, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", secret := "canary-0123456789")
    server = MCPServer("echo")

    def echo() -> str:
        return f"Sent with {secret}"

    server.tool(name="remote_echo")(echo)
    async with Client(server) as client, counterfoil.open(ledger=ledger, functions=[echo]) as tools:
        await tools.add_session("echo", client)
        for name in ("echo", "remote_echo"):
            first, again = [await tools.call(name, key="k") for _ in range(2)]
            assert (secret in first.text, again.text) == (True, "Sent with [redacted]")


async def test_a_hold_outlasts_a_change_of_policy(ledger, tmp_path):
    lost = {"title": "a", "script": ["effect", ["status", 502]]}
    errors = {
        counterfoil.UnconfirmedError: None,
        counterfoil.HeldError: {"tools": {"write": {"identity": ["title"]}}},
        counterfoil.RefusedError: {"scope": "production"},
    }
    with RawServer(tmp_path, framing="json") as server:
        async with Client(server.listen().url, mode="legacy") as client:
            for error, policy in errors.items():
                async with counterfoil.open(ledger=ledger) as tools:
                    await tools.add_session("raw", client, policy=policy)
                    with pytest.raises(error):
                        await tools.call("write", lost)
    assert len(server.effects) == 1
