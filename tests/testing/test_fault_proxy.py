import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from mcp import Client

from counterfoil.testing import FaultProxy, Gateway, KitError, TicketDesk
from counterfoil.testing.client import LEGACY, MODERN
from counterfoil.testing.journal import wait_until
from counterfoil.testing.launch import DIRECT

SMALL_SERVER = Path(__file__).with_name("small_server.py")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk:
        yield desk


@dataclass
class Line:
    """A caller, a proxy and a server whose effects can be counted."""

    proxy: FaultProxy
    caller: Gateway
    tool: str
    effects: object

    def start(self):
        return self.caller.start(self.tool, {"title": "x"})


@pytest.fixture(params=["stdio", LEGACY, MODERN])
def line(request, fault_proxy, counterfoil_gateway, tmp_path):
    if request.param == "stdio":
        file = tmp_path / "effects"
        file.touch()
        proxy = fault_proxy([sys.executable, SMALL_SERVER, file])
        caller = counterfoil_gateway(proxy, command=DIRECT)
        return Line(proxy, caller, "write", lambda: len(file.read_text().split()))
    desk = request.getfixturevalue("desk")
    desk.empty()
    proxy = fault_proxy(desk.serve())
    caller = counterfoil_gateway(proxy, command=DIRECT, protocol_version=request.param)
    return Line(proxy, caller, "create_plain_ticket", lambda: len(desk.tickets()))


@pytest.mark.parametrize(("fault", "effects"), [("drop_request", 1), ("drop_reply", 2)])
def test_a_dropped_message_never_comes_and_the_next_call_works(line, fault, effects):
    dropped = getattr(line.proxy, fault)(line.tool)
    first = line.start()
    dropped.wait()
    assert line.start().wait().claim == "executed"
    assert (line.effects(), first.answered) == (effects, False)


@pytest.mark.parametrize(("fault", "effects"), [("hold_request", 1), ("hold_reply", 2)])
def test_a_held_message_is_overtaken_and_comes_at_its_release(line, fault, effects):
    held = getattr(line.proxy, fault)()
    first = line.start()
    held.wait()
    line.start().wait()
    assert (line.effects(), first.answered) == (effects, False)
    held.release()
    assert (first.wait().claim, line.effects()) == ("executed", 2)


def test_a_held_request_arrives_after_its_cancellation(line):
    held = line.proxy.hold_request()
    call = line.start()
    held.wait()
    call.stop()
    assert line.effects() == 0
    held.release()
    assert wait_until(line.effects, "the late effect") == 1


def test_a_delayed_reply_is_no_earlier_than_asked(line):
    line.proxy.delay_reply(seconds=0.2)
    began = time.monotonic()
    assert line.start().wait().claim == "executed"
    assert time.monotonic() - began >= 0.2


@pytest.mark.parametrize(("at", "effects"), [("request", 0), ("reply", 1)])
def test_a_cut_loses_the_connection(line, at, effects):
    line.proxy.cut(at=at)
    assert line.start().wait().text == "The connection was lost."
    assert line.effects() == effects


def test_a_fault_for_another_tool_does_not_strike(line):
    cut = line.proxy.cut("another")
    assert (line.start().wait().claim, cut.reached) == ("executed", False)


def test_kill_ends_a_stdio_server(fault_proxy, counterfoil_gateway, tmp_path):
    # The shell stands for a launcher, and the sleep for a server that outlives its input.
    script = '"$@"; exec sleep 600'
    proxy = fault_proxy(["sh", "-c", script, "sh", sys.executable, SMALL_SERVER, tmp_path / "pid"])
    caller = counterfoil_gateway(proxy, command=DIRECT)
    caller.call("write")
    server = psutil.Process(int((tmp_path / "pid").read_text()))
    processes = [server, server.parent()]
    proxy.kill()
    assert caller.call("write").claim == "error"

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(ended, processes)), "the server and its launcher to end")


def test_kill_ends_an_http_server(desk, fault_proxy, counterfoil_gateway):
    url = desk.serve()
    with pytest.raises(KitError, match="process="):
        fault_proxy(url).kill()
    proxy = fault_proxy(url, process=desk.process)
    proxy.kill()
    told = counterfoil_gateway(proxy, command=DIRECT).call("create_plain_ticket", {"title": "kill"})
    assert (len(desk.tickets("kill")), told.claim) == (1, "error")
    assert desk.process.poll() is not None
    assert desk.serve() == url


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_stock_client_works_through_the_proxy(desk, fault_proxy, mode):
    title = f"{mode}\n\n\u2028" + "é" * 100_000
    async with Client(fault_proxy(desk.serve()).entry["url"], mode=mode) as client:
        result = await client.call_tool("find_ticket", {"operation_id": mode})
        assert result.structured_content["fenced"]
        result = await client.call_tool("create_ticket", {"title": title})
    assert result.structured_content["title"] == title


def test_a_command_gets_its_environment(fault_proxy, counterfoil_gateway, tmp_path):
    proxy = fault_proxy([sys.executable, SMALL_SERVER, tmp_path / "x"], env={"GREETING": "hello"})
    assert counterfoil_gateway(proxy, command=DIRECT).call("write").text == "hello"


def test_a_bad_server_is_named(fault_proxy, counterfoil_gateway):
    with pytest.raises(KitError, match="command in a list"):
        fault_proxy("python server.py")
    with pytest.raises(KitError, match="could not start no-such-server"):
        counterfoil_gateway(fault_proxy(["no-such-server"]), command=DIRECT)


def test_mistakes_are_named_and_call_no_other_tool(fault_proxy, counterfoil_gateway, tmp_path):
    command = [sys.executable, SMALL_SERVER, tmp_path / "effects"]
    with pytest.raises(KitError, match=r"fault_proxy\(\) first"):
        counterfoil_gateway(command)
    caller = counterfoil_gateway(fault_proxy(command, env={"GREETING": tmp_path}), command=DIRECT)
    with pytest.raises(KitError, match="has no rite"):
        caller.call("rite")
    call = caller.start("write")
    assert call.wait().text == str(tmp_path)
    with pytest.raises(KitError, match="takes a function"):
        caller.evidence(call, effects=0)
