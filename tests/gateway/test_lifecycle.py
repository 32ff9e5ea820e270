"""Stopping and reloading: no call is dropped, and none goes unrecorded."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support.gateway import operation_of, serve_command, text_of
from tests.support.upstream import eventually

HELD = {"script": ["effect", ["wait", "go"], "reply"]}
CHANGED = "notifications/tools/list_changed"


def end(gateway, how):
    if how == "EOF":
        gateway.process.stdin.close()
    else:
        gateway.process.send_signal(getattr(signal, how))


@pytest.mark.parametrize("how", ["EOF", "SIGTERM", "SIGINT"])
async def test_a_call_in_flight_finishes_before_the_gateway_stops(bench, how):
    desk = bench.server()
    gateway = await bench.serve(drain="60s")
    id = gateway.send_call("write", HELD)
    await desk.reaches("go")

    end(gateway, how)
    await gateway.logged("Stopping")
    if how != "EOF":
        assert "shutting down" in (await gateway.call("write"))["error"]["message"]
    desk.open("go")

    assert operation_of(await gateway.reply(id))["outcome"] == "executed"
    assert await gateway.exited() == 0
    assert len(desk.effects) == 1
    assert not psutil.pid_exists(desk.pids[0])


@pytest.mark.parametrize("drain", [0.2, "1h"], ids=["time runs out", "second signal"])
async def test_a_call_that_does_not_finish_is_recorded_and_told_as_unconfirmed(bench, drain):
    desk = bench.server()
    gateway = await bench.serve(drain=drain)
    id = gateway.send_call("write", HELD)
    await desk.reaches("go")

    gateway.process.terminate()
    if drain == "1h":
        await gateway.logged("Stopping")
        gateway.process.terminate()

    assert operation_of(await gateway.reply(id))["outcome"] == "unconfirmed"
    assert await gateway.exited() == 0
    assert [each.operation.outcome for each in await bench.histories()] == ["unconfirmed"]


async def test_a_reply_to_a_client_that_has_gone_is_kept_for_its_next_call(bench):
    desk = bench.server()
    gateway = await bench.serve(drain="60s")
    gateway.send_call("write", HELD)
    await desk.reaches("go")

    gateway.process.stdout._transport.close()
    gateway.process.stdin.close()
    await gateway.logged("Stopping")
    desk.open("go")
    await gateway.exited()
    repeat = await (await bench.serve()).call("write", HELD)

    assert len(desk.effects) == 1
    assert operation_of(repeat)["replayed"]


async def test_a_reply_that_the_client_died_without_reading_is_kept_too(bench):
    desk = bench.server()
    gateway = await bench.serve()
    large = {"script": ["effect", ["sized", 500_000]]}
    gateway.process.stdout._transport.pause_reading()
    gateway.send_call("write", large)
    await bench.recorded("replied")

    gateway.process.stdin.close()
    gateway.process.stdout._transport.close()
    await gateway.exited()
    repeat = await (await bench.serve()).call("write", large)

    assert len(desk.effects) == 1
    assert operation_of(repeat)["replayed"]


async def test_requests_piped_in_without_a_handshake_are_answered(bench):
    desk = bench.server()
    bench.server("other")
    bench.configure(drain="60s")
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "write"}}

    command = serve_command(bench.config, bench.ledger, "--server", "desk")
    run = subprocess.run(command, input=json.dumps(call), capture_output=True, text=True)

    assert text_of(json.loads(run.stdout)) == "done"
    assert len(desk.effects) == 1


async def test_a_reload_announces_itself_and_lets_a_replaced_servers_call_finish(bench):
    kept, replaced = bench.server("kept"), bench.server("desk")
    gateway = await bench.serve()
    id = gateway.send_call("desk__write", HELD)
    await replaced.reaches("go")

    successor = bench.server("successor")
    bench.entries["desk"] = bench.entries.pop("successor")
    bench.configure(servers={"kept": {"hide": ["read"]}})
    await gateway.incoming(CHANGED)
    await gateway.call("desk__write")
    replaced.open("go")

    assert operation_of(await gateway.reply(id))["outcome"] == "executed"
    assert "kept__read" not in await gateway.tool_names()
    assert len(replaced.effects) == len(successor.effects) == len(kept.pids) == 1
    await eventually(lambda: not psutil.pid_exists(replaced.pids[0]))


async def test_a_subscription_and_the_log_level_move_to_a_replaced_server(bench):
    offers = {"tools": {}, "resources": {"subscribe": True}, "logging": {}}
    bench.server(capabilities=offers)
    gateway = await bench.serve()
    await gateway.request("resources/subscribe", {"uri": "a://b"})
    await gateway.request("logging/setLevel", {"level": "error"})

    successor = bench.server("successor", capabilities=offers)
    bench.entries["desk"] = bench.entries.pop("successor")
    bench.configure()

    (subscription,) = await eventually(lambda: successor.received("resources/subscribe"))
    (level,) = await eventually(lambda: successor.received("logging/setLevel"))
    assert (subscription["params"]["uri"], level["params"]["level"]) == ("a://b", "error")


async def test_a_broken_config_leaves_the_old_one_and_sighup_reloads(bench):
    bench.server()
    bench.server("other")
    gateway = await bench.serve()
    names, sound = await gateway.tool_names(), dict(bench.entries)

    bench.config.write_text('{"mcpServers": {')
    await gateway.logged("old one stays.*mcp.json")
    bench.entries["desk"] = {"comand": "python"}
    bench.configure()
    await gateway.logged("old one stays.*desk")
    assert await gateway.tool_names() == names
    assert gateway.messages.items == []

    bench.entries = sound
    bench.configure()
    await gateway.incoming(CHANGED)
    gateway.process.send_signal(signal.SIGHUP)
    await gateway.incoming(CHANGED)
