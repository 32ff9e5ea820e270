"""The test plays a client: it runs the real hook around real commands."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from counterfoil.ledger.interface import Query
from counterfoil.ledger.opening import open_ledger

COUNTERFOIL = [sys.executable, "-m", "counterfoil"]


class Client:
    """It speaks as Claude Code does."""

    def __init__(self, directory):
        self.project, self.ledger = directory / "project", directory / "ledger.db"
        self.project.mkdir()
        self.environment = {
            "HOME": str(directory),
            "PATH": f"{self.project}:{os.environ['PATH']}",
            "COUNTERFOIL_LEDGER": str(self.ledger),
        }
        self._ids = itertools.count()

    def run(self, *words, stdin=""):
        return subprocess.run(
            [*COUNTERFOIL, *words],
            input=stdin,
            env=self.environment,
            text=True,
            capture_output=True,
        )

    def hook(self, event, *options):
        done = self.run("hook", *options, stdin=json.dumps(event))
        assert done.returncode == 0
        answer = json.loads(done.stdout or "{}")
        return answer.get("hookSpecificOutput", answer)

    def before(self, line):
        """The reason for a denial, or None."""
        self.event = {
            "session_id": "one",
            "tool_use_id": f"call_{next(self._ids)}",
            "cwd": str(self.project),
            "tool_name": "Bash",
            "tool_input": {"command": line},
        }
        answer = self.hook(self.event)
        assert answer == {} or answer["permissionDecision"] == "deny", answer
        return answer.get("permissionDecisionReason")

    def start(self):
        return subprocess.Popen(
            ["bash", "-c", self.event["tool_input"]["command"]],
            cwd=self.project,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def after(self, code, output="", event=None):
        """What the model is told beside the result, or None."""
        result = {"tool_response": {"stdout": output, "stderr": ""}}
        result = {"error": f"Exit code {code}\n{output}"} if code else result
        answer = self.hook((event or self.event) | result)
        assert "systemMessage" not in answer, answer
        return answer.get("additionalContext")

    def shell(self, line):
        assert self.before(line) is None
        process = self.start()
        output = process.communicate()[0]
        return self.after(process.returncode, output)

    async def operations(self):
        ledger = await open_ledger(self.ledger)
        try:
            return (await ledger.select(Query()))[::-1]
        finally:
            await ledger.close()

    async def outcomes(self):
        return [each.outcome for each in await self.operations()]

    def keepers(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_keeper = "counterfoil.hooks.keeper" in process.cmdline()
                if is_keeper and Path(process.environ()["HOME"]) == self.project.parent:
                    found.append(process)
        return found


@pytest.fixture
def client(tmp_path):
    client = Client(tmp_path)
    yield client
    for keeper in client.keepers():
        with contextlib.suppress(psutil.NoSuchProcess):
            keeper.kill()
