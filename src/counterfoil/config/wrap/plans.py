"""Works out what wrapping or unwrapping a file would write, and then writes it."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from counterfoil.clients import profile_named
from counterfoil.config import dialects
from counterfoil.config.commands import program_and_arguments
from counterfoil.config.documents import Document, Key, Place, is_yaml, parse_document
from counterfoil.config.entries import command_words
from counterfoil.config.errors import ConfigError
from counterfoil.config.remotes import HELPER_KEYS
from counterfoil.config.text import TextFile, line_end_of, read_text
from counterfoil.config.variables import Variables
from counterfoil.config.wrap.editors import Edit, edited
from counterfoil.config.wrap.entries import (
    own_launcher,
    unwrap_entry,
    update_entry,
    wrap_entry,
)
from counterfoil.config.wrap.policy_file import new_policy, policy_path, with_presets
from counterfoil.config.wrap.presets import Preset, preset_for
from counterfoil.config.wrapping import Wrapping, parse_wrapping, serve_position
from counterfoil.operations.policy_reader import suggest


class EntryChange(msgspec.Struct):
    server: str
    action: Literal["wrapped", "updated", "unwrapped", "unchanged", "skipped"]
    reason: str | None = None
    preset: str | None = None
    may_need_sign_in: bool = False


class WrapPlan:
    """The changes to one client file. Nothing is written before `carry_out`."""

    def __init__(self, path: Path, only: Collection[str]) -> None:
        self.path = path.absolute()
        self.policy_path = policy_path(self.path)
        self.changes: list[EntryChange] = []
        if is_yaml(path):
            raise ConfigError(
                f"{path}: `wrap` does not edit YAML. Move its servers to another file, and give it"
                " one entry that runs `counterfoil serve --config THAT_FILE`."
            )
        self._file = read_text(self.path)
        self._document = parse_document(self._file.text, self.path)
        self._dialect = dialects.dialect_of(self._document)
        self._edits: list[tuple[Place, Edit]] = []
        self._policy: bytes | None = None
        entries = list(dialects.all_entries(self._document))
        if not entries:
            raise ConfigError(f"{path}: found no servers. Name your client's MCP config.")
        names = dict(entries)
        for name in only:
            if name not in names:
                raise ConfigError(f"{path} has no server '{name}'; {suggest(name, names)}")
        self._entries = [(name, entry) for name, entry in entries if not only or name in only]

    @property
    def entry_keys(self) -> list[tuple[Key, ...]]:
        """Where in the file each of `changes` is. Two projects may have servers of one name."""
        return [entry.keys for _, entry in self._entries]

    @property
    def writes(self) -> bool:
        return bool(self._edits)

    def wrap(self, *, ledger: str | None, launcher: Sequence[str] | None) -> None:
        files = [str(self.policy_path)]
        own_policy = self._document.root[dialects.POLICY_KEY]
        if own_policy.given and not dialects.looks_like_entry(own_policy):
            files.append(str(self.path))
        template = Wrapping(server="", config_files=tuple(files), ledger=ledger)
        presets: dict[str, Preset] = {}
        for name, entry in self._entries:
            try:
                change = self._wrap_entry(replace(template, server=name), entry, launcher)
            except ConfigError as error:
                change = EntryChange(name, "skipped", str(error))
            self.changes.append(change)
            if change.action == "wrapped" and entry["command"].given:
                words = [str(place.value) for place in command_words(entry)]
                words = program_and_arguments(words, self.path.parent)
                presets.update({name: preset} if (preset := preset_for(words)) else {})
        if self._edits:
            self._plan_policy(presets)

    def unwrap(self) -> None:
        for name, entry in self._entries:
            try:
                wrapped = parse_wrapping([place.value for place in command_words(entry)])
                if wrapped:
                    self._edits.append((entry, unwrap_entry(entry, *wrapped, self._dialect)))
            except ConfigError as error:
                self.changes.append(EntryChange(name, "skipped", str(error)))
                continue
            unchanged = EntryChange(name, "unchanged", "it is not wrapped")
            self.changes.append(EntryChange(name, "unwrapped") if wrapped else unchanged)

    def text(self) -> str:
        """The config as it would be written."""
        document = parse_document(edited(self._document, self._edits), self.path)
        setting = profile_named(self._dialect).wait_for_servers
        if document.tree or not setting:
            return document.text
        return self._as_first_spelt(_with_setting(document, setting))

    def _as_first_spelt(self, text: str) -> str:
        """A backup of this TOML that says the same, since editing may change quotes and spaces."""
        for backup in takewhile(os.path.lexists, self._backups()):
            with suppress(ConfigError):
                earlier = read_text(backup).text
                if _content_of(earlier, self.path) == _content_of(text, self.path):
                    return earlier
        return text

    def carry_out(self) -> Path:
        """Write the policy, a backup and the config, each whole or not at all. Gives the backup."""
        text = self.text()
        before = self._file.encode(self._file.text)
        try:
            if self._policy is not None:
                replace_file(self.policy_path, self._policy)
            backup = self._back_up(before)
            if self.path.read_bytes() != before:
                raise ConfigError(f"{self.path} changed just now. Close its client and try again.")
            replace_file(self.path, self._file.encode(text))
        except OSError as error:
            raise ConfigError(
                f"{self.path} is unchanged: cannot write beside it ({error.strerror})."
            ) from None
        return backup

    def _wrap_entry(
        self, wrapping: Wrapping, entry: Place, launcher: Sequence[str] | None
    ) -> EntryChange:
        name = wrapping.server
        words = [place.value for place in command_words(entry)]
        variables = Variables(self._document, self._dialect, Path.cwd(), [])
        if wrapped := parse_wrapping(words):
            if (update := update_entry(entry, wrapped[0], launcher, variables)) is None:
                return EntryChange(name, "unchanged", "it is already wrapped")
            self._edits.append((entry, update[0]))
            return EntryChange(name, "updated", update[1])
        if serve_position(words) is not None:
            return EntryChange(name, "unchanged", "it starts counterfoil itself")
        if not name or "${" in name:
            raise entry.error("give the server a plain name")
        edit = wrap_entry(entry, wrapping, launcher or own_launcher(), variables)
        self._edits.append((entry, edit))
        credentials = ("headers", "http_headers", "env_http_headers", "bearer_token_env_var")
        signed_in = entry.first("command", *HELPER_KEYS, *credentials).given
        return EntryChange(name, "wrapped", may_need_sign_in=not signed_in)

    def _plan_policy(self, presets: dict[str, Preset]) -> None:
        exists = self.policy_path.exists()
        file = read_text(self.policy_path) if exists else TextFile(new_policy(self.path))
        text, added = with_presets(file.text, self.policy_path, presets)
        if added or not exists:
            self._policy = file.encode(text)
        for change in self.changes:
            if change.server in added:
                change.preset = presets[change.server].kind

    def _back_up(self, content: bytes) -> Path:
        """An earlier backup is never overwritten."""
        for backup in self._backups():
            if not os.path.lexists(backup):
                replace_file(backup, content)
                break
            if backup.is_file() and backup.read_bytes() == content:
                break
        return backup

    def _backups(self) -> Iterator[Path]:
        return (self.path.with_name(f"{self.path.name}.counterfoil-{n}.bak") for n in count(1))


def _content_of(toml: str, path: Path) -> object:
    comments = sorted(comment.strip() for comment in re.findall("#+([^\r\n]*)", toml))
    return parse_document(toml, path).data, comments, line_end_of(toml)


def _is_wrapped(entry: Place) -> bool:
    with suppress(ConfigError):
        return parse_wrapping([place.value for place in command_words(entry)]) is not None
    return False


def _with_setting(document: Document, setting: str) -> str:
    """The TOML, with this top-level setting for as long as an entry is wrapped."""
    text = document.text
    line = f"{setting} # added by counterfoil{line_end_of(text)}"
    if not any(_is_wrapped(entry) for _, entry in dialects.all_entries(document)):
        return text.replace(line, "")
    if document.root[setting.split()[0]].given:
        return text
    schema = text.splitlines(keepends=True)[0] if text.startswith("#:schema") else ""
    return schema + line + text.removeprefix(schema)


def replace_file(path: Path, content: bytes) -> None:
    """An existing file keeps its permissions and owner, and a link its target. A new is private."""
    target = path.resolve()
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
            if hasattr(os, "chown"):
                with suppress(PermissionError):
                    os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
