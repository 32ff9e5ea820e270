"""Watches a client's processes, since no client says when a command starts or is killed."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from counterfoil.hooks.listed import program_of

# What may stand between a client and its hook.
_LAUNCHERS = {
    *("bash", "cmd", "dash", "fish", "powershell", "pwsh", "sh", "zsh"),
    *("counterfoil", "env", "pipx", "uv", "uvx"),
}


class ClientProcesses:
    """Make it while the hook still runs. `commands` has the words of each command's name."""

    def __init__(self, hook: int, line: str, commands: Sequence[Sequence[str]]) -> None:
        parents = psutil.Process(hook).parents()
        others = (each for each in parents if program_of(each.name()) not in _LAUNCHERS)
        # A person may run the hook by hand, from a shell whose own parent never ends.
        self._client = next((each for each in others if each.pid != 1), parents[0])
        self._line, self._commands = line, commands
        self._dismissed = set(psutil.pids())
        self._looked_at: set[int] = set()
        self._of_line: list[psutil.Process] = []

    @property
    def client_lives(self) -> bool:
        return _lives(self._client)

    @property
    def has_started(self) -> bool:
        return bool(self._of_line)

    def is_running(self) -> bool:
        new = set(psutil.pids()) - self._dismissed
        for pid in new:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._is_of_line(process) and self._client in process.parents():
                    self._of_line.append(process)
                    self._dismissed.add(pid)
        # A process is looked at twice: at first it may not have become its program yet.
        self._dismissed |= new & self._looked_at
        self._looked_at = new
        return any(map(_lives, self._of_line))

    def _is_of_line(self, process: psutil.Process) -> bool:
        """The shell that was given the line, or one of its listed commands."""
        arguments = process.cmdline()
        words = [program_of(word) for argument in arguments for word in argument.split()]
        return any(self._line in argument for argument in arguments) or any(
            program in words[:2] and all(word in words for word in rest)
            for program, *rest in self._commands
        )


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
