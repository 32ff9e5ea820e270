"""What a caller on stdio may send, in either era, and what comes back."""

import asyncio
import json
import select

import psutil
import pytest

from counterfoil.wire.messages import MAX_DEPTH
from tests.support.gateway import LEGACY, MODERN, modern_meta, operation_of, text_of
from tests.support.upstream import eventually

ERAS = {"legacy": LEGACY, "modern": MODERN}
HELD = {"script": ["effect", ["wait", "go"], "reply"]}


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("caller_era", ERAS)
async def test_unknown_fields_progress_and_logs_pass_between_any_eras(
    bench, caller_era, server_era
):
    tool = {"name": "write", "inputSchema": {"type": "object"}, "x-new": [1], "_meta": {"a/b": 2}}
    desk = bench.server(eras=[server_era], tools=[tool])
    gateway = await bench.serve(version=ERAS[caller_era])
    result = {"content": [{"type": "text", "text": "é", "x": 1}], "x-new": 3, "_meta": {"c/d": 4}}
    logs = [["notify", "notifications/message", {"level": level}] for level in ("debug", "error")]
    script = [["progress", 1], *logs, ["result", result]]
    meta = {"progressToken": "mine", "e/f": 5}
    if caller_era == "modern":
        meta["io.modelcontextprotocol/logLevel"] = "error"

    listed = (await gateway.request("tools/list"))["result"]
    reply = await gateway.call("write", {"script": script}, meta=meta, extra=6)

    assert gateway.greeting["instructions"] == "Mind the gap."
    assert "logging" in gateway.greeting["capabilities"]
    assert listed["tools"][0] == tool
    sent = desk.received("tools/call")[0]["params"]
    assert (sent["extra"], sent["_meta"]["e/f"]) == (6, 5)
    assert reply["result"]["_meta"].pop("counterfoil/operation")["outcome"] == "executed"
    assert reply["result"] == result | (
        {"resultType": "complete"} if caller_era == "modern" else {}
    )
    progress = await gateway.incoming("notifications/progress")
    assert progress["params"] == {"progressToken": "mine", "progress": 1}
    levels = [message["params"]["level"] for message in gateway.messages.items]
    assert levels == (["error"] if caller_era == "modern" else ["debug", "error"])


@pytest.mark.parametrize("version", ["2024-11-05", "2025-06-18", "1999-01-01"])
async def test_the_handshake_agrees_on_the_callers_version_or_our_latest(bench, version):
    bench.server()
    gateway = await bench.serve(version=version)
    assert gateway.greeting["protocolVersion"] == (LEGACY if version < "2" else version)


async def test_ids_come_back_as_they_were_sent_and_one_is_not_the_string_one(bench):
    desk = bench.server()
    gateway = await bench.serve()
    for id in (0, "", -5, 1.5, 10**40, "é\ud800" * 500):
        assert text_of(await gateway.call("write", id=id)) == "done"

    gateway.send_call("write", HELD | {"n": 1}, id=1)
    gateway.send_call("write", HELD | {"n": 2}, id="1")
    await desk.reaches("go", times=2)
    gateway.cancel("1")
    await bench.recorded("cancel_sent")
    desk.open("go")

    assert (await gateway.reply(1))["result"]["structuredContent"]["arguments"]["n"] == 1
    await gateway.request("ping")
    assert gateway.messages.items == []


async def test_a_batch_is_answered_with_one_array(bench):
    bench.server()
    gateway = await bench.serve(version="2025-03-26")
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "write"}}
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}

    gateway.write([notification])
    gateway.write(
        [call | {"id": 1}, notification, {"jsonrpc": "2.0", "id": 2, "method": "ping"}, 7]
    )
    replies = {reply["id"]: reply for reply in await gateway.messages.take(lambda _: True)}

    assert replies.keys() == {1, 2, None}
    assert text_of(replies[1]) == "done"
    assert replies[None]["error"]["code"] == -32600


async def test_bad_requests_are_refused_by_name_and_nothing_is_sent(bench):
    desk = bench.server()
    gateway = await bench.serve(limits={"max_message_bytes": 10_000})
    deep = b"[" * MAX_DEPTH + b"]" * MAX_DEPTH
    future = modern_meta() | {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    cases = [
        ({"name": 5}, "'name' must be a string"),
        ({"name": "write", "arguments": []}, "'arguments' must be a JSON object"),
        ({"name": "write", "_meta": 3}, "_meta must be a JSON object"),
        ({"name": "write", "idempotencyKey": 7}, "must be a string"),
        ({"name": "write", "idempotencyKey": "a", "_meta": {"counterfoil/key": "b"}}, "differ"),
        ({"name": "write", "arguments": {"a": "x" * 10_000}}, "limit of 10000 bytes"),
        ({"name": "write", "_meta": future}, "Unsupported protocol version"),
        (b'{"name":"write","arguments":{"a":%b}}' % deep, f"limit of {MAX_DEPTH} levels"),
        ([], "params must be a JSON object"),
    ]
    for id, (params, why) in enumerate(cases):
        params = params if isinstance(params, bytes) else json.dumps(params).encode()
        gateway.write(b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":%b}' % (id, params))
        assert why in (await gateway.reply(id))["error"]["message"]
    gateway.write(b"hello")
    assert (await gateway.reply(None))["error"]["code"] == -32700
    gateway.notify("tools/call", {"name": "write"})
    for method in ("Tools/Call", "tools/call ", "server/discover"):
        assert (await gateway.request(method, {"name": "write"}))["error"]["code"] == -32601

    assert (await gateway.request("x/new", {"a": 1}))["result"] == {"echo": {"a": 1}}
    assert desk.received("tools/call") == []


async def test_a_key_in_either_place_names_one_operation_and_stays_with_us(bench):
    desk = bench.server()
    gateway = await bench.serve()
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    meta = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}

    first = await gateway.call("write", key="order-17", meta=meta)
    second = await gateway.call("write", idempotencyKey="order-17")

    assert len(desk.effects) == 1
    assert operation_of(second) == operation_of(first) | {"replayed": True}
    assert desk.received("tools/call")[0]["params"]["_meta"] == meta
    assert (await bench.histories())[0].operation.trace_id == trace


@pytest.mark.parametrize("era", ERAS)
async def test_a_cancellation_that_crosses_the_reply_keeps_the_repeat_from_running(bench, era):
    desk = bench.server()
    gateway = await bench.serve(version=ERAS[era])

    await gateway.call("write", id=1)
    gateway.cancel(1)
    repeat = await gateway.call("write", id=2)

    assert len(desk.effects) == 1
    assert operation_of(repeat)["replayed"]
    assert not operation_of(await gateway.call("write", id=3))["replayed"]


async def test_a_call_over_the_limit_in_flight_is_refused_unsent(bench):
    desk = bench.server()
    gateway = await bench.serve(limits={"max_in_flight": 2})
    for n in range(2):
        gateway.send_call("write", HELD | {"n": n})
    await desk.reaches("go", times=2)

    refused = await gateway.call("write")

    assert len(desk.effects) == 2
    assert "limit of 2" in text_of(refused)
    assert operation_of(refused)["outcome"] == "not_executed"


async def test_a_caller_that_does_not_read_is_not_read_either_and_loses_no_reply(bench):
    desk = bench.server()
    gateway = await bench.serve()
    await gateway.tool_names()
    gateway.process.stdout._transport.pause_reading()
    log = json.dumps(
        {"jsonrpc": "2.0", "method": "notifications/message", "params": {"x": "y" * 999}}
    )

    large = gateway.send_call("write", {"script": [["sized", 8 * 2**20]]})
    flood = gateway.send_call("write", {"script": [["wait", "go"], ["raw", log, 20_000], "reply"]})
    output = gateway.process.stdout._transport.get_extra_info("pipe")
    await eventually(lambda: select.select([output], [], [], 0)[0])
    desk.open("go")
    while any(each.operation.outcome == "pending" for each in await bench.histories()):
        await asyncio.sleep(0.02)
    unread = gateway.send_call("write", {"n": "x" * 2**20})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(gateway.process.stdin.drain(), 0.5)
    assert desk.effects == []

    gateway.process.stdout._transport.resume_reading()
    assert all([operation_of(await gateway.reply(id)) for id in (large, flood, unread)])
    assert gateway.messages.items == []


async def test_stdio_loads_no_heavy_library(bench):
    bench.server()
    gateway = await bench.serve()
    await gateway.call("write")
    loaded = " ".join(part.path for part in psutil.Process(gateway.process.pid).memory_maps())
    assert "msgspec" in loaded
    assert not [
        name for name in ("pydantic", "aiohttp", "httptools", "cryptography") if name in loaded
    ]


async def test_a_modern_caller_reaches_a_server_on_the_oldest_transport(bench):
    desk = bench.server(http=True, framing="legacy_sse")
    gateway = await bench.serve(version=MODERN)

    reply = await gateway.call("write")

    assert len(desk.effects) == 1
    assert (text_of(reply), reply["result"]["resultType"]) == ("done", "complete")
