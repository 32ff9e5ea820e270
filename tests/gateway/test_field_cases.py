"""Failures that users have reported against other gateways, each through a real process."""

import asyncio
import json
import subprocess
import sys

import pytest

from counterfoil.wire.messages import MAX_SERVER_MESSAGE_BYTES
from tests.support.gateway import (
    operation_of,
    running_gateway,
    serve_command,
    text_of,
    write_config,
)
from tests.support.upstream import eventually


def held(gate="go"):
    return {"script": ["effect", ["wait", gate], "reply"]}


async def test_a_call_repeated_after_our_timeout_has_one_effect(bench):
    desk = bench.server()
    gateway = await bench.serve(servers={"desk": {"tools": {"write": {"timeout": "1s"}}}})
    await gateway.tool_names()

    first, second = [await gateway.call("write", held()) for _ in range(2)]
    await gateway.call("read")

    assert [effect["tool"] for effect in desk.effects] == ["write", "read"]
    assert len(desk.received("notifications/cancelled")) == 1
    assert operation_of(first)["outcome"] == operation_of(second)["outcome"] == "unconfirmed"
    assert first["result"]["isError"]
    assert second["result"]["isError"]


async def test_an_error_is_passed_on_and_an_exit_is_unconfirmed_and_never_resent(bench):
    desk = bench.server()
    gateway = await bench.serve()

    errored = await gateway.call("write", {"script": ["effect", ["error", -7, "No room"]]})
    exited = await gateway.call("write", {"script": ["effect", "exit"]})
    later = await gateway.call("read")

    assert [effect["tool"] for effect in desk.effects] == ["write", "write", "read"]
    assert len(desk.pids) == 2
    assert errored["error"] == {"code": -7, "message": "No room"}
    assert operation_of(exited)["outcome"] == "unconfirmed"
    assert "restarted" in text_of(later)


async def test_a_call_sent_twice_has_one_effect_and_two_answers(bench):
    desk = bench.server()
    gateway = await bench.serve()

    gateway.send_call("write", held(), id=1)
    await desk.reaches("go")
    gateway.send_call("write", held(), id=2)
    await gateway.call("read")
    desk.open("go")
    replies = [await gateway.reply(1), await gateway.reply(2)]
    await gateway.close()

    assert [effect["tool"] for effect in desk.effects] == ["write", "read"]
    assert all("done" in text_of(reply) for reply in replies)
    assert [operation_of(reply)["replayed"] for reply in replies] == [False, True]
    evidence = (await bench.histories())[0].evidence
    assert [e.request_id for e in evidence if e.kind in ("requested", "joined")] == [1, 2]


async def test_keyed_calls_sent_again_after_kill_9_have_one_effect_each(bench):
    desk = bench.server()
    gateway = await bench.serve()
    await gateway.call("write", {"n": "A"}, key="A")
    gateway.send_call("write", held(), key="B")
    await desk.reaches("go")
    await gateway.kill()

    gateway = await bench.serve()
    a = await gateway.call("write", {"n": "A"}, key="A")
    b = await gateway.call("write", held(), key="B")

    assert len(desk.effects) == 2
    assert (operation_of(a)["outcome"], operation_of(a)["replayed"]) == ("executed", True)
    assert a["result"]["structuredContent"]["arguments"] == {"n": "A"}
    assert operation_of(b)["outcome"] == "unconfirmed"


async def test_a_late_reply_settles_its_own_call_and_not_the_next(bench):
    desk = bench.server(tools=[{"name": "hasty"}, {"name": "patient"}])
    gateway = await bench.serve(servers={"desk": {"tools": {"hasty": {"timeout": "1s"}}}})
    await gateway.tool_names()

    first = await gateway.call("hasty", held("one"))
    second = gateway.send_call("patient", held("two"))
    await desk.reaches("two")
    desk.open("one")
    await bench.recorded("replied")
    desk.open("two")
    second = await gateway.reply(second)

    assert len(desk.pids) == 1
    assert operation_of(first)["outcome"] == "unconfirmed"
    assert second["result"]["structuredContent"]["arguments"] == held("two")
    assert [each.operation.outcome for each in await bench.histories()] == ["executed"] * 2


async def test_noise_on_stdout_and_a_flood_on_stderr_do_not_reach_the_caller(bench):
    bench.server()
    gateway = await bench.serve()
    noise = [["raw", "ready"], ["raw", ""], ["raw", "42"], ["stderr", "e", 2**20]]
    unasked = ["raw", '{"jsonrpc":"2.0","id":"nobody","result":{}}']

    reply = await gateway.call("write", {"script": [*noise, unasked, "reply", "reply"]})
    died = await gateway.call("write", {"script": [["stderr", "last words\n"], "exit"]})

    assert text_of(reply) == "done"
    assert await gateway.logged("desk.*ready")
    assert "last words" in text_of(died)
    assert len(text_of(died)) < 10_000
    assert gateway.messages.items == []


async def test_large_results_arrive_whole_and_one_over_the_limit_is_honest(bench):
    bench.server()
    gateway = await bench.serve()

    for size in (132_000, 5 * 2**20, 32 * 10**6):
        reply = await gateway.call("write", {"script": ["effect", ["sized", size]]})
        assert size - 100 < text_of(reply).count("x") < size
    over = await gateway.call(
        "write", {"script": ["effect", ["sized", MAX_SERVER_MESSAGE_BYTES + 1]]}
    )

    assert "80 MiB" in text_of(over)
    assert operation_of(over)["outcome"] != "not_executed"
    assert text_of(await gateway.call("write")).startswith("done")


@pytest.mark.parametrize("limit", [64, 40])
async def test_long_names_fit_stay_distinct_and_survive_a_restart(bench, limit):
    long = ["t" * 59 + "a", "t" * 59 + "b"]
    server = bench.server("s" * 24, tools=[{"name": name} for name in long])
    bench.server("other", tools=[])
    first = await bench.serve(max_tool_name_length=limit)
    names = (await first.tool_names())[:2]
    await first.close()

    second = await bench.serve(max_tool_name_length=limit)
    for name in names:
        await second.call(name)

    assert max(map(len, names)) <= limit
    assert [effect["tool"] for effect in server.effects] == long
    assert (await second.tool_names())[:2] == names


async def test_tools_that_come_one_to_a_page_are_all_listed_and_callable(bench):
    desk = bench.server(tools=[{"name": name} for name in "abc"], page_size=1)
    gateway = await bench.serve()

    assert await gateway.tool_names() == ["a", "b", "c", "counterfoil_status"]
    for name in "abc":
        await gateway.call(name)
    assert [effect["tool"] for effect in desk.effects] == ["a", "b", "c"]


async def test_a_forgotten_session_is_renewed_once_and_a_500_is_not_resent(bench):
    desk = bench.server(http=True)
    gateway = await bench.serve()
    await gateway.tool_names()

    desk.configure(epoch=1)
    replies = await asyncio.gather(*(gateway.call("write", {"n": n}) for n in range(5)))
    broken = await gateway.call("write", {"n": 5, "script": ["effect", ["status", 500]]})

    assert sorted(effect["arguments"]["n"] for effect in desk.effects) == [0, 1, 2, 3, 4, 5]
    assert len(desk.received("initialize")) == 2
    assert {operation_of(reply)["outcome"] for reply in replies} == {"executed"}
    assert operation_of(broken)["outcome"] == "unconfirmed"


async def test_large_integers_keep_every_digit(bench):
    desk = bench.server(scripts={"write": ["effect", ["wait", "go"], "reply"]})
    gateway = await bench.serve()
    numbers = [2**53, 2**53 + 1, 2**64 + 1]

    for number in numbers:
        gateway.send_call("write", {"n": number}, id=number)
    await desk.reaches("go", times=3)
    desk.open("go")
    replies = [await gateway.reply(number) for number in numbers]

    assert sorted(effect["arguments"]["n"] for effect in desk.effects) == numbers
    assert [reply["result"]["structuredContent"]["arguments"]["n"] for reply in replies] == numbers
    stored = b"".join(history.arguments for history in await bench.histories())
    assert all(b"%d" % number in stored for number in numbers)


async def test_a_missing_and_a_silent_server_do_not_keep_the_healthy_one_from_serving(bench):
    healthy = bench.server("healthy")
    bench.entries["missing"] = {"command": str(bench.directory / "no-such-program")}
    bench.entries["silent"] = {"command": sys.executable, "args": ["-c", "open(0).read()"]}
    gateway = await bench.serve()

    listed = (await gateway.request("tools/list"))["result"]
    await gateway.call("healthy__write")

    assert len(healthy.effects) == 1
    assert [tool["name"] for tool in listed["tools"]][:2] == ["healthy__write", "healthy__read"]
    failures = listed["_meta"]["counterfoil/failures"]
    assert set(failures) == {"missing", "silent"}
    assert "no-such-program" in failures["missing"]
    assert await gateway.logged("missing.*no-such-program")
    assert await gateway.logged("silent.*not")


async def test_a_credential_that_a_server_echoes_is_not_stored(bench, tmp_path):
    desk, token = bench.server(), "canary-0123456789"
    entry = {**desk.entry, "env": {"API_TOKEN": token}}
    desk.configure(scripts={"write": ["effect", ["error", -7, f"{token} has expired"]]})
    config, ledger = write_config(tmp_path / "own.json", {"desk": entry}), tmp_path / "own.db"
    async with running_gateway(config, ledger) as gateway:
        assert token in (await gateway.call("write", key="k"))["error"]["message"]
        assert "[redacted] has expired" in text_of(await gateway.call("write", key="k"))
    assert token.encode() not in ledger.read_bytes()


async def test_a_reply_that_was_not_written_whole_before_a_kill_is_given_again(bench):
    desk = bench.server()
    bench.configure()
    arguments = {"script": ["effect", ["sized", 900_000]]}  # more than a pipe holds
    call = {"name": "write", "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(serve_command(bench.config, bench.ledger), **pipes) as process:
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        assert process.stdout.read(1) == b"{"
        # This write's commits carry along whatever was noted of the first.
        request["id"], call["arguments"] = 2, {"script": ["effect", "reply"]}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        await eventually(lambda: len(desk.effects) == 2)
        process.kill()

    again = await (await bench.serve()).call("write", arguments)

    assert len(desk.effects) == 2
    assert operation_of(again)["replayed"] is True


async def test_an_app_reaches_its_tool_by_the_name_that_its_own_server_gives_it(bench):
    def tool(name, **ui):
        return {"name": name, "_meta": {"ui": ui}}

    shared = tool("refresh", visibility=["app"])
    tools = [
        tool("move_card", visibility=["app"]),
        tool("show_board", resourceUri="ui://board"),
        tool("plan", visibility=["model"]),
        {"name": "write"},
        shared,
    ]
    desk, mail = bench.server(tools=tools), bench.server("mail", tools=[shared])
    gateway = await bench.serve()

    replies = [await gateway.call(each["name"]) for each in tools]

    assert [effect["tool"] for effect in desk.effects + mail.effects] == ["move_card", "show_board"]
    assert all("Unknown tool" in reply["error"]["message"] for reply in replies[2:])
