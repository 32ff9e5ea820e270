"""Names, routing and the status tool."""

import asyncio
import json

import pytest

from counterfoil.engine import Call, Naming, Server, Toolbox, toolbox
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sources.interface import Caller, ListedTool
from tests.support.engine_rig import HandDesk

CALLER = Caller()


@pytest.fixture
def ledger_location(tmp_path):
    return str(tmp_path / "ledger.db")


def server(name, *tools, **policy):
    desk = HandDesk()
    desk.name = name
    desk.tools = desk.next_tools = {
        t: ListedTool(t, json.dumps({"name": t}).encode()) for t in tools
    }
    return Server(desk, ServerPolicy(**policy))


async def names(box):
    offers = await box.list_tools(CALLER)
    assert [json.loads(offer.definition)["name"] for offer in offers] == [o.name for o in offers]
    return [offer.name for offer in offers]


async def test_names_are_prefixed_only_beside_other_servers(rig):
    box = Toolbox((await rig.node()).engine, [server("a", "x")])
    assert await names(box) == ["x", "counterfoil_status"]
    box.set_servers([server("a", "x"), server("my b", "x")], Naming(status_tool=None))
    assert await names(box) == ["a__x", "my_b__x"]


async def test_long_and_colliding_names_are_distinct_and_route_without_a_listing(rig):
    def servers():
        long = server("s" * 24, "t" * 59 + "1", "t" * 59 + "2")
        return [long, server("a", "b__c"), server("a__b", "c")]

    engine, naming = (await rig.node()).engine, Naming(max_length=40, status_tool=None)
    offered = await names(Toolbox(engine, servers(), naming))
    assert (len(set(offered)), max(map(len, offered))) == (4, 40)
    restarted = Toolbox(engine, servers(), naming)
    targets = [(each.source, tool) for each in restarted.servers for tool in each.source.tools]
    for name, (desk, tool) in zip(offered, targets, strict=True):
        restarted.submit(Call(name), lambda answer: None)
        assert (await desk.arrivals.get()).request.name == tool


async def test_a_hidden_tool_is_neither_listed_nor_callable(rig):
    only = server("a", "read", "drop", tools={"dr*": {"hide": True}})
    box = Toolbox((await rig.node()).engine, [only], Naming(status_tool=None))
    assert await names(box) == ["read"]
    assert json.loads((await box.call(Call("drop"))).reply.body)["code"] == -32602
    assert only.source.received == []


async def test_a_slow_server_is_left_behind_and_announced_when_it_comes(rig, monkeypatch):
    monkeypatch.setattr(toolbox, "STRAGGLER_WAIT_S", 0.01)
    slow, up, announced = server("slow", "x"), asyncio.Event(), asyncio.Event()
    slow.source.tools, discover = None, slow.source.discover

    async def discover_once_up(caller):
        await up.wait()
        return await discover(caller)

    slow.source.discover = discover_once_up
    box = Toolbox((await rig.node()).engine, [slow, server("a", "x")], Naming(status_tool=None))
    box.on_late_tools = announced.set
    assert (await names(box), list(box.failures)) == (["a__x"], ["slow"])
    up.set()
    await announced.wait()
    assert (await names(box), box.failures) == (["slow__x", "a__x"], {})


async def test_the_status_tool_tells_a_caller_of_its_own_stopped_calls_only(rig):
    node = await rig.node()
    box = Toolbox(node.engine, [node.server])
    await rig.finished(node.call("answered"))
    call = node.call("stopped")
    arrival = await rig.arrival()
    call.stop()
    await arrival.cancelled.wait()

    async def status(principal="local", **arguments):
        call = Call(
            "counterfoil_status", json.dumps(arguments).encode(), Caller(principal=principal)
        )
        return json.loads((await box.call(call)).reply.body)

    (report,) = (await status())["structuredContent"]["operations"]
    assert report["summary"].startswith("Unconfirmed:")
    assert (await node.operations())[1].told
    arrival.finish()
    text = (await status(operation_id=report["id"]))["content"][0]["text"]
    assert text.startswith("Executed:")
    assert "ticket 2" in text
    assert (await status("other"))["structuredContent"]["operations"] == []
    assert (await status("other", operation_id=report["id"]))["isError"] is True
