"""A caller of one pair's server: directly, or through counterfoil as `wrap` sets it up."""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.servers.pair import PATH, Pair
from counterfoil.ledger.interface import History, Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.testing import Barriers, FaultProxy
from counterfoil.testing.client import LEGACY, RawClient, Reply
from counterfoil.testing.journal import DEADLINE_S
from counterfoil.testing.links import Program
from counterfoil.testing.told import Told, read_told

SERVER = "server"


class Agent:
    detaches = False
    """Stop is not passed on to the server."""

    def __init__(self, pair: Pair) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="counterfoil-agent-"))
        self.barriers = Barriers(self.directory)
        self.proxy = FaultProxy(self.barriers, pair.command, env=pair.env)
        self.entry = self.proxy.entry
        self._program: Program | None = None

    def connect(self) -> None:
        """Start the entry's command, unless it is running."""
        if self._program and not self.client.lost:
            return
        self.kill()
        env = {"PATH": PATH, "HOME": self.directory, **self.entry.get("env", {})}
        clean = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
        command = [*clean, self.entry["command"], *self.entry["args"]]
        self._program = Program(command, {}, self.directory / "stderr.log", speaks=True)
        self.client = RawClient(self._program)
        self.client.open(LEGACY)
        self.client.list_tools()

    def schemas(self) -> dict[str, Any]:
        self.connect()
        listed = self.client.request(self.client.next_id(), "tools/list", {}).result(DEADLINE_S)
        return {tool["name"]: tool["inputSchema"] for tool in listed["result"]["tools"]}

    def send(self, tool: str, arguments: dict[str, Any]) -> tuple[int, Reply]:
        self.connect()
        number = self.client.next_id()
        params = {"name": tool, "arguments": arguments}
        return number, self.client.request(number, "tools/call", params)

    def call(self, tool: str, arguments: dict[str, Any]) -> Told:
        return read_told(self.send(tool, arguments)[1].result(DEADLINE_S))

    def histories(self, limit: int = 10_000) -> dict[str, History]:
        """What the ledger holds, newest first."""
        return {}

    def cut(self) -> None:
        """End the MCP server, and so its connection."""
        self.kill()

    def kill(self) -> None:
        """`kill -9` the process that the agent started."""
        if self._program:
            self._program.kill()
            self._program = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.barriers.close()
        if self._program:
            self._program.close()
        shutil.rmtree(self.directory, ignore_errors=True)


class WrappedAgent(Agent):
    def __init__(self, pair: Pair, settle_after_s: float | None = None) -> None:
        super().__init__(pair)
        self.ledger = str(self.directory / "ledger.db")
        config = self.directory / "mcp.json"
        config.write_text(json.dumps({"mcpServers": {SERVER: self.entry}}))
        wrap = [sys.executable, "-Pm", "counterfoil", "wrap", config, "--ledger", self.ledger]
        subprocess.run(wrap, env={"HOME": self.directory}, check=True, capture_output=True)
        self.entry = json.loads(config.read_text())["mcpServers"][SERVER]
        file = self.directory / "mcp.counterfoil.jsonc"
        self.detaches = '"detach"' in file.read_text()
        if pair.policy:
            _add_policy(file, pair.policy)
        if settle_after_s is not None:
            _add_policy(file, {"*": {"settle_after": settle_after_s}})

    def cut(self) -> None:
        for process in psutil.Process(self._program.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def histories(self, limit: int = 10_000) -> dict[str, History]:
        async def read() -> dict[str, History]:
            ledger = await open_ledger(self.ledger, create=False)
            try:
                found = await ledger.select_histories(Query(limit=limit), payloads=False)
                return {history.operation.id: history for history in found}
            finally:
                await ledger.close()

        return asyncio.run(read())


def _add_policy(file: Path, tools: dict[str, dict[str, Any]]) -> None:
    """Add tool keys to those that `wrap` wrote."""
    lines = file.read_text().splitlines()
    written = json.loads("".join(line for line in lines if not line.lstrip().startswith("//")))
    for name, keys in tools.items():
        table = written
        for step in ("counterfoil", "servers", SERVER, "tools", name):
            table = table.setdefault(step, {})
        table.update(keys)
    file.write_text(json.dumps(written))
