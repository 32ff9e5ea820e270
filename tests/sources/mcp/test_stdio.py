"""Child processes as they behave: noisy, crashing, stubborn, or not there at all."""

import asyncio
import logging
import sys

import psutil
import pytest

from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp import link, stdio
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.server_log import LINES_PER_WINDOW
from counterfoil.wire.children import STDERR_TAIL_BYTES
from tests.support.attempts import LEGACY, call, send
from tests.support.upstream import eventually


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_noise_on_stdout_is_skipped_and_logged_under_the_servers_name(pair, caplog):
    _, source = pair()
    noise = [["raw", text] for text in ("ready", "", "42", '{"id":$ID,"error":"a log line"}')]
    sent = await call(source, [*noise, "reply"])
    assert (sent.ends, sent.text) == (["result"], "done")
    assert caplog.messages[:2] == [
        "raw: skipped output that is not JSON-RPC: ready",
        "raw: skipped output that is not JSON-RPC: 42",
    ]


async def test_a_flood_on_stdout_is_survived_and_the_log_stays_short(pair, caplog):
    _, source = pair()
    assert (await call(source, [["raw", "y", 20_000], "reply"])).text == "done"
    assert len(caplog.messages) < 10 * LINES_PER_WINDOW


async def test_a_flood_on_stderr_leaves_a_bounded_tail_without_secrets(pair, caplog):
    caplog.set_level(logging.INFO)
    _, source = pair(endpoint={"env": {"API_TOKEN": "hunter2hunter2"}})
    assert (await call(source, [["stderr", "x", 2**20], "reply"])).text == "done"

    sent = await call(source, [["stderr", "\nbad login hunter2hunter2\n"], ["exit", 3]])
    assert str(sent.cause) == "server 'raw' exited with status 3"
    assert sent.cause.hint.endswith("bad login ***")
    assert len(sent.cause.hint) < STDERR_TAIL_BYTES + 100
    assert "raw: bad login ***" in caplog.messages


async def test_a_secret_that_the_server_inherits_is_masked_too(pair, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("MY_API_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("PWD", "/home/project")
    _, source = pair()
    assert "hunter2hunter2" in (await call(source, ["error"])).replies[0].secrets
    sent = await call(source, [["stderr", "/home/project hunter2hunter2\n"], ["exit", 3]])
    assert sent.cause.hint.endswith("/home/project ***")
    assert "hunter2" not in caplog.text


async def test_a_reply_with_no_result_or_a_malformed_error_ends_its_call(pair):
    _, source = pair()
    assert (await call(source, [["raw", '{"jsonrpc":"2.0","id":$ID}']])).ends == ["lost"]
    sent = await call(source, [["raw", '{"jsonrpc":"2.0","id":$ID,"error":"boom"}']])
    assert (sent.ends, sent.result["code"], sent.result["data"]) == (["rpc_error"], -32603, "boom")


async def test_a_reply_written_just_before_the_exit_arrives(pair):
    _, source = pair()
    assert (await call(source, [["raw", "y", 2000], ["sized", 300_000], "exit"])).ends == ["result"]


async def test_a_restart_resends_nothing_and_is_announced_once(pair):
    server, source = pair()
    states = []
    source.on_status = lambda status: states.append(status.state)
    await call(source, ["effect", "exit"])
    assert not source.is_ready(LEGACY)
    assert not source.take_restart_notice(LEGACY)
    unsent = send(source)
    assert (unsent.ends, unsent.retry) == (["refused"], True)

    await asyncio.gather(*(source.connect(LEGACY) for _ in range(5)))
    assert len(server.effects) == len(server.received("tools/call")) == 1
    assert len(server.pids) == 2
    assert [source.take_restart_notice(LEGACY) for _ in range(2)] == [True, False]
    assert states == ["connecting", "connected", "failed", "connecting", "connected"]


async def test_an_exit_after_a_cancellation_shows_that_the_worker_ended(pair):
    server, source = pair()
    await source.connect(LEGACY)
    sent = send(source, [["wait", "go"], "exit"])
    sent.attempt.cancel("stop")
    server.open("go")
    assert (await sent).ends == ["ended"]


async def test_an_exit_is_noticed_while_a_grandchild_holds_stdout(pair):
    server, source = pair()
    assert (await call(source, ["spawn", "exit"])).ends == ["lost"]
    await eventually(lambda: is_gone(server.events("spawned")[0]["child"]))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": "no-such-program"}, "'no-such-program' was not found. Install it"),
        ({"command": __file__}, "cannot be run: Permission denied"),
        ({"command": sys.executable, "cwd": "/no/such/place"}, "/no/such/place does not exist"),
        ({"command": sys.executable, "args": ("a\0b",)}, "cannot be run"),
    ],
)
async def test_a_server_that_cannot_start_says_why_and_leaks_nothing(sources, settings, words):
    source = sources(StdioEndpoint(**settings))
    me = psutil.Process()
    descriptors, children = me.num_fds(), set(me.children())
    source.start_early()
    with pytest.raises(SourceError, match=words):
        await source.connect(LEGACY)
    assert (source.status.state, words in str(source.status.cause)) == ("failed", True)
    assert me.num_fds() <= descriptors
    assert set(me.children()) <= children


async def test_a_server_that_exits_at_once_shows_its_stderr(sources):
    source = sources(StdioEndpoint(command=sys.executable, args=("-Sc", "1/0")))
    with pytest.raises(SourceError, match="exited with status 1") as caught:
        await source.connect(LEGACY)
    assert "ZeroDivisionError" in caught.value.hint


async def test_a_server_that_never_answers_is_given_up_and_ended(pair):
    server, source = pair(scripts={"initialize": []}, endpoint={"startup_seconds": 0.2})
    with pytest.raises(SourceError, match=r"did not answer the handshake within 0\.2 s"):
        await source.connect(LEGACY)
    await eventually(lambda: all(map(is_gone, server.pids)))


async def test_failed_starts_back_off(pair, monkeypatch):
    monkeypatch.setattr(link, "BACKOFF_SECONDS", (0, 600))
    server, source = pair(scripts={"initialize": ["exit"]})
    for _ in range(4):
        with pytest.raises(SourceError, match="exited with status 1") as caught:
            await source.connect(LEGACY)
    assert len(server.pids) == 2
    assert "The next try is in" in str(caught.value)


async def test_a_server_that_stops_reading_gets_no_more(pair, monkeypatch):
    monkeypatch.setattr(stdio, "MAX_UNREAD_BYTES", 2**20)
    server, source = pair()
    await source.connect(LEGACY)
    process = psutil.Process(server.pids[0])
    process.suspend()
    first = send(source, [["reply", "late"]], padding="x" * 6 * 2**20)
    await asyncio.sleep(0)
    second = send(source)
    process.resume()
    assert (second.ends, str(second.cause)) == (
        ["refused"],
        "server 'raw' is not reading its input",
    )
    await first


async def test_children_get_our_environment_without_our_secrets(pair, monkeypatch):
    ours = ["COPILOT_CONNECTION_TOKEN", "COPILOT_SDK_AUTH_TOKEN", "COUNTERFOIL_TOKEN_KEY", "TEAM"]
    ours += [f"COPILOT_PROVIDER_{name}" for name in ("API_KEY", "BEARER_TOKEN", "BASE_URL")]
    ours += ["COUNTERFOIL_TOKEN_KEY_FILE"]
    for name in (*ours, "KEPT", "REMOVED"):
        monkeypatch.setenv(name, "value")
    monkeypatch.setenv("COUNTERFOIL_LEDGER", "postgresql://me:secret@db/calls")
    _, source = pair(endpoint={"env": {"ADDED": "1", "REMOVED": None}, "withheld": {"TEAM"}})
    environment = (await call(source, ["environment"])).result["structuredContent"]
    assert (environment["KEPT"], environment["ADDED"]) == ("value", "1")
    assert not environment.keys() & {*ours, "REMOVED", "COUNTERFOIL_LEDGER"}


async def test_closing_asks_first(pair):
    server, source = pair()
    children = set(psutil.Process().children())
    await source.connect(LEGACY)
    await source.close()
    assert server.events("eof")
    assert set(psutil.Process().children()) <= children


async def test_closing_ends_a_stubborn_child_and_its_own(pair):
    server, source = pair(stubborn=True)
    await call(source, ["spawn", "reply"])
    await source.close()
    assert is_gone(server.pids[0])
    await eventually(lambda: is_gone(server.events("spawned")[0]["child"]))


PARENT = """
import asyncio, sys
from counterfoil.sources.interface import Caller
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.source import McpSource

async def main():
    source = McpSource("raw", StdioEndpoint(command=sys.argv[1], args=tuple(sys.argv[2:])))
    await source.connect(Caller())
    print(sorted({"aiohttp", "mcp"} & sys.modules.keys()), flush=True)
    await asyncio.Future()

asyncio.run(main())
"""


async def test_no_descendant_outlives_a_killed_parent(servers):
    server = servers(stubborn=True, scripts={"initialize": ["spawn", "serve"]})
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PARENT, server.command, *server.args, stdout=asyncio.subprocess.PIPE
    )
    try:
        heavy_imports = await parent.stdout.readline()
        descendants = psutil.Process(parent.pid).children(recursive=True)
    finally:
        parent.kill()
        await parent.wait()
    assert heavy_imports.strip() == b"[]"
    assert server.events("spawned")[0]["child"] in [process.pid for process in descendants]
    await eventually(lambda: all(is_gone(process.pid) for process in descendants))
