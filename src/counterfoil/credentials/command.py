"""Gets headers from a user's command. What it prints is secret, so no error quotes it."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from counterfoil.credentials.cache import Issued, Reason
from counterfoil.credentials.headers import MAX_HEADER_BYTES
from counterfoil.credentials.interface import CredentialError
from counterfoil.credentials.keys import KEY_VARIABLE

# Room for the largest headers that we accept, however they are escaped and indented.
_MAX_OUTPUT_BYTES = 4 * MAX_HEADER_BYTES
_REAP_S = 1.0
_SHAPE = 'one JSON object, such as {"Authorization": "Bearer ..."}'


class HeaderCommand:
    """A `Fetcher`. Text is run by the shell, and a list as it is."""

    def __init__(
        self, command: str | Sequence[str], server: str, url: str, directory: str | Path | None
    ) -> None:
        # Codex runs a helper that is given by its path without a shell, so spaces may be in it.
        is_path = isinstance(command, str) and " " in command and os.path.isfile(command)  # noqa: PTH113 - it never raises
        self._command = [str(command)] if is_path else command
        self._directory = directory
        # Helpers written for Claude Code read the second pair.
        self._variables = {
            "COUNTERFOIL_SERVER_NAME": server,
            "COUNTERFOIL_SERVER_URL": url,
            "CLAUDE_CODE_MCP_SERVER_NAME": server,
            "CLAUDE_CODE_MCP_SERVER_URL": url,
        }

    async def __call__(self, reason: Reason) -> Issued:
        # Cancelled during the start, asyncio would end the shell and leave its children.
        starting = asyncio.create_task(self._start(reason))
        try:
            process = await asyncio.shield(starting)
            output = await _read_output(process)
            status = await process.wait()
        except BaseException:
            with suppress(CredentialError, TimeoutError):  # A daemon may hold the pipe open.
                process = await starting
                _kill(process)
                await asyncio.wait_for(process.communicate(), _REAP_S)
            raise
        if status != 0:
            raise CredentialError(
                f"the header command exited with status {status}. Run it yourself to see why; "
                "its output is not shown because it may hold a secret"
            )
        return _parse(output)

    async def _start(self, reason: Reason) -> asyncio.subprocess.Process:
        environment = {**os.environ, **self._variables, "COUNTERFOIL_REFRESH_REASON": reason}
        environment.pop(KEY_VARIABLE, None)
        options: dict[str, Any] = {
            "stdin": DEVNULL,  # Ours may carry a protocol.
            "stdout": PIPE,
            "stderr": DEVNULL,
            "cwd": self._directory,
            "env": environment,
            "start_new_session": sys.platform != "win32",
        }
        try:
            if isinstance(self._command, str):
                return await asyncio.create_subprocess_shell(self._command, **options)
            return await asyncio.create_subprocess_exec(*self._command, **options)
        except OSError as error:
            raise CredentialError(f"the header command could not start: {error.strerror}") from None


async def _read_output(process: asyncio.subprocess.Process) -> bytes:
    output = b""
    while process.stdout and (chunk := await process.stdout.read(_MAX_OUTPUT_BYTES)):
        output += chunk
        if len(output) > _MAX_OUTPUT_BYTES:
            limit = _MAX_OUTPUT_BYTES // 1024
            raise CredentialError(f"the header command printed more than the limit of {limit} KiB")
    return output


def _kill(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _parse(output: bytes) -> Issued:
    try:
        printed = msgspec.json.decode(output.decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise CredentialError(f"the header command must print {_SHAPE}") from None
    if not isinstance(printed.get("headers"), dict):
        return Issued(printed)
    ttl_ms: Any = printed.get("ttlMs")
    return Issued(printed["headers"], ttl_ms / 1000 if type(ttl_ms) in (int, float) else ttl_ms)
