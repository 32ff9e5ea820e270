"""`--http`: its guards, its streams, and what a closed connection means in each era."""

import asyncio
import socket
import subprocess

import psutil
import pytest

from counterfoil.gateway.http.guard import AddressError, parse_address, require_authentication
from tests.support.gateway import LEGACY, MODERN, operation_of, serve_command, text_of
from tests.support.gateway_http import events_of, messages_of
from tests.support.upstream import eventually

HELD = {"name": "write", "arguments": {"script": ["effect", ["wait", "go"], "reply"]}}
STREAMED = {
    "name": "write",
    "arguments": {"script": [["progress", 1], ["progress", 2], ["wait", "go"], "effect", "reply"]},
    "_meta": {"progressToken": "p"},
}


async def hang_up(request):
    request.cancel()
    await asyncio.wait([request])


@pytest.mark.parametrize(
    ("address", "expected"),
    [("80", ("127.0.0.1", 80)), (":0", ("127.0.0.1", 0)), ("[::1]:80", ("::1", 80))],
)
def test_an_address_without_a_host_is_loopback(address, expected):
    assert parse_address(address) == expected


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_only_loopback_goes_without_authentication(host):
    require_authentication(host, authenticated=True)
    with pytest.raises(AddressError, match=r"counterfoil\.http\.tokens"):
        require_authentication(host, authenticated=False)


async def test_an_address_that_cannot_be_served_is_refused_in_words(bench):
    bench.server()
    bench.configure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusals = {f"0.0.0.0:{port}": "Anyone who", "localhost": "HOST:PORT", port: "in use"}
        for address, why in refusals.items():
            command = serve_command(bench.config, bench.ledger, "--http", str(address))
            run = subprocess.run(command, capture_output=True, text=True, timeout=60)
            assert (run.returncode, why in run.stderr, "Traceback" in run.stderr) == (
                1,
                True,
                False,
            )


async def test_foreign_hosts_origins_and_bodies_are_turned_away_unsent(bench):
    desk = bench.server()
    allowed = {"allowed_hosts": ["*.team.test"], "allowed_origins": ["https://app.test"]}
    await bench.serve_http(http=allowed, limits={"max_message_bytes": 10_000})
    caller = bench.caller(MODERN)

    async def status(headers, **arguments):
        call = {"name": "write", "arguments": arguments}
        return (await caller.send("tools/call", call, headers=headers)).status

    async def chunks():
        for _ in range(3):
            yield b" " * 5000

    for host in ("other.test", "localhost.other.test", "other.test@localhost", "team.test"):
        assert await status({"Host": host}) == 403
    for origin in ("https://other.test", "null", "http://localhost.other.test", "http://app.test"):
        assert await status({"Origin": origin}) == 403
    assert await status({"Content-Type": "text/plain"}) == 415
    assert await status({"Mcp-Name": "read"}) == 400
    assert await status({}, text="x" * 10_000) == 413
    json = {"Content-Type": "application/json"}
    assert (await bench.http.post(bench.url, data=chunks(), headers=json)).status == 413
    assert (await bench.http.post(bench.url, data=b"{", headers=json)).status == 400
    assert (await bench.caller().send("tools/call", {"name": "write"})).status == 400
    assert desk.effects == []

    assert await status({"Host": "mcp.team.test:8443", "Origin": "http://localhost:6274"}) == 200
    preflight = await bench.http.options(bench.url, headers={"Origin": "https://app.test"})
    assert preflight.headers["Access-Control-Allow-Origin"] == "https://app.test"


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_reply_is_plain_json_unless_something_comes_before_it(bench, version):
    bench.server().open("go")
    await bench.serve_http()
    caller = await bench.caller(version).greet()

    plain = await caller.send("tools/call", HELD)
    streamed = await messages_of(await caller.send("tools/call", STREAMED))
    only_json = await caller.send("tools/call", STREAMED, headers={"Accept": "application/json"})

    assert text_of(await plain.json()) == text_of(await only_json.json()) == "done"
    assert [message["params"]["progress"] for message in streamed[:2]] == [1, 2]
    assert text_of(streamed[2]) == "done"


async def test_a_batch_is_answered_with_one_array(bench):
    bench.server()
    await bench.serve_http()
    caller = await bench.caller("2025-03-26").greet()
    call = {"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": {"name": "write"}}

    response = await caller.post([call, {"jsonrpc": "2.0", "id": "b", "method": "ping"}])

    assert {reply["id"] for reply in await response.json()} == {"a", "b"}


@pytest.mark.parametrize("size", [0, 1_000_000])
async def test_a_modern_caller_that_hangs_up_has_stopped(bench, size):
    desk = bench.server()
    await bench.serve_http()
    call = HELD | {"arguments": HELD["arguments"] | {"padding": "x" * size}}
    request = asyncio.create_task(bench.caller(MODERN).send("tools/call", call))
    await desk.reaches("go")

    await hang_up(request)

    assert (await bench.recorded("stopped")).detail == "dropped"
    await eventually(lambda: desk.received("notifications/cancelled"))


async def test_a_legacy_caller_that_hangs_up_has_not_stopped_and_its_retry_does_not_run(bench):
    desk = bench.server()
    await bench.serve_http()
    caller = await bench.caller().greet()
    request = asyncio.create_task(caller.send("tools/call", HELD))
    await desk.reaches("go")

    await hang_up(request)
    await caller.call("read")
    desk.open("go")
    await bench.recorded("missed")
    retry = await caller.request("tools/call", HELD)

    assert [effect["tool"] for effect in desk.effects] == ["write", "read"]
    assert desk.received("notifications/cancelled") == []
    assert operation_of(retry)["replayed"]


async def test_a_legacy_caller_cancels_by_notification(bench):
    desk = bench.server()
    await bench.serve_http()
    caller = await bench.caller().greet()
    request = asyncio.create_task(caller.send("tools/call", HELD, id="held"))
    await desk.reaches("go")

    about = {"requestId": "held"}
    await caller.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": about})

    assert await (await request).read() == b""
    await eventually(lambda: desk.received("notifications/cancelled"))


@pytest.mark.parametrize("finished", [False, True], ids=["still running", "finished meanwhile"])
async def test_a_broken_legacy_stream_is_resumed_without_a_second_call(bench, finished):
    desk = bench.server()
    await bench.serve_http()
    caller = await bench.caller().greet()
    response = await caller.send("tools/call", STREAMED)
    position, _ = await anext(events_of(response))
    await desk.reaches("go")
    response.close()
    await caller.request("ping")
    if finished:
        desk.open("go")
        await bench.recorded("replied")

    resumed = await caller.get({"Last-Event-ID": position})
    desk.open("go")
    progress, reply = await messages_of(resumed)

    assert len(desk.effects) == 1
    assert (progress["params"]["progress"], text_of(reply)) == (2, "done")
    assert (await caller.get({"Last-Event-ID": position})).status == 400


async def test_what_belongs_to_no_call_goes_to_the_newest_standing_stream(bench):
    bench.server()
    await bench.serve_http()
    caller = await bench.caller().greet()
    changed = "notifications/resources/list_changed"

    older, newer = await caller.get(), await caller.get()
    await caller.call("write", {"script": [["announce", changed], "reply"]})

    assert await messages_of(older) == []
    assert (await anext(events_of(newer)))[1]["method"] == changed


async def test_sessions_are_bounded_and_one_that_ends_takes_its_server_along(bench):
    desk = bench.server()
    await bench.serve_http(http={"max_sessions": 2})
    first, second, third = [await bench.caller().greet() for _ in range(3)]
    assert (await first.send("ping")).status == 404

    streams = [await second.get(), await third.get()]
    assert (await bench.caller().send("initialize")).status == 429
    await bench.http.delete(bench.url, headers=second.headers)

    assert await messages_of(streams[0]) == []
    assert (await second.send("ping")).status == 404
    await eventually(lambda: [*map(psutil.pid_exists, desk.pids)] == [False, False, True])


async def test_a_session_expires_when_idle_but_a_quiet_call_is_kept_alive(bench):
    desk = bench.server()
    await bench.serve_http(http={"session_idle": 1})
    caller = await bench.caller().greet()
    response = await caller.send("tools/call", HELD)
    await response.content.readuntil(b": keep-alive")
    desk.open("go")
    assert text_of((await messages_of(response))[0]) == "done"

    await eventually(lambda: not psutil.pid_exists(desk.pids[0]))

    assert (await caller.send("ping")).status == 404


async def test_a_draining_gateway_is_alive_but_not_ready_and_finishes_its_calls(bench):
    desk = bench.server()
    gateway = await bench.serve_http(drain="60s")
    caller = bench.caller(MODERN)

    async def probes():
        urls = [bench.url.replace("mcp", route) for route in ("healthz", "readyz")]
        return [(await bench.http.get(url)).status for url in urls]

    standing = await (await bench.caller().greet()).get()
    request = asyncio.create_task(caller.request("tools/call", HELD))
    await desk.reaches("go")
    assert await probes() == [200, 200]

    gateway.process.terminate()
    await gateway.logged("Stopping")

    assert await probes() == [200, 503]
    assert (await caller.send("tools/call", {"name": "write"})).status == 503
    desk.open("go")
    assert operation_of(await request)["outcome"] == "executed"
    assert await messages_of(standing) == []
    assert await gateway.exited() == 0
    assert len(desk.effects) == 1
    assert "error" not in "".join(gateway.log.items)
