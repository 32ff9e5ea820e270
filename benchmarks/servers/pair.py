"""A pair is an unmodified MCP server and the real backend that it writes to."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from benchmarks.environments import ROOT
from benchmarks.servers.relay import Relay
from counterfoil.testing.journal import wait_until

INSTALLED = ROOT / ".tools" / "servers"
PYTHON_BIN = INSTALLED / "python" / "bin"
NODE_BIN = INSTALLED / "node" / "node_modules" / ".bin"
BACKEND_BIN = INSTALLED / "backends" / "bin"
REFERENCE_BIN = ROOT / "tests" / "node" / "node_modules" / ".bin"

PATH = os.pathsep.join([str(ROOT / ".tools" / "node" / "bin"), os.environ["PATH"]])
# Gitea and Dovecot are not to be run as root.
UNPRIVILEGED = pwd.getpwnam("nobody") if os.geteuid() == 0 else None


@dataclass
class Case:
    """One call, with a part of the backend to itself."""

    arguments: dict[str, Any]
    count: Callable[[], int]
    """How often the backend shows this call's effect. It never asks the MCP server."""
    make_repeatable: Callable[[], object] = lambda: None
    """What must be done before the same call can have an effect again."""
    relay: Relay | None = None
    """The relay that the write passes, if not the pair's."""


class Pair:
    """Each method that `tools` names prepares a case for that tool."""

    title: ClassVar[str]
    recipe: ClassVar[str]
    programs: ClassVar[Sequence[Path]]
    """What must be installed."""
    tools: ClassVar[Sequence[str]]
    not_run: ClassVar[dict[str, str]] = {}
    """The write tools that have no case, and why."""
    policy: ClassVar[dict[str, dict[str, Any]]] = {}
    """The keys that the user adds to the policy, by tool."""
    speaks_http: ClassVar[bool] = False
    one_at_a_time: ClassVar[bool] = False
    """Of two writes at once, the server loses one and reports both as done."""
    slow_to_notice: ClassVar[bool] = False
    """The server waits long on a broken connection, so the next trial does not wait for it."""

    def __init__(self) -> None:
        self.command: list[str | Path] = []
        self.env: dict[str, str] = {}
        self.relay: Relay | None = None
        self._numbers = itertools.count(1)
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Start the backend, and set `command`, `env` and `relay`."""
        raise NotImplementedError

    def case(self, tool: str) -> Case:
        return getattr(self, tool.replace("-", "_"))()

    def fresh(self, stem: str) -> str:
        return f"{stem}-{next(self._numbers)}"

    def __enter__(self) -> Self:
        self.home = Path(tempfile.mkdtemp(prefix="counterfoil-pair-"))
        self._cleanup.callback(shutil.rmtree, self.home, ignore_errors=True)
        try:
            self.start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, *command: str | Path, user: pwd.struct_passwd | None = None) -> str:
        return subprocess.check_output(command, text=True, **self._surroundings(user))

    def serve(self, *command: str | Path, port: int, user: pwd.struct_passwd | None = None) -> None:
        """Start a backend, and wait until it listens."""
        log = self.home / f"{port}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, stdout=output, stderr=output, **self._surroundings(user)
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.terminate)
        wait_until(lambda: _listens(port) or process.poll() is not None, f"{command[0]} to listen")
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended at once:\n{log.read_text()}")

    def relay_to(self, port: int, write: bytes) -> Relay:
        relay = Relay(port, write)
        self._cleanup.callback(relay.close)
        return relay

    def _surroundings(self, user: pwd.struct_passwd | None) -> dict[str, Any]:
        surroundings = {"cwd": self.home, "env": {"PATH": PATH, "HOME": str(self.home)}}
        if user is None:
            return surroundings
        os.chown(self.home, user.pw_uid, user.pw_gid)
        return {**surroundings, "user": user.pw_uid, "group": user.pw_gid}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
