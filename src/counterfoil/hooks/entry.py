"""`counterfoil hook`. Most calls need nothing from it, and it finds that out before any import.

It always exits with 0, since clients take other codes for a denial. Nor does it ever say "allow",
which would answer the client's own question to the user.
"""

import json
import os
import re
import sys
import time
from contextlib import suppress

from counterfoil.errors import CounterfoilError
from counterfoil.hooks.events import Event, client_named, state_file, write_state
from counterfoil.hooks.listed import candidates

FAILED = "counterfoil's hook failed, so this call is not guarded"


def run(arguments: list[str], given: bytes) -> None:
    words = [part for word in arguments for part in _split_option(word)]
    options = dict(zip(words[::2], words[1::2], strict=False))
    hooks = client_named(None, {})[1]
    try:
        hooks = client_named(options.get("--client"), {})[1]
        if len(words) % 2 or options.keys() - {"--client", "--ledger"}:
            raise CounterfoilError("its options are --client NAME and --ledger PATH")
        members = _read_input(given)
        client, hooks = client_named(options.get("--client"), members)
        response = _respond(Event(client, hooks, members), options.get("--ledger"))
    except Exception as error:
        # Another error's text may quote the command, and so a secret.
        cause = error if isinstance(error, CounterfoilError | OSError) else type(error).__name__
        text = f"{FAILED}: {str(cause).rstrip('.')}. `counterfoil doctor` checks the set-up."
        print(text, file=sys.stderr)
        response = hooks.warning.replace("<TEXT>", json.dumps(text))
    if response:
        print(response)


def _split_option(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _read_input(given: bytes) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(members := json.loads(given), dict):
            return members
    raise CounterfoilError("its input is not a JSON object")


def _respond(event: Event, ledger: str | None) -> str | None:
    if event.tool != event.hooks.shell_tool:
        if re.fullmatch(event.hooks.mcp_tools, event.tool):
            _follow_delivery(event, ledger)
        return None
    if not candidates(event.line):
        return None
    from counterfoil.hooks import keepers

    if event.is_after:
        text = keepers.report(event)
        return text and event.response(event.hooks.context, text)
    text = keepers.start(event, ledger)
    return text and event.response(event.hooks.denial, text)


def _follow_delivery(event: Event, ledger: str | None) -> None:
    """A file stands for each MCP call whose result the client has yet to pass to its model."""
    path = state_file("calls", event.hooks.name, event.tool, event.arguments)
    began = os.path.getmtime(path) if os.path.exists(path) else None
    if not event.is_after:
        write_state(path, "")
    elif began is None or event.has_error:
        return
    else:
        with suppress(FileNotFoundError):
            os.remove(path)
        if time.time() - began < event.client.may_leave_silently_after_s:
            return  # The gateway has taken it as delivered.
    if began is not None:
        from counterfoil.hooks.deliveries import record_delivery

        record_delivery(event, began, ledger, os.path.dirname(path))
