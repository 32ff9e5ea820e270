"""`counterfoil connectors`, run as its user runs it."""

import asyncio
import json
import sys
from subprocess import PIPE

import pytest

from tests.support.oauth import ProtectedDesk, decide, write_catalog


async def start(*words):
    command = [sys.executable, "-m", "counterfoil", "connectors", *map(str, words)]
    return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)


async def finish(process):
    output = await process.stdout.read() + await process.stderr.read()
    return await process.wait(), output.decode()


async def run(*words):
    return await finish(await start(*words))


async def start_connecting(*words):
    process = await start("connect", "--no-browser", *words)
    async for line in process.stdout:
        if line.startswith(b"http"):
            return process, line.decode().strip()
    pytest.fail(str(await finish(process)))


@pytest.fixture
def config(tmp_path, desk):
    write_catalog(tmp_path / "catalog.json", wiki=ProtectedDesk())
    servers = {"desk": {"url": desk.url}, "local": {"command": "unused"}}
    policy = {"connectors": {"catalog": "catalog.json"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers, "counterfoil": policy}))
    return f"--config={tmp_path / 'mcp.json'}"


async def test_connect_list_and_disconnect(config, desk, tmp_path):
    process, url = await start_connecting("desk", config, "--log-level=debug")
    await decide(url, "alice")
    status, connecting = await finish(process)
    assert (status, "Connected desk." in connecting) == (0, True)

    rows = json.loads((await run("list", "--json", config))[1])
    assert [(row["name"], row["status"], row["source"]) for row in rows] == [
        ("desk", "connected", "config"),
        ("wiki", "not_connected", "catalog"),
    ]
    assert await run("connect", "desk", config) == (0, "desk is already connected.\n")
    assert await run("disconnect", "desk", config) == (
        0,
        "Disconnected desk. Its tokens are revoked.\n",
    )
    assert await desk.read("revocations") == 1
    assert (await run("list", config))[1].split("\n")[1].split()[:2] == ["desk", "not_connected"]
    await desk.assert_no_secret_in(tmp_path, connecting)


async def test_a_machine_without_a_browser_takes_a_pasted_address(desk):
    process, url = await start_connecting(desk.url)
    callback = await decide(url, "alice", come_back=False)
    process.stdin.write(f"half an address\n {callback}\r\n".encode())
    status, output = await finish(process)
    assert (status, "Paste the whole" in output, "Connected" in output) == (0, True, True)


async def test_denied_consent_fails_the_command(config):
    process, url = await start_connecting("wiki", config)
    await decide(url, None)
    status, output = await finish(process)
    assert status == 1
    assert output.endswith("Error: Cannot connect 'wiki': consent was denied.\n")


@pytest.mark.parametrize(
    ("name", "words"), [("dsek", "did you mean 'desk'"), ("local", "does not use OAuth")]
)
async def test_a_wrong_name_is_explained(config, name, words):
    status, output = await run("connect", name, config)
    assert (status, words in output) == (1, True)
