"""The official conformance suite, against its fixture directly and through the gateway."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.support import programs
from tests.support.gateway import LEGACY, MODERN, running_gateway, write_config

FIXTURE = programs.TOOLS / "conformance"
SCENARIOS = {LEGACY: 33, MODERN: 40}


@pytest.fixture(scope="module")
def fixture_url():
    programs.require(FIXTURE.is_dir(), "the fixture (run tests/conformance/install-fixture)")
    command = [sys.executable, "-m", "mcp_everything_server", "--port", "0"]
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(FIXTURE)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            started = (re.search(r"running on (http://\S+)", line) for line in server.stderr)
            url = next(filter(None, started))[1] + "/mcp"
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield url
        finally:
            server.kill()


async def run_suite(url, version, directory):
    """The statuses of the checks of each scenario."""
    options = ["--url", url, "--suite", "all", "--spec-version", version, "-o", str(directory)]
    suite = await asyncio.create_subprocess_exec(
        *programs.node_command("conformance"), "server", *options, stdout=subprocess.DEVNULL
    )
    await suite.wait()
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in directory.glob("*/checks.json")
    }


def with_status(status, scenarios):
    return {
        (name, check["id"], check.get("errorMessage"))
        for name, checks in scenarios.items()
        for check in checks
        if check["status"] == status
    }


@pytest.mark.parametrize("version", SCENARIOS)
async def test_the_gateway_passes_all_that_the_fixture_passes(version, fixture_url, tmp_path):
    policy = {"fixture": {"sampling": "allow"}}
    config = write_config(tmp_path / "mcp.json", {"fixture": {"url": fixture_url}}, servers=policy)
    direct = await run_suite(fixture_url, version, tmp_path / "direct")
    async with running_gateway(config, tmp_path / "ledger.db", "--http", "127.0.0.1:0") as gateway:
        relayed = await run_suite(await gateway.url(), version, tmp_path / "relayed")

    assert with_status("FAILURE", direct) == set()
    assert with_status("FAILURE", relayed) == set()
    assert len(direct) == len(relayed) == SCENARIOS[version]
    assert with_status("WARNING", relayed) <= with_status("WARNING", direct)
    # A skipped check also counts as passed, so the successes are compared. These two apply only
    # to a server that hangs up in the middle of a call, or streams replies that could be plain.
    streaming = {"server-sse-disconnect-resume", "server-sse-streams-functional"}
    unshown = with_status("SUCCESS", direct) - with_status("SUCCESS", relayed)
    assert {check for _, check, _ in unshown} <= streaming
