"""What wrapping changes in an entry with a URL, and the exact way back.

It becomes a command. The URL and headers move into its variables, which the client expands just
the same, so that no secret gets onto a command line.
"""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from counterfoil.clients import profile_named
from counterfoil.config.dialects import URL_KEYS, Dialect
from counterfoil.config.documents import Place
from counterfoil.config.entries import (
    TYPE_KEYS,
    forwarded_names,
    transport_of,
    variables_of,
)
from counterfoil.config.remotes import HELPER_KEYS
from counterfoil.config.wrap.editors import Edit, Editor
from counterfoil.config.wrap.own_variables import missing_variables, pass_on
from counterfoil.config.wrapping import (
    HEADER_COMMAND_VARIABLE,
    URL_VARIABLE,
    Wrapping,
    header_variable,
)

_SIGN_IN_KEYS = ("oauth", "auth", "scopes", "oauth_resource")
_NO_OAUTH = "no-oauth"
_HELPER_VARIABLES = "http_headers_helper_env_vars"
_DISSOLVED = (*HELPER_KEYS, _HELPER_VARIABLES, "env_http_headers", "bearer_token_env_var")
"""Keys that become options and variables."""


def _headers_key(dialect: Dialect) -> str:
    return "http_headers" if dialect is Dialect.CODEX else "headers"


def _positions(entry: Place) -> str:
    """Where the keys stood that wrapping removes, as `KEY:THE_KEY_BEFORE_IT+...`."""
    pairs = pairwise(["", *(key for key, _ in entry.members())])
    return "+".join(f"{key}:{before}" for before, key in pairs if key in _DISSOLVED)


def _refuse_unmovable(entry: Place, headers: Sequence[str]) -> None:
    if sign_in := [entry[key] for key in _SIGN_IN_KEYS if entry[key].value not in (None, False)]:
        raise sign_in[0].error("the client holds this server's sign-in")
    if (extra := entry.first("command", "args", "env", "environment", "env_vars")).given:
        raise extra.error("a server with a URL has no use for this. Remove it")
    if (
        not (url := entry.first(*URL_KEYS))
        .text()
        .lower()
        .startswith(("http://", "https://", "$", "{"))
    ):
        raise url.error("counterfoil reaches only http:// and https:// URLs")
    if sum(entry[key].given for key in URL_KEYS) > 1:
        raise entry.error("has two URLs. Remove one")
    if len(set(map(header_variable, headers))) < len(headers) or any("=" in h for h in headers):
        raise entry.error("its headers' names are too much alike, or have '=' in them")
    if (helper := entry["headersHelper"]).given and "${" in helper.text():
        raise helper.error("the client would put this variable's value on a command line")


def wrap_remote(
    entry: Place, wrapping: Wrapping, launcher: Sequence[str], dialect: Dialect
) -> Edit:
    url, kind, headers = (
        entry.first(*URL_KEYS),
        entry.first(*TYPE_KEYS),
        entry[_headers_key(dialect)],
    )
    url_key, type_key, headers_key = (str(place.keys[-1]) for place in (url, kind, headers))
    names = [name for name, _ in headers.members()]
    _refuse_unmovable(entry, names)
    by_variable = {name: place.text() for name, place in entry["env_http_headers"].members()}
    bearer = entry["bearer_token_env_var"]
    forwarded = [*by_variable.values(), *([bearer.text()] if bearer.given else [])]
    forwarded += [place.text() for place in entry[_HELPER_VARIABLES].elements()]
    profile, refuses_oauth = profile_named(dialect), entry["oauth"].value is False
    was = [url_key, kind.text() if kind.given else "", _NO_OAUTH if refuses_oauth else ""]
    was.append(_positions(entry) if dialect is Dialect.CODEX else "")
    wrapping = replace(
        wrapping,
        remote=transport_of(entry, dialect),
        was=",".join(was).rstrip(","),
        own_env=missing_variables(profile, forwarded, is_remote=True),
        headers=(*names, *(f"{name}={variable}" for name, variable in by_variable.items())),
        bearer_env=bearer.text() if bearer.given else None,
    )
    moved = {URL_VARIABLE: url.text()}
    if (helper := entry.first(*HELPER_KEYS)).given:
        moved[HEADER_COMMAND_VARIABLE] = helper.text()
    words, is_opencode = [*launcher, *wrapping.arguments()], dialect is Dialect.OPENCODE
    env_key, last_key = ("environment", "command") if is_opencode else ("env", "args")

    def edit(editor: Editor) -> None:
        if kind.given:
            editor.put([type_key], "local" if is_opencode else "stdio")
        editor.rename([url_key], "command")
        editor.put(["command"], words if is_opencode else words[0])
        if not is_opencode:
            editor.put(["args"], words[1:], after="command")
        if forwarded:
            editor.put(["env_vars"], forwarded, after="args")
        if headers.given:
            for name in names:
                editor.rename([headers_key, name], header_variable(name))
            editor.rename([headers_key], env_key)
            for variable, value in moved.items():
                editor.put([env_key, variable], value)
        else:
            editor.put([env_key], moved, after=last_key)
        pass_on(editor, profile, wrapping.own_env, bool(forwarded))
        for key in ("oauth", *_DISSOLVED):
            if entry[key].given:
                editor.remove([key])

    return edit


def _dissolved_values(entry: Place, wrapping: Wrapping, dialect: Dialect) -> dict[str, object]:
    pairs = (header.partition("=") for header in wrapping.headers)
    by_variable = {name: variable for name, _, variable in pairs if variable}
    for_helper = forwarded_names(entry)
    for name in (*wrapping.own_env, *by_variable.values(), wrapping.bearer_env):
        if name in for_helper:
            for_helper.remove(name)
    helper = variables_of(entry)[HEADER_COMMAND_VARIABLE].value
    return {
        "http_headers_helper" if dialect is Dialect.CODEX else "headersHelper": helper,
        _HELPER_VARIABLES: helper and for_helper,
        "env_http_headers": by_variable,
        "bearer_token_env_var": wrapping.bearer_env,
    }


def unwrap_remote(entry: Place, wrapping: Wrapping, dialect: Dialect) -> Edit:
    url_key, kind, oauth, positions, *_ = f"{wrapping.was or 'url'},,,".split(",")
    before = dict(pair.partition(":")[::2] for pair in positions.split("+") if pair)
    env, type_place = variables_of(entry), entry.first(*TYPE_KEYS)
    env_key = str(env.keys[-1])
    url = env[URL_VARIABLE].text()
    pairs = [header.partition("=") for header in wrapping.headers]
    names = {header_variable(name): name for name, _, variable in pairs if not variable}
    restored = _dissolved_values(entry, wrapping, dialect)
    for variable, place in env.members():
        if variable not in (*names, *wrapping.own_env, URL_VARIABLE, HEADER_COMMAND_VARIABLE):
            raise place.error("a server with a URL has no place for this. Remove it")

    def edit(editor: Editor) -> None:
        if type_place.given:
            editor.put([str(type_place.keys[-1])], kind or "http")
        editor.rename(["command"], url_key)
        editor.put([url_key], url)
        if oauth == _NO_OAUTH:
            editor.put(["oauth"], False, after=url_key)
        for key in ("args", "env_vars"):
            if entry[key].given:
                editor.remove([key])
        if names:
            for variable, _ in env.members():
                if variable in names:
                    editor.rename([env_key, variable], names[variable])
                else:
                    editor.remove([env_key, variable])
            editor.rename([env_key], _headers_key(dialect))
        else:
            editor.remove([env_key])
        for key in dict.fromkeys([*before, *restored]):
            if restored.get(key):
                editor.put([key], restored[key], after=before.get(key, url_key))

    return edit
