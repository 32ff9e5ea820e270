"""MCP servers in a session of the stock Python SDK. Tickets are counted at the desk."""

import asyncio
import json
import uuid

import pytest
from aiohttp import ClientSession, web
from copilot._jsonrpc import JsonRpcError
from copilot.generated import rpc

from counterfoil.testing.scripted_model import ToolUse
from tests.support.stock_python import PATIENCE_S, Seen, call, settings

CANARY = "canary-short-lived"
REQUIRED = "mcp.headers_refresh_required"


@pytest.fixture
def title():
    return uuid.uuid4().hex


class Door:
    """Stands before the desk, and answers 401 to any token but the valid one."""

    def __init__(self, desk, http):
        self.valid = f"Bearer {CANARY}-1"
        self.refused_calls = 0
        self._desk, self._http = desk, http

    async def handle(self, request):
        body = await request.read()
        if request.method != "POST" or b"subscriptions/listen" in body:
            return web.Response(status=405)
        if request.headers.get("Authorization") != self.valid:
            self.refused_calls += b"tools/call" in body
            return web.Response(status=401)
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        async with self._http.post(self._desk.entry["url"], data=body, headers=headers) as reply:
            kept = {n: v for n, v in reply.headers.items() if n.lower()[:4] in ("mcp-", "cont")}
            return web.Response(status=reply.status, body=await reply.read(), headers=kept)


@pytest.fixture
async def door(desk):
    async with ClientSession() as http:
        door = Door(desk, http)
        runner = web.ServerRunner(web.Server(door.handle), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        door.url = f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
        yield door
        await runner.cleanup()


class Broker(Seen):
    """The host's side of the header exchange. An answer of None is silence."""

    def __init__(self, door):
        super().__init__()
        self.answer = lambda: {"kind": "headers", "headers": {"Authorization": door.valid}}
        self.replies = []

    async def serve(self, session):
        def on_event(event):
            if event.type.value == REQUIRED and (answer := self.answer()):
                request = {"requestId": event.data.request_id, "result": answer}
                typed = rpc.MCPHeadersHandlePendingHeadersRefreshRequestRequest.from_dict(request)
                reply = session.rpc.mcp.headers.handle_pending_headers_refresh_request(typed)
                self.replies.append(asyncio.ensure_future(reply))

        session.on(on_event)
        interest = rpc.RegisterEventInterestParams(event_type=REQUIRED)
        self.interest = await session.rpc.event_log.register_interest(interest)
        return session

    def reasons(self):
        return [request.reason.value for request in self.of(REQUIRED)]

    def outcomes(self):
        return [done.outcome.value for done in self.of("mcp.headers_refresh_completed")]


async def managed_session(client, model, door, route="entry", ttl_ms=3_600_000, **more):
    broker, session_id = Broker(door), str(uuid.uuid4())
    options = settings(model, on_event=broker)
    server = {"displayName": "The Desk", "url": door.url, "headersRefreshTtlMs": ttl_ms}
    if route == "entry":
        servers = {"desk": {"type": "http", **server}}
        return broker, await broker.serve(
            await client.create_session(**options, mcp_servers=servers)
        )
    wanted = {"sessionId": session_id, "managedMcpServers": {"desk": server}, **more}
    if route == "open":
        typed = rpc.SessionOpenOptions.from_dict(wanted)
        await client.rpc.sessions.open(rpc.SessionsOpenCreate(options=typed))
    else:
        await call(client, "session.create", **wanted)
    return broker, await broker.serve(await client.resume_session(session_id, **options))


async def file_tickets(session, model, *titles):
    model.add([ToolUse("desk__create_plain_ticket", {"title": t}) for t in titles], "Done.")
    await session.send_and_wait("File it", timeout=PATIENCE_S)
    return model.requests[-1].tool_results[-1]


async def listed(session):
    servers = (await session.rpc.mcp.list()).servers
    return [(server.name, server.status.value, server.source.value) for server in servers]


@pytest.mark.parametrize("route", ["entry", "open", "create"])
async def test_a_managed_server_asks_once_at_first_use(client, model, desk, door, title, route):
    broker, session = await managed_session(client, model, door, route)
    assert await listed(session) == [("desk", "pending", "managed")]
    await file_tickets(session, model, title)
    assert len(desk.tickets(title)) == 1
    assert (broker.reasons(), broker.outcomes()) == (["startup"], ["headers"])
    assert await listed(session) == [("desk", "connected", "managed")]
    assert (await session.rpc.mcp.list()).servers[0].display_name == "The Desk"
    assert broker.of("permission.requested")[0].permission_request.server_name == "desk"


async def test_rejected_calls_share_one_refresh_and_write_once(
    runtime, client, model, desk, door, title
):
    broker, session = await managed_session(client, model, door)
    await file_tickets(session, model, title)
    door.valid = f"Bearer {CANARY}-2"
    titles = [f"{title} {n}" for n in range(3)]
    await file_tickets(session, model, *titles)
    assert [len(desk.tickets(each)) for each in titles] == [1, 1, 1]
    assert broker.reasons() == ["startup", "auth-failed"]

    broker.answer = lambda: {"kind": "headers", "headers": {"Authorization": f"Bearer {CANARY}-x"}}
    door.valid, door.refused_calls = "none is", 0
    assert (await file_tickets(session, model, f"{title} never")).startswith("Not executed")
    assert (door.refused_calls, desk.tickets(f"{title} never")) == (2, [])

    shown = [broker.events, await session.get_events(), await session.rpc.mcp.list()]
    await session.disconnect()
    files = [file.read_bytes() for file in runtime.directory.iterdir() if file.is_file()]
    assert title.encode() in b"".join(files)
    assert b"canary" not in b"".join(files)
    assert "canary" not in f"{shown} {[request.body for request in model.requests]}"


@pytest.mark.parametrize(
    ("answer", "outcome", "told"),
    [
        ({"kind": "error", "message": f"no vault for Bearer {CANARY}"}, "error", "no vault"),
        ({"kind": "headers", "headers": {"A": f"{CANARY}\r\nB: c"}}, "error", "one line"),
        (None, "timeout", "no answer came"),
    ],
)
async def test_a_failed_refresh_leaves_the_call_not_executed(
    client, model, desk, door, title, answer, outcome, told
):
    quick = {"headersTimeoutMs": 3000}
    broker, session = await managed_session(client, model, door, "create", counterfoil=quick)
    await file_tickets(session, model, f"{title} first")
    door.valid, broker.answer = "none is", lambda: answer
    result = await file_tickets(session, model, title)
    assert result.startswith("Not executed")
    assert told in result
    assert (desk.arrivals(title), broker.outcomes()[-1]) == ([], outcome)
    replies = await asyncio.gather(*broker.replies, return_exceptions=True)
    assert CANARY not in f"{result} {replies}"
    late = {"requestId": broker.of(REQUIRED)[-1].request_id, "result": {"kind": "none"}}
    method = "session.mcp.headers.handlePendingHeadersRefreshRequest"
    assert await call(client, method, sessionId=session.session_id, **late) == {"success": False}


@pytest.mark.parametrize(("configured", "returned"), [(50, 3_600_000), (3_600_000, 50)])
async def test_the_shorter_lifetime_counts(client, model, door, title, configured, returned):
    broker, session = await managed_session(client, model, door, ttl_ms=configured)
    headers = broker.answer()
    broker.answer = lambda: {**headers, "ttlMs": returned}
    await file_tickets(session, model, title)
    asked = len(broker.reasons())
    await asyncio.sleep(0.06)
    assert "ticket" in await file_tickets(session, model, title)
    assert set(broker.reasons()[asked:]) == {"ttl-expired"}


async def test_without_interest_a_managed_server_fails_and_says_why(client, model, door, title):
    broker, session = await managed_session(client, model, door)
    released = rpc.ReleaseEventInterestParams(handle=broker.interest.handle)
    await session.rpc.event_log.release_interest(released)
    assert f"registered interest in {REQUIRED}" in await file_tickets(session, model, title)
    assert broker.reasons() == []


async def test_a_silent_host_is_asked_once_a_message(client, model, door, title):
    quick = {"headersTimeoutMs": 500}
    broker, session = await managed_session(client, model, door, "create", counterfoil=quick)
    broker.answer = lambda: None
    assert "no answer came" in await file_tickets(session, model, title)
    assert broker.outcomes() == ["timeout"]


async def test_a_cold_resume_knows_no_server(client, model, door):
    _, session = await managed_session(client, model, door, "create")
    await session.disconnect()
    assert await listed(await client.resume_session(session.session_id, **settings(model))) == []


async def test_the_users_own_server_wins_a_name(client, model, desk, door, title):
    own = {"desk": desk.entry}
    broker, session = await managed_session(client, model, door, "create", mcpServers=own)
    await file_tickets(session, model, title)
    assert (await listed(session), broker.reasons()) == ([("desk", "connected", "user")], [])
    assert "left out" in broker.of("session.warning")[0].message


async def test_two_users_of_one_url_never_share_an_operation(client, model, desk, door, title):
    barrier = desk.hold("after_commit", title=title)
    (_, first), (_, second) = [await managed_session(client, model, door) for _ in range(2)]
    model.add(ToolUse("desk__create_plain_ticket", {"title": title}))
    await first.send("File it")
    await barrier.wait_async()
    await first.abort()
    assert json.loads(await file_tickets(second, model, title))["title"] == title
    assert len(desk.tickets(title)) == 2
    barrier.release()


async def test_an_aborted_write_is_looked_up_and_not_repeated(client, model, desk, title):
    seen, session_id = Seen(), str(uuid.uuid4())
    create = ToolUse("desk__create_ticket", {"title": title})
    barrier = desk.hold("after_commit", title=title)
    own = {"servers": {"desk": desk.policy}}
    await call(client, "session.create", sessionId=session_id, counterfoil=own)
    options = settings(model, mcp_servers={"desk": desk.entry}, on_event=seen)
    session = await client.resume_session(session_id, **options)
    model.add(create, create, "Done.")
    await session.send("File it")
    await barrier.wait_async()
    await session.abort()
    stopped = await seen.wait("tool.execution_complete")
    assert stopped.success or stopped.error.code == "unconfirmed"
    await session.send_and_wait("Again", timeout=PATIENCE_S)
    assert model.requests[-1].tool_results[-1].startswith("Executed")
    assert (len(desk.tickets(title)), len(desk.arrivals(title))) == (1, 1)


async def test_servers_are_listed_filtered_stopped_and_started(client, model, desk, title):
    program, *args = desk.command
    servers = {
        "desk": {"type": "local", "command": program, "args": args, "tools": ["create_*"]},
        "broken": {"type": "http", "url": "nowhere"},
        "off": desk.entry,
    }
    options = settings(model, mcp_servers=servers, disabled_mcp_servers=["off"], on_event=Seen())
    session = await client.create_session(**options, excluded_tools=["mcp:desk-create_ticket"])
    mcp = session.rpc.mcp
    await file_tickets(session, model, title)
    assert model.requests[0].tool_names == ["desk__create_plain_ticket", "counterfoil_status"]
    statuses = {name: status for name, status, _ in await listed(session)}
    assert statuses == {"desk": "connected", "broken": "failed", "off": "disabled"}

    await mcp.stop_server(rpc.MCPStopServerRequest(server_name="desk"))
    assert (await file_tickets(session, model, title)).startswith("Not executed")
    await mcp.enable(rpc.MCPEnableRequest(server_name="off"))
    await mcp.disable(rpc.MCPDisableRequest(server_name="desk"))
    await mcp.reload()
    await mcp.start_server(rpc.MCPStartServerRequest(server_name="off"))
    assert (await mcp.is_server_running(rpc.MCPIsServerRunningRequest(server_name="off"))).running
    tools = await mcp.list_tools(rpc.MCPListToolsRequest(server_name="off"))
    assert "find_ticket" in [tool.name for tool in tools.tools]
    with pytest.raises(JsonRpcError, match="is disabled"):
        await mcp.restart_server(rpc.MCPRestartServerRequest(server_name="desk"))
    with pytest.raises(JsonRpcError, match="did you mean 'desk'"):
        await mcp.list_tools(rpc.MCPListToolsRequest(server_name="dsk"))
    loaded = await options["on_event"].wait("session.mcp_servers_loaded")
    assert {server.name: server.status.value for server in loaded.servers} == statuses
    changes = options["on_event"].of("session.mcp_server_status_changed")
    told = [change.status.value for change in changes if change.server_name == "desk"]
    assert (told, len(desk.tickets(title))) == (["connected", "stopped", "disabled"], 1)
    await session.disconnect()
