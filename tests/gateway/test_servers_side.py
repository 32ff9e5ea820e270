"""What servers, and the way to them, do to the promise. Each case runs through a real gateway."""

import asyncio
import json
import socket
import struct
import sys
from urllib.parse import urlsplit

import pytest

from tests.support import asking_server
from tests.support.gateway import (
    LEGACY,
    MODERN,
    modern_meta,
    operation_of,
    running_gateway,
    text_of,
    write_config,
)
from tests.support.upstream import eventually

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}


def outcome_of(reply):
    return operation_of(reply)["outcome"]


async def test_a_404_after_the_write_is_not_sent_again_nor_run_again_by_key(bench):
    desk = bench.server(http=True, framing="json", cookie="node=7")
    gateway = await bench.serve()
    gone = '{"jsonrpc":"2.0","id":$ID,"error":{"code":-32001,"message":"Not found"}}'
    for _ in range(2):
        await gateway.call("write", {"script": ["effect", ["status", 404, gone]]}, key="K")
    assert len(desk.effects) == 1

    limited = [["status", 429, "Slow down", {"Retry-After": "1"}]]
    desk.configure(scripts={"write": limited})
    assert "Try again in 1 s" in text_of(await gateway.call("write"))
    desk.configure(scripts={}, epoch=1, forgotten=[401, "Session not found"])
    assert outcome_of(await gateway.call("write")) == "executed"
    assert len(desk.effects) == 2


@pytest.mark.parametrize("http", [False, True])
async def test_what_a_server_writes_is_passed_on_as_utf8_and_stored_without_secrets(
    bench, monkeypatch, http
):
    monkeypatch.setenv("DESK_API_KEY", secret := "/canary+0123456789")
    bench.server(http=http, scripts={"write": [["cp1252", f"Café printer {secret} on fire"]]})
    gateway = await bench.serve()
    reply = await gateway.call("write")
    assert text_of(reply) == f"Caf\ufffd printer {secret} on fire"
    assert outcome_of(reply) == "executed"
    (history,) = await bench.histories()
    assert "Caf\ufffd printer [redacted] on fire" in history.reply.decode()


async def test_a_server_inherits_nothing_that_opens_the_ledger(bench, postgres_url, monkeypatch):
    bench.ledger = postgres_url
    for name in ("PGPASSWORD", "PGPASSFILE", "PGAPPNAME"):
        monkeypatch.setenv(name, "inherited")
    for name in ("desk", "db"):
        bench.server(name, scripts={"write": ["environment"]})
    bench.entries["db"]["env"] = {"PGPASSWORD": "${PGPASSWORD}"}
    gateway = await bench.serve()
    desk, db = [
        (await gateway.call(tool))["result"]["structuredContent"]
        for tool in ("desk__write", "db__write")
    ]
    assert desk.keys() & {"PGPASSWORD", "PGPASSFILE", "PGAPPNAME"} == {"PGAPPNAME"}
    assert db["PGPASSWORD"] == "inherited"


async def test_a_principal_that_holds_its_share_of_a_server_leaves_room_for_another(bench):
    desk = bench.server()
    tokens = {"local": TOKENS["ann"], "bob": TOKENS["bob"]}  # The name earns no exemption.
    await bench.serve_http(http={"tokens": tokens}, limits={"connections_per_principal": 2})
    blocked = []
    for number in (1, 2):
        ann = await bench.caller(token=TOKENS["ann"]).greet()
        script = [["wait", "go"], "reply"]
        blocked.append(asyncio.create_task(ann.call("write", {"n": number, "script": script})))
        await desk.reaches("go", number)

    ann, bob = [await bench.caller(token=token).greet() for token in TOKENS.values()]
    refusal = await ann.call("write")
    assert (outcome_of(refusal), "Try again when" in text_of(refusal)) == ("not_executed", True)
    assert outcome_of(await bob.call("write")) == "executed"
    desk.open("go")
    await asyncio.gather(*blocked)
    assert outcome_of(await ann.call("write")) == "executed"


@pytest.mark.parametrize(
    ("size", "events"), [(16 * 2**20, False), (16 * 2**20, True), (300_000, False)]
)
async def test_a_large_reply_that_the_caller_gives_up_on_does_not_count_as_received(
    bench, size, events
):
    first = [["progress", 1]] if events else []
    desk = bench.server(eras=["modern"], scripts={"write": ["effect", *first, ["sized", size]]})
    await bench.serve_http()
    params = {"name": "write", "arguments": {}, "_meta": modern_meta() | {"progressToken": 1}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    address = urlsplit(bench.url)
    request = (
        f"POST /mcp HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
        f"MCP-Protocol-Version: {MODERN}\r\nMcp-Method: tools/call\r\nMcp-Name: write\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    )
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(request.encode())
    await reader.readexactly(100_000)
    reset = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
    writer.transport.abort()
    await bench.recorded("missed")

    desk.configure(scripts={"write": ["effect", ["sized", size]]})
    retry = operation_of(await bench.caller(MODERN).call("write"))
    assert (retry["outcome"], retry["replayed"], len(desk.effects)) == ("executed", True, 1)
    for effects in (2, 3):  # a large reply that is read to its end does count
        assert not operation_of(await bench.caller(MODERN).call("write"))["replayed"]
        assert len(desk.effects) == effects


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_chain_of_two_gateways_keeps_calls_apart_and_passes_on_outcomes(bench, version):
    desk = bench.server(eras=["legacy", "modern"], tools=[{"name": "write"}, {"name": "pay"}])
    policy = {"desk": {"tools": {"pay": {"approve": True}}}}
    await bench.serve_http(servers=policy, status_tool="inner_status")
    config = write_config(bench.directory / "outer.json", {"inner": {"url": bench.url}})
    async with running_gateway(config, bench.directory / "outer.db", version=version) as outer:
        slow = {"script": ["effect", ["wait", "go"], "reply"]}
        calls = [outer.send_call("write", slow, key=key) for key in ("K1", "K2")]
        await eventually(lambda: len(desk.effects) == 2)
        desk.open("go")
        assert [outcome_of(await outer.reply(each)) for each in calls] == ["executed"] * 2

        assert outcome_of(await outer.call("pay")) == "not_executed"
        for _ in range(2):
            dying = await outer.call("write", {"script": ["effect", "exit"]})
            assert outcome_of(dying) == "unconfirmed"
        inner = (await bench.histories())[-1].operation
        status = await outer.call("inner_status", {"operation_id": inner.id})
    assert (inner.outcome, outcome_of(status), len(desk.effects)) == ("unconfirmed", "executed", 3)


async def test_a_question_and_its_answer_pass_through_a_chain_as_one_call(bench):
    bench.entries["desk"] = {"command": sys.executable, "args": [asking_server.__file__, "modern"]}
    await bench.serve_http()
    config = write_config(bench.directory / "outer.json", {"inner": {"url": bench.url}})
    options = {"version": MODERN, "capabilities": {"elicitation": {}}}
    async with running_gateway(config, bench.directory / "outer.db", **options) as outer:
        question = (await outer.call("book", key="K"))["result"]
        answer = {"action": "accept", "content": {"floor": 3}}
        booked = await outer.call(
            "book",
            key="K",
            requestState=question["requestState"],
            inputResponses=dict.fromkeys(question["inputRequests"], answer),
        )
    assert text_of(booked).startswith("booking 1: floor 3")
    assert [each.operation.outcome for each in await bench.histories()] == ["executed"]


async def test_a_list_of_prompts_ends_at_a_page_that_repeats(bench):
    page = {"prompts": [{"name": "greet"}], "nextCursor": "same"}
    for name in ("desk", "mail"):
        bench.server(
            name, capabilities={"prompts": {}}, scripts={"prompts/list": [["result", page]]}
        )
    listed = (await (await bench.serve()).request("prompts/list"))["result"]["prompts"]
    assert [prompt["name"] for prompt in listed] == ["desk__greet", "mail__greet"]


def numbers_its_task(desk, status, created=None):
    task = {"taskId": "task-1", "status": status, "pollInterval": 50}
    task |= {"createdAt": created} if created else {}
    done = {"content": [{"type": "text", "text": "finished"}]}
    scripts = {"write": [["result", {"task": task}]], "tasks/get": [["result", task]]}
    desk.configure(scripts=scripts | {"tasks/result": [["result", done]]})


@pytest.mark.parametrize("second", ["here", "in an earlier run", "from another client"])
async def test_a_task_id_that_a_restarted_server_gives_again_settles_nothing(bench, second):
    desk = bench.server(capabilities={"tools": {}, "tasks": {}})
    created = "2026-01-01T10:00:00Z" if second == "from another client" else None
    numbers_its_task(desk, "working", created)
    gateway = await bench.serve()
    await gateway.call("write", {"title": "A"}, task={})
    await gateway.call("read", {"script": ["exit"]})
    if second == "from another client":
        numbers_its_task(desk, "completed", "2026-01-01T10:00:07Z")
    else:
        await gateway.call("write", {"title": "B"}, task={})
        numbers_its_task(desk, "completed")
        await bench.recorded("replied")
    if second != "here":
        await gateway.kill()
        gateway = await bench.serve()
    await bench.recorded("lookup_failed")

    assert outcome_of(await gateway.call("write", {"title": "A"})) == "unconfirmed"
    assert (await bench.histories())[0].operation.outcome == "unconfirmed"
