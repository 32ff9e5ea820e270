"""One principal meets a limit of its own, and the others are served."""

import asyncio
import itertools
import json
import os
import resource
import signal
from urllib.parse import urlsplit

import pytest

from counterfoil.gateway.http import turns
from counterfoil.operations.shares import Rate, is_within_share
from tests.support import gateway as support
from tests.support.gateway import MODERN, operation_of, text_of
from tests.support.gateway_http import messages_of

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}
ANSWER = {"jsonrpc": "2.0", "id": 1, "result": {}}


def stop(request_id):
    params = {"requestId": request_id}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def outcome_of(reply):
    return operation_of(reply)["outcome"]


async def block(desk, caller, count):
    script = {"script": [["wait", "go"], "reply"]}
    calls = [asyncio.create_task(caller.call("write", script | {"n": n})) for n in range(count)]
    await desk.reaches("go", count)
    return asyncio.gather(*calls)


def gateway_runs_first(monkeypatch, code):
    monkeypatch.setattr(support, "COUNTERFOIL", [*support.COUNTERFOIL])
    support.COUNTERFOIL[-1] = f"{code}; {support.COUNTERFOIL[-1]}"


@pytest.mark.parametrize("limit", [2, 3, 20, 10_000])
def test_each_greedy_principal_leaves_room_for_the_next(limit):
    taken, held = 0, []
    while taken < limit:
        own = 0
        while is_within_share(own, taken, limit):
            own, taken = own + 1, taken + 1
        held.append(own)
    assert (held[0], len(held), taken) == ((limit + 1) // 2, limit.bit_length(), limit)


def test_a_rate_allows_a_minutes_calls_at_once_and_says_when_the_next_is_allowed():
    rate = Rate(7)
    assert [rate.take("ann", 1000.1) for _ in range(7)] == [0] * 7
    wait_s = rate.take("ann", 1000.1)
    assert wait_s == pytest.approx(60 / 7)
    assert rate.take("bob", 1000.1) == rate.take("ann", 1000.1 + wait_s) == 0
    assert rate.take("ann", 1000.1 + wait_s) > 0
    assert [rate.take("ann", 9000) > 0 for _ in range(8)] == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("tokens", "limits", "share"),
    [
        (TOKENS, {"max_in_flight": 20}, 10),
        (TOKENS, {"calls_per_principal": 3}, 3),
        ({"ann": TOKENS["ann"]}, {"max_in_flight": 4}, 4),
        (TOKENS, {"max_in_flight": 1, "calls_per_principal": 5}, 1),
    ],
    ids=["by default", "as set", "alone", "a limit of one, below the share"],
)
async def test_calls_in_flight(bench, tokens, limits, share):
    desk = bench.server()
    await bench.serve_http(http={"tokens": tokens}, limits=limits)
    ann, *others = [bench.caller(MODERN, token=token) for token in tokens.values()]
    blocked = await block(desk, ann, share)

    refusal = await ann.call("write")

    assert (outcome_of(refusal), desk.effects) == ("not_executed", [])
    assert f"limit of {share} calls in flight" in text_of(refusal)
    assert "Call again" in text_of(refusal)
    for bob in others:
        assert outcome_of(await bob.call("write")) == "executed"
    desk.open("go")
    await blocked
    assert outcome_of(await ann.call("write")) == "executed"


async def test_a_rate_is_each_principals_own(bench):
    desk = bench.server()
    policy = {"desk": {"tools": {"read": {"effect": "read"}}}}
    await bench.serve_http(http={"tokens": TOKENS}, limits={"calls_per_minute": 1}, servers=policy)
    ann, bob = [bench.caller(MODERN, token=token) for token in TOKENS.values()]

    replies = [await caller.call("write") for caller in (ann, ann, bob)]

    assert [*map(outcome_of, replies)] == ["executed", "not_executed", "executed"]
    assert 0 < int(text_of(replies[1]).split("Call again in ")[1].split()[0]) <= 60
    made_up = f"counterfoil:{'0' * 36}:1"
    assert "error" in await ann.call("write", requestState=made_up)
    assert "calls a minute" in text_of(await ann.call("read", requestState=made_up))
    assert len(desk.received("tools/call")) == 2


async def test_other_requests_and_sessions(bench, monkeypatch):
    gateway_runs_first(
        monkeypatch, "import counterfoil.gateway.gateway as g; g.MAX_OTHER_REQUESTS = 4"
    )
    desk = bench.server(scripts={"resources/read": [["wait", "go"], "serve"]})
    await bench.serve_http(http={"tokens": TOKENS, "max_sessions": 1})
    ann, bob = [await bench.caller(token=token).greet() for token in TOKENS.values()]
    reads = [asyncio.create_task(ann.request("resources/read", {"uri": "a:b"})) for _ in range(2)]
    await desk.reaches("go", 2)

    for method, status in (("ping", 503), ("initialize", 429)):
        refusal = await ann.send(method)
        error = (await refusal.json())["error"]
        assert (refusal.status, refusal.headers["Retry-After"]) == (status, "1")
        assert error["data"]["counterfoil/operation"]["outcome"] == "not_executed"
    assert (await bob.request("ping"))["result"] == {}
    desk.open("go")
    await asyncio.gather(*reads)
    assert (await ann.request("ping"))["result"] == {}


async def test_sockets(bench, monkeypatch):
    files = 80, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    gateway_runs_first(monkeypatch, f"import resource as r; r.setrlimit(r.RLIMIT_NOFILE, {files})")
    bench.server(http=True)
    await bench.serve_http(http={"tokens": TOKENS, "max_idle_connections": 2})
    address, writers = urlsplit(bench.url), []

    async def connect():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        writers.append(writer)
        return reader, writer

    async def stays_open(name, connection=None, path="/metrics"):
        reader, writer = connection or await connect()
        head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKENS[name]}"
        writer.write(f"{head}\r\n\r\n".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).decode()
        await reader.readexactly(int(answer.split("content-length: ")[1].split()[0]))
        return "connection: close" not in answer

    his = await connect()
    assert await stays_open("bob", his)
    assert [await stays_open("ann") for _ in range(4)] == [True, True, False, False]
    assert not await stays_open("ann", path="/mcp")  # A refusal closes no other socket either.
    silent = [await connect() for _ in range(3)]
    async with asyncio.timeout(60):
        assert await silent[0][0].read() == b""
    assert await stays_open("bob", his)

    ann, bob = [bench.caller(MODERN, token=token) for token in TOKENS.values()]
    session = (await bench.caller(token=TOKENS["ann"]).greet()).headers["Mcp-Session-Id"]
    listening = [await ann.send("subscriptions/listen", {"notifications": {}}) for _ in range(21)]
    assert [response.status for response in listening] == [200] * 20 + [429]
    assert "Try again when" in (await messages_of(listening[-1]))[0]["error"]["message"]
    assert outcome_of(await bob.call("write")) == "executed"
    her_session = bench.caller(token=TOKENS["ann"])
    her_session.headers["Mcp-Session-Id"] = session
    assert [(await her_session.post(each)).status for each in (stop(1), ANSWER)] == [202, 202]
    assert (await her_session.send("ping")).status == 429
    for each in (*writers, *listening):
        each.close()


async def test_stop_and_a_refusal_go_ahead_of_a_backlog(bench, monkeypatch):
    # ann counts as flooding, and her backlog stands still until bob's call is answered.
    gateway_runs_first(
        monkeypatch,
        "from counterfoil.gateway.http import turns as t; init = t.Turns.__init__;"
        " t.Turns.__init__ = lambda self: init(self) or self._flooded_at.update(ann=1e18);"
        " t.MAX_BACKLOG, t.LONGEST_PAUSE_SECONDS, t.PAUSE_PER_CPU_SECOND = 5, 3600, 0",
    )
    desk = bench.server()
    gateway = await bench.serve_http(http={"tokens": TOKENS})
    address = urlsplit(bench.url)
    connections = [await asyncio.open_connection(address.hostname, address.port) for _ in range(9)]
    ann, bob = [await bench.caller(token=token).greet() for token in TOKENS.values()]
    slow = {"name": "write", "arguments": {"script": [["wait", "never"], "reply"]}}
    running = asyncio.create_task(ann.send("tools/call", slow, id="running"))
    await desk.reaches("never")
    his = await block(desk, bob, 1)

    async def head_of(reader):
        return (await reader.readuntil(b"\r\n\r\n")).decode()

    gateway.process.send_signal(signal.SIGSTOP)  # so that it reads them all in one pass
    await asyncio.to_thread(os.waitid, os.P_PID, gateway.process.pid, os.WSTOPPED | os.WNOWAIT)
    for number, (_, writer) in enumerate(connections):
        params = {"name": "write", "arguments": {"flood": number}}
        body = json.dumps(
            {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        )
        headers = {"Host": "localhost", "Content-Type": "application/json", **ann.headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(
            f"POST /mcp HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
    gateway.process.send_signal(signal.SIGCONT)
    heads = [asyncio.create_task(head_of(reader)) for reader, _ in connections]
    async with asyncio.timeout(60):
        early = [await head for head in itertools.islice(asyncio.as_completed(heads), 5)]
        assert sorted(head.split()[1] for head in early) == ["200"] * 2 + ["429"] * 3
        assert sum("retry-after: 1" in head for head in early) == 3

        _, *unwanted = [number for number, head in enumerate(heads) if not head.done()]
        for request_id in ("running", *unwanted):
            assert (await ann.post(stop(request_id))).status == 202
        await running
        await bench.recorded("stopped")
        assert sum(head.done() for head in heads) == 5
        desk.open("go")
        await asyncio.gather(his, *heads)

    assert [heads[number].result().split()[1] for number in unwanted] == ["202"] * 3
    assert sum("flood" in str(call) for call in desk.received("tools/call")) == 3
    assert (
        outcome_of(await ann.request("tools/call", {"name": "read"}, id=unwanted[0])) == "executed"
    )
    for _, writer in connections:
        writer.close()


async def test_parallel_calls_are_no_flood_and_a_scraper_slows_nobody(monkeypatch):
    for name in ("BURST_SECONDS", "SHORTEST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(turns, name, 3600)
    for is_mcp, count in ((True, 30), (False, 1000)):
        door = turns.Turns()
        door.ask("bob", is_mcp=is_mcp)
        _, *waiting = [door.ask("ann") for _ in range(count)]

        assert not door.is_full("ann")
        await asyncio.wait_for(asyncio.gather(*waiting), 60)


async def test_a_request_does_not_wait_behind_another_principals_flood():
    door, started = turns.Turns(), []

    async def request(principal, number):
        if turn := door.ask(principal):
            await turn
        started.append((principal, number))

    flood = [request("ann", number) for number in range(30)]
    await asyncio.gather(*flood, request("bob", 0), request("bob", 1))

    assert started.index(("bob", 1)) <= 2 + turns.STARTS_PER_PASS
    assert [number for principal, number in started if principal == "ann"] == [*range(30)]


@pytest.mark.parametrize("bob_is_about", [False, True])
async def test_a_flood_is_slowed_only_for_a_calm_principal(monkeypatch, bob_is_about):
    for name in ("FLOOD_SECONDS", "SHORTEST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(turns, name, 3600)
    door = turns.Turns()
    if bob_is_about:
        door.ask("bob")
        door.answered("bob")
    _, *waiting = [door.ask("ann") for _ in range(100)]

    for _ in range(30):
        await asyncio.sleep(0)

    assert sum(turn.done() for turn in waiting) == (1 if bob_is_about else 99)


async def test_a_flood_gives_way_to_a_calm_request_until_that_is_answered(monkeypatch):
    for name in ("FLOOD_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(turns, name, 3600)
    monkeypatch.setattr(turns, "SHORTEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(turns, "PAUSE_PER_CPU_SECOND", 0)
    door = turns.Turns()
    _, *waiting = [door.ask("ann") for _ in range(100)]
    door.ask("bob")

    for _ in range(30):
        await asyncio.sleep(0)
    assert sum(turn.done() for turn in waiting) == 1

    door.answered("bob")
    await asyncio.wait_for(asyncio.gather(*waiting), 60)
