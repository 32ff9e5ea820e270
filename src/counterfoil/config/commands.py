"""A server's command as people write it, made into a program and its arguments."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path


def program_and_arguments(words: Sequence[str], cwd: Path) -> list[str]:
    """Cursor takes a whole command line as `command`, and many servers' instructions give one.

    A path with a space in it stays whole.
    """
    command, *arguments = words
    program, *more = _split(command, cwd) or [command]
    return [_at_home(program), *more, *arguments]


def _split(command: str, cwd: Path) -> list[str]:
    if len(command.split()) < 2 or _is_file(command, cwd):
        return []
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    is_path = "/" in words[0] or "\\" in words[0]
    return words if words[0] and (not is_path or _is_file(words[0], cwd)) else []


def _is_file(name: str, cwd: Path) -> bool:
    return os.path.isfile(cwd / _at_home(name))  # noqa: PTH113 - it never raises


def _at_home(program: str) -> str:
    return str(Path.home() / program[2:]) if program.startswith("~/") else program
