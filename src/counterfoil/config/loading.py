"""Merges users' files into one `Config`.

A fault in the client's entry breaks that server alone. A fault in the policy refuses the whole
config, because running without a protection that its writer relies on is worse than not running.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil.config import dialects
from counterfoil.config.access import check_callers, check_servers
from counterfoil.config.dialects import POLICY_KEY, Dialect
from counterfoil.config.documents import Document, Place, read_document
from counterfoil.config.entries import command_words, read_entry
from counterfoil.config.errors import ConfigError, MissingInputError
from counterfoil.config.model import PolicyOptions, ServerConfig
from counterfoil.config.options import read_options
from counterfoil.config.policies import PolicyLayer, combine
from counterfoil.config.variables import Variables
from counterfoil.config.wrapping import Wrapping, parse_wrapping, serve_position
from counterfoil.operations.policy import ServerPolicy
from counterfoil.operations.policy_reader import suggest

ConfigInput = str | os.PathLike[str] | Mapping[str, Any]
"""A file's path, or what such a file would hold."""


class Config(msgspec.Struct, frozen=True, kw_only=True):
    servers: Mapping[str, ServerConfig] = {}
    broken: Mapping[str, str] = {}
    """Why each entry that cannot be used cannot."""
    skipped: Mapping[str, str] = {}
    """Why each entry that is left out on purpose is."""
    notes: tuple[str, ...] = ()
    """What was read, and may not do what its writer meant."""
    options: PolicyOptions = PolicyOptions()
    only: str | None = None
    """The one server that was asked for, of those that a client has."""
    layers: Mapping[str, Sequence[PolicyLayer]] = {}
    """The policy by server, for servers that a program supplies later."""
    with_policy: frozenset[str] = frozenset()
    """The names of all the servers that have a policy, whichever was asked for."""
    paths: tuple[Path, ...] = ()
    """The files from which the same servers can be loaded again, in `directory`."""
    directory: Path = msgspec.field(default_factory=Path.cwd)
    files: tuple[Path, ...] = ()
    """Every file that was read or looked for. A change to one is a reason to load again."""


def load(
    inputs: Iterable[ConfigInput],
    *,
    only: str | None = None,
    directory: Path | None = None,
    more_to_come: bool = False,
) -> Config:
    """Read configs in order. A later entry replaces an earlier one of its name.

    With `more_to_come`, the policy may name servers that a program will supply later.
    """
    loader = _Loader(directory, only)
    documents = [loader.open(given) for given in inputs]
    for document in documents:
        loader.read_entries(document, dialects.dialect_of(document))
        loader.name_project(document.path)
    if only is not None and only not in loader.names:
        raise ConfigError(f"The config has no server '{only}'; {loader.suggest_name(only)}")
    for document in (*loader.wrapped_policies(documents), *documents):
        loader.read_policy(document)
    if not more_to_come:
        loader.refuse_unknown_names()
    return loader.finish([document.path for document in documents if document.path])


def load_wrapped(wrapping: Wrapping, command: Sequence[str]) -> Config:
    """The config of a wrapped entry that a client has just started."""
    name = wrapping.server
    loader = _Loader(None, name)
    try:
        loader.servers[name] = wrapping.server_config(command, os.environ, loader.directory)
    except ConfigError as error:
        raise ConfigError(f"The wrapped entry '{name}': {error}.") from None
    wrapped_files = []
    for document in map(loader.open, wrapping.config_files):
        loader.read_policy(document)
        if document.path and (wraps := document.root[POLICY_KEY]["wraps"].value):
            wrapped_files.append(document.path.parent / wraps)
    loader.name_project(next(iter([*wrapped_files, *map(Path, wrapping.config_files)]), None))
    return loader.finish(wrapped_files)


def read_servers(
    entries: Mapping[str, Any], *, directory: Path | None = None, policy: Config | None = None
) -> Config:
    """Read entries whose values are final. `policy` lends its options and per-server policy."""
    loader = _Loader(directory, None)
    loader.read_entries(Document({"mcpServers": entries}), Dialect.RESOLVED)
    if policy is not None:
        loader.options = policy.options
        loader.layers = {name: list(layers) for name, layers in policy.layers.items()}
    return loader.finish([])


def project_of(file: Path | None) -> str:
    """Entries that are in no file belong to the program that gives them."""
    given = file or getattr(sys.modules["__main__"], "__file__", None)
    return str(Path(given).resolve()) if given else "an interactive session"


class _Loader:
    def __init__(self, directory: Path | None, only: str | None) -> None:
        self.directory = (directory or Path.cwd()).absolute()
        self.only = only
        self.names: dict[str, None] = {}
        self.servers: dict[str, ServerConfig] = {}
        self.layers: dict[str, list[PolicyLayer]] = {}
        self.options = PolicyOptions()
        self._broken: dict[str, str] = {}
        self._skipped: dict[str, str] = {}
        self._named: dict[str, Place] = {}
        self._access: Place | None = None
        self._with_policy: set[str] = set()
        self._notes: list[str] = []
        self._files: list[Path] = []
        self._policy_paths: dict[Path, None] = {}

    def open(self, given: ConfigInput) -> Document:
        if isinstance(given, Mapping):
            document = Document(given)
        else:
            self._files.append(self._locate(given))
            document = read_document(self._files[-1])
        _check_top_level(document)
        return document

    def read_entries(self, document: Document, dialect: Dialect) -> None:
        variables = Variables(document, dialect, self.directory, self._files)
        self.names.update(dict.fromkeys(name for name, _ in dialects.all_entries(document)))
        for place in dialects.repeated_server_keys(document):
            self._notes.append(f"{place.describe()}: appears twice, and only the last counts")
        for name, entry in dialects.entries_for(document, self.directory).items():
            if self.only not in (None, name):
                continue
            earlier = [table.pop(name, None) for table in (self.servers, self._broken)]
            if any(earlier) or (entry.node and entry.node.repeated):
                self._notes.append(f"{entry.describe()}: replaces an earlier entry of this name")
            self._skipped.pop(name, None)
            try:
                self._read_entry(name, entry, variables)
            except ConfigError as error:
                self._broken[name] = str(error)

    def name_project(self, file: Path | None) -> None:
        """For the entries that were just read."""
        for name, server in self.servers.items():
            self.servers[name] = replace(server, project=server.project or project_of(file))

    def wrapped_policies(self, documents: Sequence[Document]) -> list[Document]:
        """The policy files that wrapped entries name, unless they were given too."""
        given = {document.path for document in documents}
        return [self.open(path) for path in self._policy_paths if path not in given]

    def read_policy(self, document: Document) -> None:
        section = document.root[POLICY_KEY]
        if not section.given or dialects.looks_like_entry(section):
            return
        _refuse_repeated_keys(section)
        variables = Variables(document, Dialect.COMMON, self.directory, self._files)
        self.options = read_options(section, variables, self.options)
        if section["access"].given:
            self._access = section["access"]
        for name, place in section["servers"].members():
            self._with_policy.add(name)
            if self.only not in (None, name):
                continue
            self._named.setdefault(name, place)
            self.layers.setdefault(name, []).append(PolicyLayer(place, variables))

    def refuse_unknown_names(self) -> None:
        # Without entries the servers come from a program, and a catalog brings names of its own.
        if self.names and self.options.connectors is None:
            for name, place in self._named.items():
                if name not in self.names:
                    raise place.error(f"no server has this name; {self.suggest_name(name)}")
            if self._access is not None:
                check_servers(self._access, self.names)

    def suggest_name(self, name: str) -> str:
        return suggest(name, self.names) if self.names else "it has no servers at all"

    def finish(self, paths: Sequence[Path]) -> Config:
        for name, layers in self.layers.items():
            self._apply(name, layers)
        if self._access is not None and self.options.access is not None:
            self._notes += check_callers(self._access, self.options.access, self.options.http)
        return Config(
            servers=self.servers,
            broken=self._broken,
            skipped=self._skipped,
            notes=tuple(self._notes),
            options=self._name_status_tool(),
            only=self.only,
            layers=self.layers,
            with_policy=frozenset(self._with_policy),
            paths=tuple(paths),
            directory=self.directory,
            files=tuple(dict.fromkeys(self._files)),
        )

    def _locate(self, path: str | os.PathLike[str]) -> Path:
        return self.directory / os.path.expanduser(path)  # noqa: PTH111 - it never raises

    def _read_entry(self, name: str, entry: Place, variables: Variables) -> None:
        if dialects.is_turned_off(name, entry, self.directory):
            self._skipped[name] = "it is disabled"
            return
        if not name or re.search("[\0\ud800-\udfff]", name):
            raise entry.error("give the server a name of ordinary characters")
        words = [place.value for place in command_words(entry)]
        wrapped = parse_wrapping(words)
        if serve_position(words[wrapped[1] :] if wrapped else words) is not None:
            self._skipped[name] = "it starts counterfoil itself"
            return
        try:
            self.servers[name] = read_entry(name, entry, variables, self._notes)
        except MissingInputError as error:
            if not wrapped:
                raise
            self._skipped[name] = f"its editor gives it an input. Elsewhere, set {error.variable}"
        if wrapped:
            paths = (variables.path(replace(entry, value=file)) for file in wrapped[0].config_files)
            self._policy_paths.update(dict.fromkeys(paths))

    def _apply(self, name: str, layers: Sequence[PolicyLayer]) -> None:
        server = self.servers.get(name)
        policy = combine(layers, server.policy if server else ServerPolicy())
        if server is None:
            return
        try:
            for layer in layers:
                server = layer.connect(server)
            self.servers[name] = replace(server, policy=policy)
        except ConfigError as error:
            del self.servers[name]
            self._broken[name] = str(error)

    def _name_status_tool(self) -> PolicyOptions:
        if self.options.status_tool is None:
            return self.options
        server = re.sub(r"[^A-Za-z0-9_-]", "_", self.only or "all")
        name = self.options.status_tool.replace("{server}", server)
        return replace(self.options, status_tool=name)


def _check_top_level(document: Document) -> None:
    root = document.root
    if not isinstance(root.value, Mapping):
        raise root.error('expected an object with "mcpServers" in it')
    for key, place in root.members():
        misspelt = key != POLICY_KEY and get_close_matches(key.lower(), [POLICY_KEY], cutoff=0.85)
        if misspelt and not dialects.looks_like_entry(place):
            raise place.error(f"unknown key; did you mean '{POLICY_KEY}'?")
    for name, entry in dialects.all_entries(document):
        if name == POLICY_KEY and entry["servers"].given:
            raise entry.error("the policy is among the servers. Move it to the top level")
    if dialects.has_server_key(document) or root[POLICY_KEY].given:
        return
    if dialects.looks_like_entry(root):
        raise root.error('this is one entry. Put it in {"mcpServers": {"a-name": ...}}')
    raise root.error(
        'found no servers and no policy. Expected "mcpServers", "servers", "mcp", "mcp_servers" or'
        f' "{POLICY_KEY}" at the top level'
    )


def _refuse_repeated_keys(place: Place) -> None:
    node = place.node
    if node is None:
        return
    if node.repeated:
        raise place.error("this key appears twice, and the first would be lost. Merge the two")
    for key in node.children or ():
        _refuse_repeated_keys(place[key])
