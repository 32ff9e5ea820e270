"""Reads what the policy says about one server, and lays it over the client's own entry."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from msgspec.structs import replace

from counterfoil.config.documents import Place
from counterfoil.config.model import ServerConfig
from counterfoil.config.options import object_of, whole_number
from counterfoil.config.variables import Variables
from counterfoil.credentials.settings import OAuthSettings, read_oauth
from counterfoil.operations.policy import RecipeFile, ServerPolicy
from counterfoil.operations.policy_reader import (
    PolicyError,
    check_policy,
    one_of,
    read_flag,
    read_name,
    read_names,
    read_object,
    read_policy,
    read_seconds,
    unread,
)
from counterfoil.recipes.errors import RecipeError
from counterfoil.sources.mcp.endpoints import HttpEndpoint


class PolicyLayer:
    """One file's policy for one server. Making it checks all but its variables."""

    def __init__(self, place: Place, variables: Variables) -> None:
        self._place = place
        self._variables = variables
        self._fields = place.read(lambda value: read_object(value, _READERS))
        self._tools = {glob: entry.read(read_policy) for glob, entry in place["tools"].members()}
        if isinstance(self._fields.get("recipe"), str):
            self._fields["recipe"] = _find_recipe(place["recipe"], variables)

    def apply(self, policy: ServerPolicy) -> ServerPolicy:
        """Later values replace earlier ones, but nothing hidden or redacted comes back."""
        fields, tools = self._fields, dict(policy.tools)
        for glob, entry in self._tools.items():
            earlier = tools.get(glob, {})
            tools[glob] = {**earlier, **entry}
            if "redact" in earlier and "redact" in entry:
                tools[glob] = {**tools[glob], "redact": earlier["redact"] + entry["redact"]}
        plain = ("trust_server_idempotency_hints", "scope", "recipe")
        return replace(
            policy,
            tools=tools,
            allow=_narrow(policy.allow, fields.get("allow")),
            deny=policy.deny + fields.get("hide", ()),
            sampling=replace(policy.sampling, **fields.get("sampling", {})),
            **{name: fields[name] for name in plain if name in fields},
        )

    def check(self, policy: ServerPolicy) -> None:
        """Refuse tool entries that make no sense once all layers are applied."""
        if policy.trust_server_idempotency_hints:
            return  # the server may yet supply a key and a lookup
        any_key = any("key_argument" in entry for entry in policy.tools.values())
        check = partial(check_policy, may_have_recipe=policy.recipe is not False)
        for glob, place in self._place["tools"].members():
            if not (any_key and is_glob(glob)):
                replace(place, value=policy.for_tool(glob)).read(check)

    def connect(self, server: ServerConfig) -> ServerConfig:
        """Add how to reach the server. Raises `ConfigError` for a variable that is not set."""
        place, endpoint, credentials = self._place, server.endpoint, server.credentials
        given = place.first("headers_command", "headers_ttl", "oauth")
        if given.given and not isinstance(endpoint, HttpEndpoint):
            raise given.error('only a server with a URL takes this. Use "env" for this one')
        if "startup_timeout" in self._fields:
            endpoint = replace(endpoint, startup_seconds=self._fields["startup_timeout"])
        if "headers_ttl" in self._fields:
            credentials = replace(credentials, headers_ttl=self._fields["headers_ttl"])
        if command := self._fields.get("headers_command"):
            if not isinstance(command, str):  # the shell expands a text by itself
                command = tuple(map(self._variables.text, place["headers_command"].elements()))
            directory = self._variables.base
            credentials = replace(credentials, headers_command=command, directory=directory)
        if "oauth" in self._fields:
            oauth = self._variables.expanded(place["oauth"]).read(read_oauth)
            credentials = replace(credentials, oauth=oauth)
        return replace(server, endpoint=endpoint, credentials=credentials)


def combine(layers: Sequence[PolicyLayer], policy: ServerPolicy) -> ServerPolicy:
    for layer in layers:
        policy = layer.apply(policy)
    for layer in layers:
        layer.check(policy)
    return policy


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def _narrow(
    earlier: tuple[str, ...] | None, later: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """The patterns of each allow-list that the other one covers."""
    if earlier is None or later is None:
        return later if earlier is None else earlier

    def covered(patterns: tuple[str, ...], by: tuple[str, ...]) -> list[str]:
        return [pattern for pattern in patterns if any(_covers(glob, pattern) for glob in by)]

    return tuple(dict.fromkeys(covered(earlier, later) + covered(later, earlier)))


def _covers(glob: str, pattern: str) -> bool:
    # Only a star can stand for another pattern's wildcards.
    if is_glob(pattern) and ("?" in glob or "[" in glob + pattern):
        return glob == pattern
    return fnmatchcase(pattern, glob)


def _find_recipe(place: Place, variables: Variables) -> str | RecipeFile:
    """A user's file is checked now, so that a mistake in it does not first show in a call."""
    from counterfoil.recipes import shelf

    name = place.text()
    try:
        if not shelf.is_path(name):
            return shelf.known(name)
        path = variables.path(place)
        file = RecipeFile(str(path), variables.file_text(path, place))
        shelf.from_file(file.path, file.text)
    except RecipeError as error:
        raise place.error(str(error)) from None
    return file


def _read_recipe(value: object) -> object:
    if not isinstance(value, bool | str) or value == "":
        raise PolicyError("expected a recipe's name, the path of a .toml file, or false")
    return value


def _read_sampling(value: object) -> dict[str, Any]:
    mode = one_of("deny", "ask", "allow")
    if not isinstance(value, Mapping):
        return {"mode": mode(value)}
    return object_of(mode=mode, max_per_minute=whole_number(1), max_tokens=whole_number(1))(value)


def _read_command(value: object) -> object:
    is_words = isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)
    if not value or not (is_words or isinstance(value, str)):
        raise PolicyError("expected a shell command, or a list of a program and its arguments")
    return value


_READERS: dict[str, Callable[[Any], Any]] = {
    "tools": unread,
    "allow": read_names,
    "hide": read_names,
    "trust_server_idempotency_hints": read_flag,
    "sampling": _read_sampling,
    "scope": read_name,
    "recipe": _read_recipe,
    "startup_timeout": read_seconds,
    "headers_command": _read_command,
    "headers_ttl": read_seconds,
    "oauth": object_of(**dict.fromkeys(OAuthSettings.__struct_fields__, unread)),
}
