"""A child process that speaks JSON-RPC on its stdin and stdout, and never outlives us."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from counterfoil.errors import CounterfoilError
from counterfoil.wire.containment import Group, InheritedProcess
from counterfoil.wire.peer import Peer
from counterfoil.wire.pipes import connect_input, connect_pipes
from counterfoil.wire.threaded import call_from_thread

STDERR_TAIL_BYTES = 4096
"""Enough for the end of a stack trace."""
GRACE_SECONDS = 1.0
"""How long a child has to exit after its stdin closes, and again after SIGTERM."""
DRAIN_SECONDS = 0.5
"""How long the last output of a child that has exited may take to arrive."""


class SpawnError(CounterfoilError):
    """The child could not be started."""


class ChildHandle(NamedTuple):
    """What it takes to go on with a child after this process has called `exec`. POSIX only."""

    pid: int
    group: tuple[int, int]
    stdout: int
    stdin: int
    stderr: int

    @property
    def descriptors(self) -> tuple[int, ...]:
        return self.group[1], self.stdout, self.stdin, self.stderr


class _Stderr(asyncio.Protocol):
    def __init__(self, on_output: Callable[[bytes], None]) -> None:
        self.tail = b""
        self.ended = asyncio.Event()
        self.transport: asyncio.BaseTransport | None = None
        self._on_output = on_output

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.tail = (self.tail + data[-STDERR_TAIL_BYTES:])[-STDERR_TAIL_BYTES:]
        self._on_output(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class Child:
    """Starts the process at once. `ended` finishes when it and all its descendants are gone."""

    def __init__(
        self,
        argv: Sequence[str],
        peer: Peer,
        *,
        env: Mapping[str, str],
        cwd: str | None,
        on_stderr: Callable[[bytes], None],
        inherited: ChildHandle | None = None,
    ) -> None:
        """With `inherited`, nothing is started."""
        if inherited is None and cwd is not None and not Path(cwd).is_dir():
            raise SpawnError(f"its directory {cwd} does not exist")
        self._peer = peer
        self._stderr = _Stderr(on_stderr)
        self._leaving = asyncio.Event()
        self._exited = asyncio.Event()
        self._process: subprocess.Popen[bytes] | InheritedProcess
        if inherited is None:
            self._pipes = self._spawn([_executable(argv[0], env), *argv[1:]], env, cwd)
        else:
            self._group, self._process = Group(inherited.group), InheritedProcess(inherited.pid)
            self._pipes = [inherited.stdout, inherited.stdin, inherited.stderr]
            for descriptor in inherited.descriptors:
                os.set_inheritable(descriptor, False)
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._wait, args=(loop,), daemon=True).start()
        self.ended = loop.create_task(self._supervise(*self._pipes))

    @property
    def handle(self) -> ChildHandle:
        return ChildHandle(self._process.pid, self._group.handle, *self._pipes)

    @property
    def is_at_rest(self) -> bool:
        is_running = self.exit_code is None and not self._leaving.is_set()
        return is_running and not self._stderr.ended.is_set() and self._peer.is_at_rest

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal."""
        return self._process.returncode

    @property
    def stderr_tail(self) -> str:
        return self._stderr.tail.decode(errors="replace").strip()

    def stop(self) -> None:
        """Close its stdin, then send SIGTERM, then SIGKILL, for as long as it takes."""
        self._leaving.set()

    def _spawn(self, argv: list[str], env: Mapping[str, str], cwd: str | None) -> list[int]:
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            try:
                ours, given = [], {}
                for stream in ("stdout", "stdin", "stderr"):
                    reading, writing = os.pipe()
                    mine, its = (writing, reading) if stream == "stdin" else (reading, writing)
                    undo.callback(os.close, mine)
                    theirs.callback(os.close, its)
                    ours.append(mine)
                    given[stream] = its
                self._group = Group()
                undo.callback(self._group.kill)
                self._process = self._group.spawn(argv, env=env, cwd=cwd, **given)
            except FileNotFoundError as error:
                raise SpawnError(
                    f"the command '{argv[0]}' was not found. Install it or give its full path"
                ) from error
            except (OSError, ValueError) as error:
                why = getattr(error, "strerror", None) or error
                raise SpawnError(f"the command '{argv[0]}' cannot be run: {why}") from error
            undo.pop_all()
        return ours

    def _wait(self, loop: asyncio.AbstractEventLoop) -> None:
        self._process.wait()
        call_from_thread(loop, self._exited.set)
        call_from_thread(loop, self._leaving.set)

    async def _supervise(self, stdout: int, stdin: int, stderr: int) -> None:
        try:
            await connect_pipes(self._peer, stdout, stdin)
            await connect_input(self._stderr, stderr)
            await self._leaving.wait()
            self._peer.close_output()
            await _within(GRACE_SECONDS, self._exited)
            self._group.terminate()
            await _within(GRACE_SECONDS, self._exited)
            await _within(DRAIN_SECONDS, self._stderr.ended)  # open while a descendant lives
            self._group.kill()
            self._process.kill()  # in case it left the group
            await _within(GRACE_SECONDS, self._exited)
            await _within(DRAIN_SECONDS, self._peer.input_ended)
        finally:
            self._group.kill()
            self._peer.abort()
            if self._stderr.transport is not None:
                self._stderr.transport.close()


async def _within(seconds: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def _executable(command: str, env: Mapping[str, str]) -> str:
    """Windows finds `npx.cmd` for `npx` only when asked to search."""
    if sys.platform == "win32":
        return shutil.which(command, path=env.get("PATH")) or command
    return command
