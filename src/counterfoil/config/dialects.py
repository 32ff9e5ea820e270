"""Which client wrote a config, and where in it the servers are."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from counterfoil.config.documents import Document, Place, is_yaml

POLICY_KEY = "counterfoil"
URL_KEYS = ("httpUrl", "serverUrl", "url")

_SERVER_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp.servers")


class Dialect(StrEnum):
    """The clients that read the same text differently. All others are `COMMON`."""

    COMMON = "common"
    CLAUDE_DESKTOP = "Claude Desktop"
    CODEX = "Codex"
    CONTINUE = "Continue"
    COPILOT = "Copilot CLI"
    CURSOR = "Cursor"
    GEMINI = "Gemini CLI"
    OPENCODE = "OpenCode"
    VS_CODE = "VS Code"
    WINDSURF = "Windsurf"
    RESOLVED = "resolved"
    """Given by a program that has filled in every value."""


_BY_FOLDER = {
    ".vscode": Dialect.VS_CODE,
    ".cursor": Dialect.CURSOR,
    ".gemini": Dialect.GEMINI,
    ".copilot": Dialect.COPILOT,
    ".github": Dialect.COPILOT,
    ".continue": Dialect.CONTINUE,
    ".codex": Dialect.CODEX,
    "windsurf": Dialect.WINDSURF,
}
_BY_NAME = {
    "claude_desktop_config.json": Dialect.CLAUDE_DESKTOP,
    "mcp-config.json": Dialect.COPILOT,
    "mcp_config.json": Dialect.WINDSURF,
}
_BY_ENTRY_KEY = {
    "httpUrl": Dialect.GEMINI,
    "includeTools": Dialect.GEMINI,
    "excludeTools": Dialect.GEMINI,
    "trust": Dialect.GEMINI,
    "serverUrl": Dialect.WINDSURF,
    "tools": Dialect.COPILOT,
}


def dialect_of(document: Document) -> Dialect:
    """Judge by the file's top key, then its path, then keys that only one client has."""
    root, path = document.root, document.path
    if root["mcp_servers"].given:
        return Dialect.CODEX
    if _opencode_entries(document):
        return Dialect.OPENCODE
    if is_yaml(path):
        return Dialect.CONTINUE
    if root["servers"].given or root["mcp"]["servers"].given or root["mcp.servers"].given:
        return Dialect.VS_CODE
    if path and (known := _BY_NAME.get(path.name) or _BY_FOLDER.get(path.parent.name)):
        return known
    for _, entry in all_entries(document):
        if entry["type"].value == "local":
            return Dialect.COPILOT
        for key, dialect in _BY_ENTRY_KEY.items():
            if entry[key].given:
                return dialect
    return Dialect.COMMON


def project_of(path: Path | None) -> Path | None:
    """The project that a file such as `.vscode/mcp.json` belongs to. None for a user's own."""
    if path is None:
        return None
    if path.name == ".mcp.json":
        return path.parent
    in_client_folder = path.parent.name.startswith(".") and path.parent.name in _BY_FOLDER
    return path.parents[1] if in_client_folder and path.parents[1] != Path.home() else None


def entries_for(document: Document, directory: Path) -> dict[str, Place]:
    """The entries that a client started in `directory` would use."""
    entries = dict(_shared_entries(document))
    entries.update(_claude_project(document, directory)["mcpServers"].members())
    return entries


def all_entries(document: Document) -> Iterator[tuple[str, Place]]:
    """Every entry, those of each of Claude Code's projects included."""
    yield from _shared_entries(document)
    for _, project in _claude_projects(document):
        yield from project["mcpServers"].members()


def is_turned_off(name: str, entry: Place, directory: Path) -> bool:
    """Whether the entry, or a list elsewhere in its file, disables the server."""
    if _flag(entry["disabled"]) is True or _flag(entry["enabled"]) is False:
        return True
    root = entry.document.root
    lists = root["mcp"]
    excluded = lists["excluded"].elements() + root["excludeMCPServers"].elements()
    excluded += _claude_project(entry.document, directory)["disabledMcpServers"].elements()
    if any(place.value == name for place in excluded):
        return True
    allowed = lists["allowed"] if lists["allowed"].given else root["allowMCPServers"]
    return allowed.given and all(place.value != name for place in allowed.elements())


def repeated_server_keys(document: Document) -> list[Place]:
    return [
        each for each in _server_maps(document) if each.given and each.node and each.node.repeated
    ]


def has_server_key(document: Document) -> bool:
    return any(place.given for place in _server_maps(document)) or any(all_entries(document))


def looks_like_entry(place: Place) -> bool:
    has_text = any(isinstance(place[key].value, str) for key in ("command", *URL_KEYS))
    return has_text or isinstance(place["command"].value, list)


def _flag(place: Place) -> bool | None:
    if place.given and not isinstance(place.value, bool):
        raise place.error("expected true or false, without quotes")
    return place.value if place.given else None


def _server_maps(document: Document) -> list[Place]:
    return [*(document.root[key] for key in _SERVER_KEYS), document.root["mcp"]["servers"]]


def _shared_entries(document: Document) -> Iterator[tuple[str, Place]]:
    maps = [place for place in _server_maps(document) if place.given]
    for place in maps:
        if isinstance(place.value, list) and is_yaml(document.path):
            # A block that Continue `uses` is on its hub.
            entries = (entry for entry in place.elements() if not entry["uses"].given)
            yield from ((entry["name"].text(), entry) for entry in entries)
        else:
            yield from (member for member in place.members() if not _is_comment(*member))
    yield from _opencode_entries(document)
    members = dict(document.root.members())
    if not maps and any(map(looks_like_entry, members.values())):
        for name, place in members.items():
            is_policy = name == POLICY_KEY and not looks_like_entry(place)
            if isinstance(place.value, Mapping) and not is_policy:
                yield name, place


def _opencode_entries(document: Document) -> list[tuple[str, Place]]:
    """Other clients keep settings under this key."""
    section = document.root["mcp"]
    members = section.members() if isinstance(section.value, Mapping) else ()
    return [(name, place) for name, place in members if looks_like_entry(place)]


def _is_comment(name: str, place: Place) -> bool:
    """Strict JSON has none, so people write `"//": "..."` or `"_comment": "..."`."""
    return isinstance(place.value, str) and name.startswith(("//", "_", "#", "$"))


def _claude_projects(document: Document) -> list[tuple[str, Place]]:
    projects = document.root["projects"]
    return list(projects.members()) if isinstance(projects.value, Mapping) else []


def _claude_project(document: Document, directory: Path) -> Place:
    projects = {Path(path): place for path, place in _claude_projects(document)}
    nearest = (projects[path] for path in (directory, *directory.parents) if path in projects)
    return next(nearest, Place(document, (), None))
