"""Puts `counterfoil hook` into a client's own settings, or takes it out.

It never touches the client's record of which hooks the user trusts, or has turned off.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import jmespath

from counterfoil.clients import PROFILES, ClientProfile
from counterfoil.clients.hooks import HookProfile, folder_of
from counterfoil.config.documents import Document, Place, parse_document
from counterfoil.config.errors import ConfigError
from counterfoil.config.text import TextFile, read_text
from counterfoil.config.wrap.editors import JsonEditor
from counterfoil.config.wrap.entries import own_launcher
from counterfoil.config.wrap.plans import replace_file

_PLUGIN = Path(__file__).with_name("opencode_plugin.js")
_PLUGINS_COMMAND = re.compile(r"(?<=^const COMMAND = ).*(?=;)", re.MULTILINE)
_OUR_COMMAND = re.compile(r"counterfoil\S* hook --client ")
_DID_NOT_RUN = "The hook of counterfoil did not run, so this call is not guarded."


def clients_with_hooks() -> list[ClientProfile]:
    """Those on this machine: each has its folder, or its program on the PATH."""
    return [
        each
        for each in PROFILES
        if each.hooks and (_folder(each.hooks).is_dir() or shutil.which(each.hooks.program))
    ]


def hook_file(hooks: HookProfile) -> Path:
    return _folder(hooks) / hooks.file


class HookPlan:
    """The change to one client's hooks. Nothing is written before `carry_out`."""

    def __init__(self, hooks: HookProfile) -> None:
        self.path = hook_file(hooks)
        self._hooks = hooks
        self._file = read_text(self.path) if self.path.exists() else TextFile("")
        self._text = self._file.text
        self.command = self._installed_command()
        """The words of the hook as it was found. None if there was none."""

    @property
    def action(self) -> Literal["installed", "updated", "removed", "unchanged"]:
        if self._text == self._file.text:
            return "unchanged"
        if self.command is None:
            return "installed"
        return "updated" if self._installed_command() else "removed"

    @property
    def is_turned_off(self) -> bool:
        test = self._hooks.turned_off
        return test is not None and bool(jmespath.search(test, self._document().data))

    def install(self, *, ledger: str | None, launcher: Sequence[str] | None) -> None:
        words = [*(launcher or own_launcher()), "hook", "--client", self._hooks.name]
        words += ["--ledger", ledger] if ledger else []
        if self._hooks.layout == "plugin":
            self._text = _PLUGINS_COMMAND.sub(lambda _: json.dumps(words), _PLUGIN.read_text())
        elif words != self.command or len(list(self._ours())) != len(self._hooks.events):
            self.remove()
            self._add(self._entry(words))

    def remove(self) -> None:
        if self._hooks.layout != "groups":  # The file is ours alone.
            self._text = ""
            return
        while (ours := next(self._ours(), None)) is not None:
            # With it goes each list or object that would be left empty.
            editor, keys = JsonEditor(self._text), ours.keys
            if len(self._at(keys[:-1]).value) == 1:
                keys = keys[:-2]
                while len(keys) > 1 and len(self._at(keys[:-1]).value) == 1:
                    keys = keys[:-1]
            editor.remove(keys)
            self._text = "" if "".join(editor.text.split()) == "{}" else editor.text

    def carry_out(self) -> None:
        try:
            before = self.path.read_bytes() if self.path.exists() else b""
            if before != self._file.encode(self._file.text):
                raise ConfigError(f"{self.path} changed just now. Close its client and try again.")
            if self._text or self.path.is_symlink():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                replace_file(self.path, self._file.encode(self._text or "{}\n"))
            else:
                self.path.unlink()
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be written ({error.strerror}).") from None

    def _entry(self, words: list[str]) -> dict[str, object]:
        """A client may deny a call whose hook cannot start, so the shell then answers instead."""
        hooks = self._hooks
        warning = hooks.warning.replace("<TEXT>", json.dumps(_DID_NOT_RUN))
        line = f"{shlex.join(words)} || echo {shlex.quote(warning)}"
        entry: dict[str, object] = {"type": "command", hooks.timeout[0]: hooks.timeout[1]}
        on_windows = subprocess.list2cmdline([word.replace("\\", "/") for word in words])
        if hooks.layout == "list":
            entry["bash"] = line
            return entry | ({"powershell": f"& {on_windows}"} if os.name == "nt" else {})
        entry["command"] = on_windows if os.name == "nt" else line
        return {"matcher": f"^({hooks.shell_tool}|{hooks.mcp_tools})$", "hooks": [entry]}

    def _add(self, entry: object) -> None:
        """Ours go last, since Codex knows a trusted hook by its position."""
        events = {event: [entry] for event in self._hooks.events}
        if not self._text.strip():
            version = {"version": 1} if self._hooks.layout == "list" else {}
            self._text = json.dumps({**version, "hooks": events}, indent=2) + "\n"
            return
        editor, present = JsonEditor(self._text), self._document().root["hooks"]
        if not present.given:
            editor.put(["hooks"], events)
        for event in events if present.given else ():
            if present[event].elements():
                editor.append(["hooks", event], entry)
            else:
                editor.put(["hooks", event], [entry])
        self._text = editor.text

    def _installed_command(self) -> list[str] | None:
        if self._hooks.layout == "plugin":
            found = _PLUGINS_COMMAND.search(self._text)
            with suppress(ValueError):
                return json.loads(found[0]) if found else None
            return []
        ours = next(self._ours(), None)
        if ours is None:
            return None
        try:
            return shlex.split(ours.first("command", "bash").text().partition(" || ")[0])
        except ValueError:
            raise ours.error("a quote in this command is never closed") from None

    def _ours(self) -> Iterator[Place]:
        root = self._document().root
        for _, entries in root["hooks"].members() if dict(root.members()) else ():
            for entry in entries.elements() if isinstance(entries.value, list) else ():
                for hook in entry["hooks"].elements() or [entry]:
                    if _OUR_COMMAND.search(str(hook.first("command", "bash").value)):
                        yield hook

    def _at(self, keys: Sequence[str | int]) -> Place:
        place = self._document().root
        for key in keys:
            place = place[key]
        return place

    def _document(self) -> Document:
        return parse_document(self._text if self._text.strip() else "{}", self.path)


def _folder(hooks: HookProfile) -> Path:
    return Path(folder_of(hooks, str(Path.home()), os.environ))
