"""What the gateway does for each kind of client. `tests/clients` runs the real ones."""

import asyncio
import json

import jsonschema
import pytest

from counterfoil.clients import UNKNOWN_CLIENT, profile_named
from tests.support.gateway import LEGACY, MODERN, operation_of, text_of
from tests.support.upstream import eventually

GEMINI, ABORTED = "gemini-cli-mcp-client", "AbortError: The operation was aborted."
SLOW = {"script": ["effect", ["wait", "reply"], "reply"]}
OPEN = {"type": "object", "properties": {"pid": {"type": "integer"}}}
CLOSED = {
    "type": "object",
    "properties": {"arguments": {}, "answers": {}, "pid": {}},
    "additionalProperties": False,
}


def shown(reply):
    """What the model of Codex or Claude Code gets."""
    structured = reply["result"].get("structuredContent")
    return text_of(reply) if structured is None else json.dumps(structured)


async def stop_a_write(bench, gateway, desk, tool="write"):
    call = gateway.send_call(tool, SLOW)
    await desk.reaches("reply")
    gateway.cancel(call)
    await bench.recorded("cancel_sent")
    return (await bench.histories())[-1].operation.id


@pytest.mark.parametrize(
    ("client", "after_s", "effects"),
    [
        (GEMINI, profile_named(GEMINI).may_leave_silently_after_s, 1),
        ("claude-code", profile_named(GEMINI).may_leave_silently_after_s, 2),
        ("some-client", UNKNOWN_CLIENT.may_leave_silently_after_s, 1),
    ],
)
async def test_a_slow_reply_is_given_again_to_a_client_that_may_have_left(
    bench, client, after_s, effects
):
    desk = bench.server()
    gateway = await bench.serve_client(client)
    call = gateway.send_call("write", SLOW)
    await desk.reaches("reply")
    await asyncio.sleep(after_s)
    desk.open("reply")
    await gateway.reply(call)

    repeat = await gateway.call("write", SLOW)

    assert len(desk.effects) == effects
    assert operation_of(repeat)["replayed"] == (effects == 1)
    await gateway.call("write", SLOW)
    assert len(desk.effects) == effects + 1


@pytest.mark.parametrize(
    ("client", "reason", "effects"),
    [("opencode", ABORTED, 2), ("opencode", "Request timed out", 1), ("some-client", ABORTED, 1)],
)
async def test_a_cancellation_after_the_reply_counts_unless_it_is_a_habit(
    bench, client, reason, effects
):
    desk = bench.server()
    gateway = await bench.serve_client(client)
    call = (await gateway.call("write"))["id"]
    for each in (reason, ABORTED):
        gateway.notify("notifications/cancelled", {"requestId": call, "reason": each})

    await gateway.call("write")

    assert len(desk.effects) == effects


@pytest.mark.parametrize("schema", [None, OPEN, CLOSED, {"type": "object", "allOf": [CLOSED]}])
async def test_a_recorded_reply_says_so_where_only_its_structure_is_shown(bench, schema):
    desk = bench.server(tools=[{"name": "write", "outputSchema": schema}])
    gateway = await bench.serve_client("codex-mcp-client")
    gateway.cancel((await gateway.call("write", {"title": "Printer"}))["id"])

    repeat = await gateway.call("write", {"title": "Printer"})

    assert len(desk.effects) == 1
    assert "did not run again" in shown(repeat)
    assert "Printer" in shown(repeat)
    assert repeat["result"].get("isError", False) == (schema not in (None, OPEN))
    if not repeat["result"].get("isError"):
        jsonschema.validate(repeat["result"]["structuredContent"], schema or {})


async def test_the_structure_is_left_alone_for_other_clients(bench):
    bench.server()
    gateway = await bench.serve()
    first = await gateway.call("write")
    gateway.cancel(first["id"])

    repeat = await gateway.call("write")

    assert "did not run again" in text_of(repeat)
    assert repeat["result"]["structuredContent"] == first["result"]["structuredContent"]


async def test_the_next_result_tells_of_a_stopped_call_and_then_of_its_end(bench):
    desk = bench.server()
    gateway = await bench.serve_client("claude-code")
    stopped = await stop_a_write(bench, gateway, desk)

    first, second = await gateway.call("read"), await gateway.call("read")
    desk.open("reply")
    await bench.recorded("replied")
    third, fourth = await gateway.call("read"), await gateway.call("read")

    assert all(words in shown(first) for words in ("Unconfirmed", stopped))
    assert all(words in shown(third) for words in ("Executed", stopped))
    assert text_of(second) == text_of(fourth) == "done"
    assert operation_of(await gateway.call("write", SLOW))["replayed"]


async def test_a_notice_waits_for_a_result_that_can_show_it(bench):
    tools = [{"name": "write"}, {"name": "strict", "outputSchema": CLOSED}]
    desk = bench.server(tools=tools)
    gateway = await bench.serve_client("claude-code")
    stopped = await stop_a_write(bench, gateway, desk)

    strict = (await gateway.call("strict"))["result"]

    jsonschema.validate(strict["structuredContent"], CLOSED)
    assert stopped in shown(await gateway.call("write"))


async def test_a_notice_is_for_its_own_window_until_that_has_gone(bench):
    desk = bench.server()
    gateway = await bench.serve()
    stopped = await stop_a_write(bench, gateway, desk)

    assert text_of(await (await bench.serve()).call("read")) == "done"
    await gateway.kill()
    assert stopped in text_of(await (await bench.serve()).call("read"))


async def test_a_notice_does_not_let_a_hold_lapse(bench):
    desk = bench.server()
    gateway = await bench.serve(servers={"desk": {"tools": {"write": {"hold": 0}}}})
    stopped = await stop_a_write(bench, gateway, desk)
    assert stopped in text_of(await gateway.call("read"))

    assert operation_of(await gateway.call("write", SLOW))["id"] == stopped
    assert [effect["tool"] for effect in desk.effects] == ["write", "read"]


async def test_a_stopped_read_needs_no_notice(bench):
    desk = bench.server()
    gateway = await bench.serve()
    await stop_a_write(bench, gateway, desk, "read")

    assert text_of(await gateway.call("write")) == "done"


async def test_the_status_tool_of_one_wrapped_server_lists_the_calls_of_another(bench):
    desk, _ = bench.server(), bench.server("mail")
    stopped = await stop_a_write(bench, await bench.serve("--server", "desk"), desk)
    mail = await bench.serve("--server", "mail")

    for arguments in ({}, {"operation_id": stopped}):
        status = await mail.call("counterfoil_status", arguments)
        (listed,) = status["result"]["structuredContent"]["operations"]
        assert (listed["id"], listed["outcome"]) == (stopped, "unconfirmed")
        assert "script" not in json.dumps(status)


async def test_a_client_that_gives_up_on_discovery_keeps_the_server_that_it_started(bench):
    desk = bench.server(scripts={"server/discover": [["wait", "up"], "serve"]})
    gateway = await bench.serve(version=None)
    gateway.version = MODERN
    discovery = gateway.send("server/discover")
    await desk.reaches("up")

    gateway.version = LEGACY
    greeting = asyncio.create_task(gateway.greet())
    assert "error" in await gateway.reply(discovery)
    desk.open("up")
    await greeting
    await gateway.call("write")

    await eventually(lambda: desk.effects)
    assert len(desk.pids) == 1
