"""A user's project: a wrapped config, a program with one function, and the calls that they make.

The release ran this project once, in `RECORDED_IN`, and `data/` holds what it left behind. The
servers are found through `PATH` and run in `/`, so their entries are the same on every machine.
"""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import counterfoil
from tests.support.gateway import LEGACY, Gateway

DATA = Path(__file__).with_name("data")
RECORDED_IN = "/tmp/project"
TOKEN_KEY = "the key of the released token store, which guards nothing"
SESSION_ID = "released-session"


class Call(NamedTuple):
    outcome: str
    tool: str
    arguments: dict
    key: str | None = None
    server: str = "desk"

    @property
    def title(self):
        return self.arguments["title"]


ANSWERED = Call("executed", "create", {"title": "answered"})
READ = Call("executed", "find", {"title": "read"})
APPROVAL = Call("not_executed", "pay", {"title": "awaits approval"})
RESOLVED = Call("not_executed", "create", {"title": "lost, and resolved"})
CRASHED = Call("unconfirmed", "create", {"title": "slow, when the gateway was killed"})
"""It is stored as pending, under an owner that is dead."""
KEYED = [
    Call("executed", "create", {"title": "keyed: Grüße 🧾", "total": 1.50}, "key-1"),
    Call("failed", "create", {"title": "refused"}, "key-2"),
    Call("executed", "refund", {"title": "key in an argument", "operation_id": "order-17"}),
    Call("executed", "refund", {"title": "two keys", "operation_id": "order-18"}, "key-3"),
    Call("executed", "unlock", {"title": "redacted", "pin": "4821"}, "key-4"),
    Call("executed", "create", {"title": "scoped"}, "key-5", "billing"),
]
HELD = [
    Call("unconfirmed", "create", {"title": "lost"}),
    Call("unconfirmed", "create", {"title": "lost with a key"}, "key-6"),
    Call("unconfirmed", "comment", {"title": "lost, known by its title", "body": "first try"}),
    Call("unconfirmed", "unlock", {"title": "lost and redacted", "pin": "4821"}),
    Call("unconfirmed", "create", {"title": "lost and scoped"}, None, "billing"),
]
SENT = Call("executed", "send", {"title": "sent"}, "key-7", "python")
SENT_AND_LOST = Call("unconfirmed", "send", {"title": "lost by the function"}, None, "python")
CALLS = [ANSWERED, READ, APPROVAL, RESOLVED, CRASHED, *KEYED, *HELD, SENT, SENT_AND_LOST]


class Project:
    def __init__(self, directory, ledger, launcher=(sys.executable, "-m", "counterfoil")):
        self.directory, self.ledger = directory, str(ledger)
        self.config = directory / "mcp.json"
        self._effects = directory / "effects.txt"
        self._effects.touch()
        desk = (sys.executable, "-IS", Path(__file__).with_name("desk.py"), self._effects)
        (directory / "bin").mkdir(exist_ok=True)
        for name, words in {"counterfoil": launcher, "desk": desk}.items():
            script = directory / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
            script.chmod(0o755)
        self.env = os.environ | {
            "CLAUDE_CONFIG_DIR": str(directory / "claude"),  # `wrap --undo` removes its hooks.
            "PATH": f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "COUNTERFOIL_LEDGER": self.ledger,
            "COUNTERFOIL_TOKEN_STORE": str(directory / "tokens.db"),
            "COUNTERFOIL_TOKEN_KEY": TOKEN_KEY,
        }

    def effects(self):
        return self._effects.read_text().splitlines()

    def run(self, *words):
        command = ["counterfoil", *map(str, words)]
        return subprocess.check_output(command, env=self.env, cwd=self.directory, text=True)

    @contextlib.asynccontextmanager
    async def gateway(self, server):
        """Start a wrapped entry as its client does."""
        entry = json.loads(self.config.read_text())["mcpServers"][server]
        process = await asyncio.create_subprocess_exec(
            *(entry["command"], *entry["args"]),
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            cwd=entry["cwd"],
            env=self.env | entry.get("env", {}),
        )
        gateway = Gateway(process, LEGACY, None)
        try:
            await gateway.greet()
            yield gateway
        finally:
            await gateway.close()

    def program(self):
        """`counterfoil.open`, with the project's function."""

        @counterfoil.tool(hold="forever")
        def send(title: str) -> str:
            with self._effects.open("a") as file:
                print(title, file=file)
            if title.startswith("lost"):
                raise counterfoil.Lost("the mail server did not answer")
            return f"send: {title}"

        config = {"counterfoil": {"retention": "forever", "payload_retention": "forever"}}
        return counterfoil.open(config, self.ledger, functions=[send])


async def make(gateway, call):
    return await gateway.call(call.tool, call.arguments, key=call.key)
