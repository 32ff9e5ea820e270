"""The hook's side of a keeper: it starts one before a command line, and reports to it afterwards.

A hook ends before its command starts, so it cannot own a pending operation. See `keeper.py`.
"""

import json
import os
import socket
import subprocess
import sys
import threading

from counterfoil.errors import CounterfoilError
from counterfoil.hooks.events import Event, address_file
from counterfoil.hooks.listed import candidates

# A lookup has 10 seconds, and clients are told to wait 60 for the hook.
PATIENCE_S = 45.0
_WINDOWS_DETACHED = 0x00000008 if sys.platform == "win32" else 0


def start(event: Event, ledger: str | None) -> str | None:
    """Returns once the line's commands are recorded, or with the reason why it must not run."""
    from counterfoil.hooks.parsing import listed_commands

    commands = listed_commands(event.line, event.directory, candidates(event.line))
    if not commands:
        return None
    order = {
        "client": event.hooks.name,
        "event": event.members,
        "commands": commands,
        "ledger": ledger,
        "hook": os.getpid(),
    }
    keeper = subprocess.Popen(
        [sys.executable, "-E", "-P", "-m", "counterfoil.hooks.keeper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # It must outlive a signal to the client's group.
        creationflags=_WINDOWS_DETACHED,
    )
    lines: list[bytes] = []

    def ask() -> None:
        if keeper.stdin and keeper.stdout:
            keeper.stdin.write(json.dumps(order).encode())
            keeper.stdin.close()
            lines.append(os.fdopen(os.dup(keeper.stdout.fileno()), "rb").readline())

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(PATIENCE_S)
    return _text_of(lines[0] if lines else b"")


def report(event: Event) -> str | None:
    """Returns once the result is recorded, with anything that the model should be told."""
    try:
        with open(address_file(event), encoding="ascii") as file:
            port, token = file.read().split()
    except FileNotFoundError:
        return None
    try:
        connection = socket.create_connection(("127.0.0.1", int(port)), PATIENCE_S)
    except ConnectionRefusedError:
        os.remove(address_file(event))
        raise CounterfoilError("its keeper was ended, so the result is not recorded") from None
    with connection:
        connection.sendall(f"{token}\n{json.dumps(event.members)}".encode())
        connection.shutdown(socket.SHUT_WR)
        return _text_of(connection.makefile("rb").readline())


def _text_of(line: bytes) -> str | None:
    answer = json.loads(line) if line else {"failure": "its keeper did not answer"}
    if "failure" in answer:
        raise CounterfoilError(answer["failure"])
    return str(answer["text"]) or None
