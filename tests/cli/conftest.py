import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.gateway import running_gateway, write_config


@pytest.fixture(scope="session")
def run():
    """Runs the real command, checks its exit code, and gives the finished process."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "counterfoil", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"


@pytest.fixture
def ops(run, ledger):
    async def ops(*arguments, **options):
        done = await asyncio.to_thread(run, "ops", *arguments, "--ledger", ledger, **options)
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

    return ops


@pytest.fixture
def gateway(desk, tmp_path, ledger):
    def start(name="desk", **tools):
        policy = {name: {"tools": desk.policy["tools"] | tools}}
        config = write_config(tmp_path / "mcp.json", {name: desk.entry}, servers=policy)
        return running_gateway(config, ledger)

    yield start
    desk.barriers.release_all()
    desk.switch_lookup(on=True)
