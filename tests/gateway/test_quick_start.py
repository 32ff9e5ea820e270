"""What the gateway remembers from one run to the next."""

import os
from pathlib import Path

import pytest

from tests.support.gateway import LEGACY, MODERN, operation_of
from tests.support.upstream import eventually

CHANGED = "notifications/tools/list_changed"
STATUS = "counterfoil_status"
SLOW = {method: [["wait", "up"], "serve"] for method in ("initialize", "server/discover")}


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def remembered():
    return list(Path(os.environ["XDG_CACHE_HOME"]).glob("counterfoil/answers/*"))


async def first_run(bench, **options):
    gateway = await bench.serve(**options)
    await gateway.tool_names()
    await gateway.close()
    return gateway.greeting


@pytest.mark.parametrize("version", [LEGACY, MODERN])
@pytest.mark.parametrize("client_is_late", [False, True])
async def test_the_second_run_answers_before_its_server_and_then_corrects_the_list(
    bench, version, client_is_late
):
    desk = bench.server()
    greeting = await first_run(bench, version=version)
    desk.configure(scripts=SLOW, tools=[{"name": "write"}, {"name": "new"}])

    gateway = await bench.serve(version=None)
    if client_is_late:
        await eventually(lambda: len(desk.pids) == 2)
    gateway.version = version
    await gateway.greet()
    if version == MODERN:
        gateway.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    assert gateway.greeting == greeting
    assert await gateway.tool_names() == ["write", "read", STATUS]
    call = gateway.send_call("write")
    desk.open("up")

    await gateway.incoming(CHANGED)
    assert await gateway.tool_names() == ["write", "new", STATUS]
    assert operation_of(await gateway.reply(call))["outcome"] == "executed"
    assert len(desk.pids) == 2
    assert not [message for message in gateway.messages.items if "id" in message]
    await gateway.close()
    assert await (await bench.serve(version=version)).tool_names() == ["write", "new", STATUS]


async def test_a_list_that_still_holds_is_not_announced(bench):
    bench.server()
    await first_run(bench)
    gateway = await bench.serve()

    assert await gateway.tool_names() == await gateway.tool_names()

    await gateway.call("write")
    assert gateway.messages.items == []


async def test_a_tool_that_the_policy_now_hides_is_never_shown(bench):
    bench.server()
    await first_run(bench)

    gateway = await bench.serve(servers={"desk": {"hide": ["write"]}})

    assert await gateway.tool_names() == ["read", STATUS]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda _: b"7\n{}", lambda _: b""])
async def test_a_damaged_cache_is_ignored(bench, damage):
    bench.server()
    await first_run(bench)
    assert len(remembered()) == 2
    for file in remembered():
        file.write_bytes(damage(file.read_bytes()))

    assert await (await bench.serve()).tool_names() == ["write", "read", STATUS]


async def test_a_slow_servers_tools_are_in_the_first_list_from_the_second_run_on(bench):
    bench.server()
    slow = bench.server("slow", scripts=SLOW)
    gateway = await bench.serve()
    assert "slow__write" not in await gateway.tool_names()
    slow.open("up")
    await eventually(lambda: any(b"slow__write" in file.read_bytes() for file in remembered()))
    await gateway.close()
    slow.configure(scripts={"initialize": [["wait", "again"], "serve"]})

    gateway = await bench.serve()

    assert "slow__write" in await gateway.tool_names()
    assert "slow__write" in await gateway.tool_names()  # This one is the gateway's own.
    call = gateway.send_call("slow__write")
    slow.open("again")
    assert operation_of(await gateway.reply(call))["outcome"] == "executed"
