"""One principal meets a limit of its own, and the others are served."""

import asyncio
import resource
from urllib.parse import urlsplit

import pytest

from counterfoil.gateway.http import turns
from counterfoil.operations.shares import Rate, is_within_share
from tests.support import gateway as support
from tests.support.gateway import MODERN, operation_of, text_of
from tests.support.gateway_http import messages_of

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}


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
    ],
    ids=["by default", "as set", "alone"],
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
    await bench.serve_http(http={"tokens": TOKENS}, limits={"calls_per_minute": 1})
    ann, bob = [bench.caller(MODERN, token=token) for token in TOKENS.values()]

    replies = [await caller.call("write") for caller in (ann, ann, bob)]

    assert [*map(outcome_of, replies)] == ["executed", "not_executed", "executed"]
    assert 0 < int(text_of(replies[1]).split("Call again in ")[1].split()[0]) <= 60
    assert len(desk.effects) == 2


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

    async def stays_open(name, connection=None):
        reader, writer = connection or await connect()
        head = f"GET /metrics HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKENS[name]}"
        writer.write(f"{head}\r\n\r\n".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).decode()
        await reader.readexactly(int(answer.split("content-length: ")[1].split()[0]))
        return "connection: close" not in answer

    his = await connect()
    assert await stays_open("bob", his)
    assert [await stays_open("ann") for _ in range(4)] == [True, True, False, False]
    silent = [await connect() for _ in range(3)]
    async with asyncio.timeout(60):
        assert await silent[0][0].read() == b""
    assert await stays_open("bob", his)

    ann, bob = [bench.caller(MODERN, token=token) for token in TOKENS.values()]
    listening = [await ann.send("subscriptions/listen", {"notifications": {}}) for _ in range(21)]
    assert [response.status for response in listening] == [200] * 20 + [429]
    assert "Try again when" in (await messages_of(listening[-1]))[0]["error"]["message"]
    assert outcome_of(await bob.call("write")) == "executed"
    for each in (*writers, *listening):
        each.close()


async def test_a_request_does_not_wait_behind_another_principals_flood():
    door, started = turns.Turns(), []

    async def request(principal, number):
        if turn := door.ask(principal):
            await turn
        started.append((principal, number))

    flood = [request("ann", number) for number in range(30)]
    await asyncio.gather(*flood, request("bob", 0), request("bob", 1))

    assert started.index(("bob", 1)) <= 3
    assert [number for principal, number in started if principal == "ann"] == [*range(30)]


@pytest.mark.parametrize("bob_is_about", [False, True])
async def test_a_flood_is_slowed_only_for_a_calm_principal(monkeypatch, bob_is_about):
    for name in ("FLOOD_SECONDS", "SHORTEST_PAUSE_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(turns, name, 3600)
    door = turns.Turns()
    if bob_is_about:
        door.ask("bob")
        door.answered("bob")
    _, *waiting = [door.ask("ann") for _ in range(30)]

    for _ in range(30):
        await asyncio.sleep(0)

    assert sum(turn.done() for turn in waiting) == (1 if bob_is_about else 29)


async def test_a_flood_gives_way_to_a_calm_request_until_that_is_answered(monkeypatch):
    for name in ("FLOOD_SECONDS", "LONGEST_PAUSE_SECONDS"):
        monkeypatch.setattr(turns, name, 3600)
    monkeypatch.setattr(turns, "SHORTEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(turns, "PAUSE_PER_CPU_SECOND", 0)
    door = turns.Turns()
    _, *waiting = [door.ask("ann") for _ in range(30)]
    door.ask("bob")

    for _ in range(30):
        await asyncio.sleep(0)
    assert sum(turn.done() for turn in waiting) == 1

    door.answered("bob")
    await asyncio.wait_for(asyncio.gather(*waiting), 60)
