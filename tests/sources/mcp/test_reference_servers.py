"""The real reference servers from npm and PyPI."""

import asyncio
import os
import socket
import subprocess
import sys

import pytest

from counterfoil.sources.interface import Caller, StartedTask
from counterfoil.sources.mcp.endpoints import HttpEndpoint, StdioEndpoint
from tests.support.attempts import LEGACY, MODERN, Inbox, call
from tests.support.programs import node_command
from tests.support.upstream import eventually


def npm(name, *args, **options):
    command, script = node_command(f"mcp-server-{name}")
    return StdioEndpoint(command=command, args=(script, *args), **options)


async def test_the_filesystem_server_takes_its_roots_from_the_watcher(sources, tmp_path):
    source = sources(npm("filesystem"))
    caller = Caller(protocol_version="2025-11-25", capabilities=b'{"roots":{}}')
    source.watch(caller, Inbox({"roots": [{"uri": tmp_path.as_uri()}]}))
    while (
        str(tmp_path)
        not in (await call(source, tool="list_allowed_directories", caller=caller)).text
    ):
        await asyncio.sleep(0.01)
    arguments = {"path": str(tmp_path / "note"), "content": "héllo\n"}
    await call(source, tool="write_file", arguments=arguments, caller=caller)
    assert (tmp_path / "note").read_text() == "héllo\n"
    assert (await call(source, tool="absent", caller=caller)).ends == ["refused"]


async def test_the_memory_server_serves_a_modern_caller(sources, tmp_path):
    source = sources(npm("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "graph")}))
    entities = [{"name": "Ada", "entityType": "person", "observations": []}]
    await call(source, tool="create_entities", arguments={"entities": entities}, caller=MODERN)
    assert (tmp_path / "graph").read_text().count("Ada") == 1
    assert (await source.describe(MODERN)).version == "2025-11-25"


async def test_the_git_server_speaks_a_modern_callers_era(sources, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new-file").touch()
    source = sources(StdioEndpoint(command=sys.executable, args=("-m", "mcp_server_git")))
    arguments = {"repo_path": str(tmp_path)}
    sent = await call(source, tool="git_status", arguments=arguments, caller=MODERN)
    assert "new-file" in sent.text
    assert sent.attempt.protocol_version == "2026-07-28"


async def test_the_time_server_speaks_a_legacy_callers_era(sources):
    source = sources(StdioEndpoint(command=sys.executable, args=("-m", "mcp_server_time")))
    sent = await call(source, tool="get_current_time", arguments={"timezone": "Asia/Tokyo"})
    assert "+09:00" in sent.text
    assert sent.attempt.protocol_version == "2025-11-25"
    assert source.snapshot(LEGACY)["get_current_time"].read_only_hint


class Everything:
    """server-everything over HTTP. It takes its port from the environment."""

    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.process = None

    async def start(self, mode):
        command = [*node_command("mcp-server-everything"), mode]
        env, quiet = {**os.environ, "PORT": str(self.port)}, subprocess.DEVNULL
        self.process = subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet)
        await eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def everything():
    server = Everything()
    yield server
    server.stop()


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_the_everything_server_over_http_and_across_a_restart(
    sources, everything, mode, path
):
    await everything.start(mode)
    source = sources(HttpEndpoint(url=f"http://127.0.0.1:{everything.port}/{path}"))
    inbox = Inbox()
    options = {"arguments": {"duration": 0.02, "steps": 2}, "_meta": {"progressToken": "p"}}
    await call(source, tool="trigger-long-running-operation", channel=inbox, **options)
    steps = [(p["progressToken"], p["progress"]) for _, p in inbox.notifications]
    assert steps == [("p", 1), ("p", 2)]

    everything.stop()
    await everything.start(mode)
    sent = await call(source, tool="echo", arguments={"message": "again"})
    if sent.retry:
        sent = await call(source, tool="echo", arguments={"message": "again"})
    assert sent.text == "Echo: again"
    assert source.take_restart_notice(LEGACY)


async def test_a_task_of_the_everything_server_is_followed_to_its_result(sources):
    source = sources(npm("everything"))
    research = {"tool": "simulate-research-query", "arguments": {"topic": "owls"}}
    started = await call(source, **research, task={})
    awaited = await call(source, **research)
    task_id = started.replies[0].task_id
    while isinstance(polled := await source.poll_task(StartedTask(task_id, "op"), LEGACY), float):
        await asyncio.sleep(0.1)
    assert [polled.kind] == awaited.ends == ["result"]
    assert b"owls" in polled.body
    assert "owls" in awaited.text
