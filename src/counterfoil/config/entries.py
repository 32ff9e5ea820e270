"""Reads one entry of a client's config, in any dialect. Keys that we do not know are ignored."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from counterfoil.config.commands import program_and_arguments
from counterfoil.config.dialects import POLICY_KEY, URL_KEYS, Dialect
from counterfoil.config.documents import Place
from counterfoil.config.env_files import parse_env_file
from counterfoil.config.model import ServerConfig, Transport
from counterfoil.config.remotes import read_remote
from counterfoil.config.variables import Variables
from counterfoil.config.wrapping import parse_wrapping
from counterfoil.operations.policy import ServerPolicy
from counterfoil.operations.policy_reader import read_names, suggest
from counterfoil.sources.mcp.endpoints import StdioEndpoint

TYPE_KEYS = ("type", "transport", "transportType")

_LOCAL_TYPES = ("stdio", "local")
_REMOTE_TYPES: dict[str, Transport] = {
    "http": "http",
    "streamable-http": "http",
    "streamable_http": "http",
    "streamablehttp": "http",
    "remote": "auto",
    "sse": "sse",
}
_IN_MILLISECONDS = (Dialect.COPILOT, Dialect.GEMINI, Dialect.OPENCODE, Dialect.RESOLVED)
# Cline and Roo Code count in seconds, up to an hour. Kiro has their keys, and milliseconds.
_MOST_SECONDS = 3600


def read_entry(name: str, entry: Place, variables: Variables, notes: list[str]) -> ServerConfig:
    if not isinstance(entry.value, Mapping):
        raise entry.error('expected an object with a "command" or a "url"')
    if entry[POLICY_KEY].given:
        raise entry[POLICY_KEY].error(f"move this to the top level, under {POLICY_KEY}.servers")
    refuse_unsupported(entry)
    if is_remote(entry):
        server = read_remote(name, entry, transport_of(entry, variables.dialect), variables)
    else:
        server = _read_local(name, entry, variables, notes)
    timeout = _read_timeout(entry, variables.dialect, notes)
    policy = ServerPolicy(
        tools={"*": {"timeout": timeout}} if timeout else {},
        allow=_read_allowed(entry),
        deny=_read_lists(entry, "excludeTools", "disabledTools", "disabled_tools"),
    )
    if (
        startup := entry["startup_timeout_sec"].number()
        or entry["startup_timeout_ms"].number() / 1e3
    ):
        server = replace(server, endpoint=replace(server.endpoint, startup_seconds=startup))
    return replace(server, policy=policy)


def refuse_unsupported(entry: Place) -> None:
    """Refuse what the client would do for an entry and we cannot."""
    if entry["sandboxEnabled"].value:
        raise entry["sandboxEnabled"].error(
            "counterfoil cannot apply the editor's sandbox. Leave this server to the editor, or"
            " remove the key to run it unconfined"
        )
    if entry["authProviderType"].value not in (None, "dynamic_discovery"):
        raise entry["authProviderType"].error(
            "counterfoil cannot sign in this way. Remove the key, and give the server a"
            " headers_command that prints its token"
        )


def is_remote(entry: Place) -> bool:
    kind = _type_of(entry)
    has_command, has_url = entry["command"].given, entry.first(*URL_KEYS).given
    if has_command and has_url:  # a settings form saves the field that it does not use as ""
        has_command, has_url = entry["command"].value != "", entry.first(*URL_KEYS).value != ""
    if has_command and has_url and kind is None:
        raise entry.error('has both a "command" and a URL. Remove one, or say which with "type"')
    remote = has_url if kind is None else kind in _REMOTE_TYPES
    if not (has_url if remote else has_command):
        wanted = '"command" or "url"' if kind is None else '"url"' if remote else '"command"'
        raise entry.error(f"add the server's {wanted}")
    return remote


def transport_of(entry: Place, dialect: Dialect) -> Transport:
    if entry["httpUrl"].given or dialect is Dialect.CODEX:
        return "http"
    transport = _REMOTE_TYPES.get(_type_of(entry) or "", "auto")
    return "auto" if transport == "http" and dialect is Dialect.VS_CODE else transport


def command_words(entry: Place) -> list[Place]:
    """The program and its arguments."""
    if isinstance(entry["command"].value, list | tuple):
        if entry["args"].given or not entry["command"].value:
            raise entry["command"].error('expected only the program here, and the rest in "args"')
        return entry["command"].elements()
    return [entry["command"], *entry["args"].elements()]


def variables_of(entry: Place) -> Place:
    return entry.first("env", "environment")


def forwarded_names(entry: Place) -> list[str]:
    """The variables that Codex passes on by name."""
    items = entry["env_vars"].elements()
    places = (item["name"] if isinstance(item.value, Mapping) else item for item in items)
    return [place.text() for place in places]


def read_env_file(entry: Place, variables: Variables) -> dict[str, str]:
    place = entry["envFile"]
    if not place.value:
        return {}
    path = variables.path(place)
    return parse_env_file(variables.file_text(path, place), path)


def _type_of(entry: Place) -> str | None:
    place = entry.first(*TYPE_KEYS)
    if not isinstance(place.value, str):
        return None
    kind, kinds = place.value.lower(), (*_LOCAL_TYPES, *_REMOTE_TYPES)
    if kind in ("ws", "websocket"):
        raise place.error("WebSocket servers are not supported. Use its http or stdio transport")
    if kind not in kinds:
        raise place.error(f"unknown transport; {suggest(kind, ('stdio', 'http', 'sse'))}")
    return kind


def _read_local(name: str, entry: Place, variables: Variables, notes: list[str]) -> ServerConfig:
    env: dict[str, str | None] = {**read_env_file(entry, variables)}
    written = parse_wrapping([place.value for place in command_words(entry)])
    forwarded = (
        key for key in forwarded_names(entry) if not written or key not in written[0].own_env
    )
    env.update({key: os.environ[key] for key in forwarded if key in os.environ})
    for key, place in variables_of(entry).members():
        if not re.fullmatch("[^=\0\ud800-\udfff]+", key):
            raise variables_of(entry).error("a variable's name is empty or has '=' in it")
        env[key] = variables.text(place) if place.given else None
    words = [variables.text(place, own_names=env) for place in command_words(entry)]
    if not words[0].strip():
        raise entry["command"].error("is empty. Name the program that runs the server")
    cwd = _read_cwd(entry, variables)
    if wrapped := parse_wrapping(words):
        wrapping, start = wrapped
        if wrapping.remote:
            given = {
                key: value for key, value in {**os.environ, **env}.items() if value is not None
            }
            with entry.blamed():
                return replace(wrapping.server_config((), given, cwd), name=name)
        if env.keys() - set(wrapping.env):
            notes.append(f"{entry.describe()}: has new variables. Run `counterfoil wrap` again")
        words = words[start:]
    words = program_and_arguments(words, cwd)
    endpoint = StdioEndpoint(command=words[0], args=tuple(words[1:]), env=env, cwd=str(cwd))
    return ServerConfig(name=name, endpoint=endpoint)


def _read_cwd(entry: Place, variables: Variables) -> Path:
    if entry["cwd"].value:
        return variables.path(entry["cwd"])
    in_an_editor = variables.dialect in (Dialect.VS_CODE, Dialect.CURSOR)
    return variables.project if in_an_editor and variables.project else variables.directory


def _read_allowed(entry: Place) -> tuple[str, ...] | None:
    # Codex has a table called `tools`, which is not a filter.
    lists = (entry[key] for key in ("includeTools", "enabled_tools", "tools"))
    given = [place for place in lists if place.given and not isinstance(place.value, Mapping)]
    allowed = [set(_words(place)) for place in given if "*" not in _words(place)]
    return tuple(sorted(set.intersection(*allowed))) if allowed else None


def _read_lists(entry: Place, *keys: str) -> tuple[str, ...]:
    return tuple(word for key in keys if entry[key].given for word in _words(entry[key]))


def _words(place: Place) -> tuple[str, ...]:
    if isinstance(place.value, str):
        return tuple(place.value.replace(",", " ").split())
    return place.read(read_names)


def _read_timeout(entry: Place, dialect: Dialect, notes: list[str]) -> float:
    if seconds := entry["tool_timeout_sec"].number():
        return seconds
    number = entry["timeout"].number()
    if number == 0 or dialect in _IN_MILLISECONDS:
        return number / 1000
    if number <= _MOST_SECONDS and entry.first("autoApprove", "alwaysAllow").given:
        return number
    if number >= 1000:
        return number / 1000
    notes.append(
        f"{entry['timeout'].describe()}: ignored, because some clients mean seconds and others"
        ' milliseconds. Give the tools a policy such as "timeout": "60s"'
    )
    return 0
