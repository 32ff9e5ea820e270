"""Starts the gateway under test from a command line with placeholders."""

import json
import os
import shlex
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import getproxies

from counterfoil.testing.journal import wait_until
from counterfoil.testing.links import Program

COUNTERFOIL = (sys.executable, "-Pm", "counterfoil", "serve", "--config", "{config}")
DIRECT: tuple[str, ...] = ()
"""No gateway: the caller talks to the server itself."""


def uses(command: Sequence[str], placeholder: str) -> bool:
    return any(placeholder in word for word in command)


def launch(
    command: Sequence[str],
    directory: Path,
    entry: Mapping[str, Any],
    policy: Mapping[str, Any] | None,
    ledger: str,
) -> tuple[Program | None, Program | str]:
    """Return the process, if there is one, and what to connect to."""
    directory.mkdir(parents=True, exist_ok=True)
    log = directory / "stderr.log"
    server = [entry["command"], *entry.get("args", ())] if "command" in entry else []
    if not command and not server:
        return None, entry["url"]
    if not command:
        program = Program(server, entry.get("env", {}), log, speaks=True)
        return program, program

    port = _free_port() if uses(command, "{port}") else None
    values = {
        "{config}": str(_write_config(directory, entry, policy)),
        "{dir}": str(directory),
        "{url}": entry.get("url", ""),
        "{port}": str(port),
        "{server}": shlex.join(server),
    }
    words: list[str] = []
    for word in command:
        words += server if word == "{server}" else [_fill(word, values)]
    # The user's own ledger, cache and web proxy have no part in a test.
    bypass = ",".join(filter(None, ["127.0.0.1", getproxies().get("no")]))
    env = {"COUNTERFOIL_LEDGER": ledger, "NO_PROXY": bypass, "no_proxy": bypass}
    env["COUNTERFOIL_CACHE"] = str(directory / "cache")
    program = Program(words, env, log, speaks=port is None)
    if port is None:
        return program, program
    try:
        wait_until(lambda: _listens(port) or program.process.poll() is not None, f"port {port}")
    except BaseException:
        program.kill()
        raise
    return program, f"http://127.0.0.1:{port}/mcp"


def _fill(word: str, values: Mapping[str, str]) -> str:
    for placeholder, value in values.items():
        word = word.replace(placeholder, value)
    return word


def _write_config(
    directory: Path, entry: Mapping[str, Any], policy: Mapping[str, Any] | None
) -> Path:
    config: dict[str, Any] = {"mcpServers": {"server": entry}}
    if policy:
        config["counterfoil"] = {"servers": {"server": policy}}
    path = directory / "mcp.json"
    path.write_text(json.dumps(config, indent=2, default=os.fspath), encoding="utf-8")
    return path


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
