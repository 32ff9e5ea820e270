import asyncio
import json
import re
import subprocess

import pytest

from tests.support.gateway import COUNTERFOIL, running_gateway, write_config
from tests.support.upstream import RawServer

DIES = {"script": ["effect", "exit"]}


class Project:
    """One config file and one ledger, served by one gateway after another."""

    def __init__(self, directory):
        self.directory = directory
        self.desk = RawServer(directory / "desk")
        self.config = directory / "mcp.json"
        self.ledger = directory / "ledger.db"

    def serve(self, entry=None, policy=None, *, env=None, tool=None):
        policy = (policy or {}) | ({"tools": {"write": tool}} if tool else {})
        servers = {"desk": {**self.desk.entry, **(entry or {})}}
        write_config(self.config, servers, drain=0.1, servers={"desk": policy})
        return running_gateway(self.config, self.ledger, env=env)

    @property
    def effects(self):
        return len(self.desk.effects)

    async def run(self, *words):
        """Run a command as a person would, and return what it printed."""
        command = [*COUNTERFOIL, *words, "--ledger", str(self.ledger)]
        return await asyncio.to_thread(subprocess.check_output, command, text=True)

    async def say(self, sameness, refusal):
        """Run the command that a refusal names."""
        words = re.search(rf"`counterfoil (ops destination \S+ --as {sameness})`", refusal)[1]
        return await self.run(*words.split())

    async def operations(self):
        return json.loads(await self.run("ops", "list", "--json"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
