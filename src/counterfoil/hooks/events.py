"""What a client hands to its hook, in one form for all clients."""

import json
import os
from typing import Any

from counterfoil.clients import PROFILES, ClientProfile
from counterfoil.clients.hooks import HookProfile
from counterfoil.errors import CounterfoilError


class Event:
    def __init__(self, client: ClientProfile, hooks: HookProfile, members: dict[str, Any]) -> None:
        self.client, self.hooks, self.members = client, hooks, members
        session, tool, arguments = (members.get(key) for key in hooks.keys)
        if not isinstance(tool, str):
            raise CounterfoilError(f"its input has no '{hooks.keys[1]}'")
        self.session, self.tool = str(session), tool
        self.arguments = json.loads(arguments) if isinstance(arguments, str) else arguments or {}
        self.call_id: str | None = members.get("tool_use_id")
        self.is_after = any(key in members for key in ("tool_response", "toolResult", "error"))

    @property
    def line(self) -> str:
        return str(self.arguments.get("command", ""))

    @property
    def directory(self) -> str:
        given = self.arguments.get(self.hooks.directory_argument) or ""
        return os.path.join(self.members.get("cwd") or os.getcwd(), given)

    @property
    def has_error(self) -> bool:
        response = self.members.get("tool_response")
        return "error" in self.members or (isinstance(response, dict) and "error" in response)

    def response(self, form: str, text: str) -> str:
        name = json.dumps(self.members.get("hook_event_name"))
        return form.replace("<EVENT>", name).replace("<TEXT>", json.dumps(text))


def client_named(name: str | None, members: dict[str, Any]) -> tuple[ClientProfile, HookProfile]:
    """With no name, it is the client whose shell tool is called, or else Claude Code."""
    known = {each.hooks.name: (each, each.hooks) for each in PROFILES if each.hooks}
    if name is None:
        fitting = (
            pair
            for pair in (known["claude-code"], *known.values())
            if members.get(pair[1].keys[1]) == pair[1].shell_tool
        )
        return next(fitting, known["claude-code"])
    if name not in known:
        raise CounterfoilError(f"--client must be one of {', '.join(known)}")
    return known[name]


def state_file(kind: str, *names: object) -> str:
    """Where one run of the hook leaves word for a later one."""
    from hashlib import sha256

    folder = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = sha256(json.dumps(names, sort_keys=True).encode()).hexdigest()[:32]
    return os.path.join(folder, "counterfoil", kind, name)


def write_state(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(path, "w", encoding="ascii") as file:
        file.write(text)


def address_file(event: Event) -> str:
    """It says how to reach the keeper of this event's command line."""
    return state_file("keepers", event.hooks.name, event.session, event.call_id or event.line)
