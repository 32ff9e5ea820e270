"""Who shares a connection, and who never does."""

import asyncio

import pytest
from msgspec.structs import replace

from counterfoil.sources.interface import Caller, SourceError
from counterfoil.sources.mcp import pool
from tests.support.attempts import LEGACY, MODERN, Inbox, call, send
from tests.support.upstream import eventually


def session(name, principal="local"):
    return Caller(principal=principal, protocol_version="2025-11-25", session=name)


async def test_one_caller_has_one_process_started_early_and_shared_with_lookups(pair):
    server, source = pair(eras=["legacy", "modern"])
    source.start_early()
    await eventually(lambda: server.pids)
    await call(source)
    assert source.is_ready(Caller())
    await call(source, caller=Caller())
    assert len(server.pids) == 1
    assert not server.received("server/discover")


async def test_a_lookup_restarts_the_callers_process_and_not_one_of_its_own(pair):
    server, source = pair()
    await call(source, ["exit"])
    await call(source, caller=Caller())
    await call(source)
    assert len(server.pids) == 2


async def test_a_process_started_for_a_lookup_gives_way_to_the_callers(pair):
    server, source = pair()
    await source.connect(Caller())
    lookup = send(source, [["wait", "go"], "reply"], caller=Caller())
    await call(source)
    server.open("go")
    assert (await lookup).text == "done"
    await eventually(lambda: [event["pid"] for event in server.events("eof")] == server.pids[:1])


async def test_a_modern_callers_changing_capabilities_need_no_second_process(pair):
    server, source = pair(eras=["modern"])
    await call(source, caller=MODERN)
    await call(source, caller=Caller(protocol_version="2026-07-28", capabilities=b'{"roots":{}}'))
    assert len(server.pids) == 1


@pytest.mark.parametrize("transport", ["stdio", "legacy_sse"])
@pytest.mark.parametrize("bob", [session("", "bob"), session("other", "alice")])
async def test_requests_and_logs_never_reach_another_principal_or_session(pair, transport, bob):
    server, source = pair(transport)
    alice = session("", "alice")
    hers, his = Inbox(), Inbox()
    source.watch(bob, his)
    await source.connect(alice)
    await source.connect(bob)
    log = ["notify", "notifications/message", {"data": "private"}]
    script = [["wait", "go"], log, ["ask", "elicitation/create"], "reply"]
    asking = send(source, script, caller=alice, channel=hers)
    send(source, [["wait", "never"]], caller=bob, channel=his)
    await server.reaches("never")
    server.open("go")
    await asking
    assert (his.requests, his.notifications) == ([], [])
    assert (len(hers.requests), len(hers.notifications)) == (1, 1)
    assert not source.is_ready(Caller(principal="carol"))


async def test_a_released_session_ends_its_process_after_its_running_call(pair):
    server, source = pair()
    await source.connect(session("a"))
    running = send(source, [["wait", "go"], "reply"], caller=session("a"))
    await source.release(session("a"))
    await server.reaches("go")
    server.open("go")
    assert (await running).text == "done"
    await eventually(lambda: server.events("eof"))


async def test_at_the_limit_the_longest_idle_makes_room_and_is_told_later(pair, monkeypatch):
    monkeypatch.setattr(pool, "MAX_PROCESSES", 2)
    _, source = pair()
    for name in "abac":
        await call(source, caller=session(name))
    assert [source.is_ready(session(name)) for name in "abc"] == [True, False, True]
    await source.connect(session("b"))
    assert source.take_restart_notice(session("b"))

    for name in "bc":
        send(source, [["wait", "never"]], caller=session(name))
    with pytest.raises(SourceError, match="busy on all of its 2 connections"):
        await source.connect(session("d"))


async def test_idle_connections_end_unless_watched_or_used_last(pair, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    _, source = pair()
    source.watch(session("watched"), Inbox())
    for name in ("watched", "idle", "last"):
        await source.connect(session(name))
    await eventually(lambda: not source.is_ready(session("idle")))
    assert source.is_ready(session("watched"))
    assert source.is_ready(session("last"))


async def test_one_waiters_cancellation_does_not_end_a_shared_start(pair):
    server, source = pair(scripts={"initialize": [["wait", "go"], "serve"]})
    impatient, patient = (asyncio.create_task(source.connect(LEGACY)) for _ in range(2))
    await server.reaches("go")
    impatient.cancel()
    server.open("go")
    await patient
    assert len(server.pids) == 1


async def test_a_principal_meets_its_share_first_and_the_local_user_has_none(pair, monkeypatch):
    monkeypatch.setattr(pool, "MAX_PROCESSES", 8)
    server, source = pair()

    async def block(principal, name):
        caller = replace(session(name, principal), among_others=principal != "local")
        await source.connect(caller)
        send(source, [["wait", "go"], "reply"], caller=caller)
        return caller

    await block("ann", "a")
    await source.release(await block("ann", "b"))  # its call still runs, so it still counts
    with pytest.raises(SourceError, match="the 2 connections that one principal may have"):
        await block("ann", "c")
    await block("bob", "a")
    for name in "abc":
        await block("local", name)

    server.open("go")
    await eventually(lambda: server.events("eof"))
    await block("ann", "c")
