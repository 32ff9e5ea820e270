"""Managed servers and connectors through the session API, against protected servers."""

import asyncio
from collections import Counter

import pytest

from counterfoil import Headers, ManagedServer, Servers, SessionError
from counterfoil.testing import ToolUse
from tests.support.oauth import ProtectedDesk, decide, use_private_store, write_catalog
from tests.support.sessions import options, until

BOUNDS = {"max_attempts": 60, "poll_interval_ms": 1000, "deadline_ms": 60_000}


@pytest.fixture
def desk():
    return ProtectedDesk()


def ticket(title):
    return ToolUse("desk__create_ticket", {"title": title})


def managing(desk, refresh_headers, **more):
    managed = {"desk": ManagedServer(desk.url, display_name="The desk", headers_ttl=600)}
    return Servers(managed=managed, refresh_headers=refresh_headers, **more)


async def test_headers_are_asked_for_at_first_use_after_a_401_and_on_resume(
    runtime, model, desk, ledger
):
    reasons, seen = [], []

    async def refresh(request):
        reasons.append(request.reason)
        token = f"canary-{len(reasons)}"
        await desk.control("set", keys={token: "ann"})
        return Headers({"Authorization": f"Bearer {token}"}, ttl=3600)

    model.add(ticket("a"), "Filed.", [ticket("b"), ticket("c")], "Filed.", ticket("d"), "Filed.")
    given = options(model, servers=managing(desk, refresh), on_event=seen.append)
    async with await runtime.create_session(given) as session:
        await session.send_and_wait("File one.")
        (server,) = await session.rpc.mcp_servers()
        assert (server.source, server.status) == ("managed", "connected")
        assert server.display_name == "The desk"
        await desk.control("set", keys={})
        await session.send_and_wait("File two.")
    await (await runtime.resume_session(session.id, given)).send_and_wait("File another.")

    assert reasons == ["startup", "auth-failed", "startup"]
    assert await desk.titles() == ["a", "b", "c", "d"]
    await desk.control("set", keys={"canary": "ann"})
    await runtime.stop()
    await desk.assert_no_secret_in(ledger.parent, seen, given)


async def test_a_handler_that_fails_leaves_the_call_not_executed(runtime, model, desk, caplog):
    steps, loop = Counter(), asyncio.get_running_loop()

    async def good():
        return {"Authorization": "Bearer canary"}

    async def throws():
        raise PermissionError("canary")

    async def hangs():
        try:
            await asyncio.Future()
        finally:
            steps["hang ended"] += 1

    async def is_cancelled():
        raise asyncio.CancelledError

    async def gives_nonsense():
        return "Bearer canary"

    async def gives_a_bad_value():
        return {"Authorization": "Bearer canary\r\nHost: other"}

    words = {
        throws: "raised PermissionError",
        is_cancelled: "was cancelled",
        gives_nonsense: "must return",
        gives_a_bad_value: "Authorization",
        hangs: "2 s",
    }
    behaviour = good

    def then(next_behaviour):
        """A step that revokes the token, so that its call needs the handler."""

        def step(request):
            nonlocal behaviour
            behaviour = next_behaviour
            asyncio.run_coroutine_threadsafe(desk.control("set", keys={}), loop).result()
            return ticket(next_behaviour.__name__)

        return step

    servers = managing(desk, lambda request: behaviour(), headers_timeout=2)
    session = await runtime.create_session(options(model, servers=servers))
    for failure, expected in words.items():
        await desk.control("set", keys={"canary": "ann"})
        model.add(then(failure), "It did not run.")
        await session.send_and_wait("File it.")
        assert expected in model.requests[-1].tool_results[-1]
        behaviour = good
    await until(lambda: steps["hang ended"])

    operations = await runtime.operations.list(session_id=session.id)
    assert [each.outcome for each in operations] == ["not_executed"] * len(words)
    assert await desk.titles() == []
    assert "canary" not in f"{model.requests[-1].body}{await session.history()}{caplog.text}"


async def test_connectors_are_off_unless_enabled(runtime, model):
    connectors = (await runtime.create_session(options(model))).rpc.connectors
    assert (await connectors.get_capabilities()).availability == "disabled"
    with pytest.raises(SessionError):
        await connectors.connect("work", "desk")


async def test_a_connector_is_connected_used_and_disconnected(
    new_runtime, model, desk, tmp_path, monkeypatch
):
    use_private_store(monkeypatch, tmp_path)
    catalog = write_catalog(tmp_path / "catalog.json", desk=desk)
    runtime = await new_runtime({"counterfoil": {"connectors": {"catalog": str(catalog)}}})
    session = await runtime.create_session(options(model))
    connectors = session.rpc.connectors
    assert (await connectors.get_capabilities()).availability == "enabled"
    listed = await connectors.list("work")
    assert [(each.name, each.status) for each in listed.connectors] == [("desk", "not_connected")]
    assert (await connectors.refresh("work")).revision >= listed.revision

    asked = await connectors.connect("work", "desk")
    assert asked.kind == "consent_required"
    polling = asyncio.create_task(connectors.continue_connection(asked.continuation_id, **BOUNDS))
    assert (await connectors.get_status()).pending_connections == 1
    polling.cancel()
    await decide(asked.consent_url, "ann")
    continued = await connectors.continue_connection(asked.continuation_id)
    assert continued.kind == "connected"
    assert len((await connectors.reconcile("work", refresh_catalog=True)).runtime_servers) == 1

    model.add(ticket("jam"), "Filed.", "There is no desk.")
    await session.send_and_wait("File it.")
    assert await desk.read("tickets") == [{"title": "jam", "user": "ann"}]
    assert (await connectors.disconnect("work", "desk")).disconnected
    await session.send_and_wait("File another.")
    assert "desk__create_ticket" not in model.requests[-1].tool_names
    assert (await connectors.reconnect("work", "desk")).kind == "consent_required"
    await desk.assert_no_secret_in(tmp_path, await session.history())
