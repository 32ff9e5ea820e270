"""A gateway that nobody calls gives its memory back, and neither side notices."""

import asyncio
import os
import signal

import psutil
import pytest

from counterfoil.gateway.napping import QUIET_SECONDS
from tests.support.gateway import LEGACY, MODERN, operation_of
from tests.support.upstream import eventually

CHANGED = "notifications/tools/list_changed"


def is_napping(gateway):
    return any(
        word.endswith("sleeper.py") for word in psutil.Process(gateway.process.pid).cmdline()
    )


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def napping(bench, **options):
    gateway = await bench.serve("--server", "desk", **options)
    if gateway.version == MODERN:
        gateway.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        await gateway.incoming("notifications/subscriptions/acknowledged")
    await gateway.tool_names()
    await eventually(lambda: is_napping(gateway))
    return gateway


@pytest.mark.parametrize(("version", "era"), [(LEGACY, "legacy"), (MODERN, "modern")])
async def test_the_first_call_reaches_the_same_server_in_the_same_session(bench, version, era):
    desk = bench.server(eras=[era])
    gateway = await napping(bench, version=version)

    reply = await gateway.call("write")

    assert operation_of(reply)["outcome"] == "executed"
    assert [effect["pid"] for effect in desk.effects] == desk.pids
    assert len(desk.received("initialize") + desk.received("server/discover")) == 1
    ids = [each["message"]["id"] for each in desk.events("received") if "id" in each["message"]]
    assert len(ids) == len(set(ids))
    assert gateway.messages.items == []
    await gateway.kill()
    await eventually(lambda: is_gone(desk.pids[0]))


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_what_the_server_says_meanwhile_reaches_the_client(bench, version):
    desk = bench.server(
        scripts={"tools/list": ["serve", ["wait", "news"], ["notify", CHANGED, {}]]}
    )
    gateway = await napping(bench, version=version)

    desk.configure(scripts={}, tools=[{"name": "new"}])
    desk.open("news")

    await gateway.incoming(CHANGED)
    assert "new" in await gateway.tool_names()


async def test_a_slip_in_the_config_takes_nothing_away_and_a_sound_edit_applies(bench):
    bench.server()
    gateway = await napping(bench)

    bench.config.write_text("{")
    await gateway.logged("not reloaded")
    assert "write" in await gateway.tool_names()

    bench.configure(servers={"desk": {"hide": ["write"]}})
    await gateway.incoming(CHANGED)
    assert "write" not in await gateway.tool_names()


async def test_a_server_that_died_meanwhile_is_started_again(bench):
    desk = bench.server()
    gateway = await napping(bench)

    os.kill(desk.pids[0], signal.SIGKILL)
    await eventually(lambda: not psutil.pid_exists(desk.pids[0]))

    assert operation_of(await gateway.call("write"))["outcome"] == "executed"
    assert len(desk.effects) == 1


@pytest.mark.parametrize("how", ["input", "signal"])
async def test_it_ends_with_its_client_and_so_does_a_stubborn_server(bench, how):
    desk = bench.server(stubborn=True)
    gateway = await napping(bench)

    gateway.process.stdin.close() if how == "input" else gateway.process.terminate()

    assert await gateway.exited() == 0
    await eventually(lambda: is_gone(desk.pids[0]))


async def test_it_stays_awake_once_called_in_mid_message_and_for_a_call_in_doubt(bench):
    bench.server()
    bench.server("lossy", scripts={"write": ["effect", "exit"]})
    lossy = await bench.serve("--server", "lossy")
    assert operation_of(await lossy.call("write"))["outcome"] == "unconfirmed"
    await lossy.close()
    called = await bench.serve("--server", "desk")
    await called.call("write")
    midway = await bench.serve("--server", "desk")
    midway.process.stdin.write(b'{"jsonrpc":"2.0","id":"late",')
    in_doubt = await bench.serve("--server", "lossy")

    await napping(bench)
    await asyncio.sleep(QUIET_SECONDS)

    assert not any(map(is_napping, (called, midway, in_doubt)))
    midway.process.stdin.write(b'"method":"ping"}\n')
    assert (await midway.reply("late"))["result"] == {}
