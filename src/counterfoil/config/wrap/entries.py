"""What wrapping changes in one entry, and the exact way back.

The server's command moves behind ours in `args`, and a URL and headers move into `env`. The client
expands variables in both places, so they keep working, and nothing new gets onto a command line.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from counterfoil.config.dialects import URL_KEYS, Dialect
from counterfoil.config.documents import Place
from counterfoil.config.entries import (
    TYPE_KEYS,
    command_words,
    forwarded_names,
    is_remote,
    read_env_file,
    refuse_unsupported,
    transport_of,
)
from counterfoil.config.errors import ConfigError
from counterfoil.config.variables import Variables
from counterfoil.config.wrap.editors import Edit, Editor
from counterfoil.config.wrapping import (
    HEADER_COMMAND_VARIABLE,
    URL_VARIABLE,
    Wrapping,
    header_variable,
    serve_position,
)

_SIGN_IN_KEYS = ("oauth", "auth", "scopes", "oauth_resource")


def launcher_for(entry: Place) -> list[str]:
    """How a client starts this installation. Desktop clients have no PATH to find it on."""
    script = Path(sys.executable).with_name("counterfoil")
    configured = {name for name, _ in entry["env"].members()}
    if script.is_file() and not configured & {"PYTHONPATH", "PYTHONHOME"}:
        return [str(script)]
    # The entry's Python settings and working directory are meant for the server, not for us.
    return [sys.executable, "-E", "-P", "-m", "counterfoil"]


def wrap_entry(
    entry: Place, wrapping: Wrapping, launcher: Sequence[str], variables: Variables
) -> Edit:
    """Raises `ConfigError` for an entry that would not work as before."""
    refuse_unsupported(entry)
    if is_remote(entry):
        return _wrap_remote(entry, wrapping, launcher, variables.dialect)
    program, *_ = command_words(entry)
    was = "args" if entry["args"].value == [] else None  # some clients require the key
    arguments = replace(wrapping, env=_configured_names(entry, variables), was=was).arguments()
    words = [*launcher[1:], *arguments, program.text()]

    def edit(editor: Editor) -> None:
        editor.put(["command"], launcher[0])
        if entry["args"].given:
            editor.prepend("args", words)
        else:
            editor.put(["args"], words, after="command")

    return edit


def name_new_variables(entry: Place, wrapping: Wrapping, variables: Variables) -> Edit | None:
    """Bring a wrapped entry's `--env` up to date with variables that were added to it since."""
    names = [name for name in _configured_names(entry, variables) if name not in wrapping.env]
    words = [place.value for place in command_words(entry)]
    serve = serve_position(words)
    if wrapping.remote or not names or serve is None:
        return None

    def edit(editor: Editor) -> None:
        editor.drop_first("args", serve)
        editor.prepend("args", [*words[1 : serve + 1], "--env", ",".join(names)])

    return edit


def unwrap_entry(entry: Place, wrapping: Wrapping, start: int, dialect: Dialect) -> Edit:
    """`start` is where the server's own command is among the entry's words."""
    if wrapping.remote:
        return _unwrap_remote(entry, wrapping, dialect)
    words = command_words(entry)

    def edit(editor: Editor) -> None:
        editor.put(["command"], words[start].value)
        if start + 1 < len(words):
            editor.drop_first("args", start)
        elif wrapping.was == "args":
            editor.put(["args"], [])
        else:
            editor.remove(["args"])

    return edit


def _configured_names(entry: Place, variables: Variables) -> tuple[str, ...]:
    names: list[str] = []
    with suppress(ConfigError):  # the file may not exist yet, and the client reads it, not we
        names += read_env_file(entry, variables)
    names += [*forwarded_names(entry), *(name for name, _ in entry["env"].members())]
    return tuple(dict.fromkeys(names))


def _headers_key(dialect: Dialect) -> str:
    return "http_headers" if dialect is Dialect.CODEX else "headers"


def _refuse_unmovable(entry: Place, headers: Sequence[str]) -> None:
    if (sign_in := entry.first(*_SIGN_IN_KEYS)).given:
        raise sign_in.error("the client holds this server's sign-in")
    if (extra := entry.first("command", "args", "env", "env_vars")).given:
        raise extra.error("a server with a URL has no use for this. Remove it")
    if not (url := entry.first(*URL_KEYS)).text().lower().startswith(("http://", "https://", "$")):
        raise url.error("counterfoil reaches only http:// and https:// URLs")
    if sum(entry[key].given for key in URL_KEYS) > 1:
        raise entry.error("has two URLs. Remove one")
    if len(set(map(header_variable, headers))) < len(headers) or any("=" in h for h in headers):
        raise entry.error("its headers' names are too much alike, or have '=' in them")
    if (helper := entry["headersHelper"]).given and "${" in helper.text():
        raise helper.error("the client would put this variable's value on a command line")


def _wrap_remote(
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
    wrapping = replace(
        wrapping,
        remote=transport_of(entry, dialect),
        was=f"{url_key},{kind.text()}" if kind.given else url_key,
        headers=(*names, *(f"{name}={variable}" for name, variable in by_variable.items())),
        bearer_env=bearer.text() if bearer.given else None,
    )
    moved = {URL_VARIABLE: url.text()}
    if entry["headersHelper"].given:
        moved[HEADER_COMMAND_VARIABLE] = entry["headersHelper"].text()
    forwarded = [*by_variable.values(), *filter(None, [wrapping.bearer_env])]

    def edit(editor: Editor) -> None:
        if kind.given:
            editor.put([type_key], "stdio")
        editor.rename([url_key], "command")
        editor.put(["command"], launcher[0])
        editor.put(["args"], [*launcher[1:], *wrapping.arguments()], after="command")
        if forwarded:
            editor.put(["env_vars"], forwarded, after="args")
        if headers.given:
            for name in names:
                editor.rename([headers_key, name], header_variable(name))
            editor.rename([headers_key], "env")
            for variable, value in moved.items():
                editor.put(["env", variable], value)
        else:
            editor.put(["env"], moved, after="args")
        for key in ("headersHelper", "env_http_headers", "bearer_token_env_var"):
            if entry[key].given:
                editor.remove([key])

    return edit


def _unwrap_remote(entry: Place, wrapping: Wrapping, dialect: Dialect) -> Edit:
    url_key, _, kind = (wrapping.was or "url").partition(",")
    env, type_place = entry["env"], entry.first(*TYPE_KEYS)
    url = env[URL_VARIABLE].text()
    pairs = [header.partition("=") for header in wrapping.headers]
    by_variable = {name: variable for name, _, variable in pairs if variable}
    names = {header_variable(name): name for name, _, variable in pairs if not variable}
    restored = {
        "headersHelper": env[HEADER_COMMAND_VARIABLE].value,
        "env_http_headers": by_variable,
        "bearer_token_env_var": wrapping.bearer_env,
    }
    for variable, place in env.members():
        if variable not in (*names, URL_VARIABLE, HEADER_COMMAND_VARIABLE):
            raise place.error("a server with a URL has no place for this. Remove it")

    def edit(editor: Editor) -> None:
        if type_place.given:
            editor.put([str(type_place.keys[-1])], kind or "http")
        editor.rename(["command"], url_key)
        editor.put([url_key], url)
        for key, value in restored.items():
            if value:
                editor.put([key], value, after=url_key)
        for key in ("args", "env_vars"):
            if entry[key].given:
                editor.remove([key])
        if not names:
            editor.remove(["env"])
            return
        for variable, _ in env.members():
            if variable in names:
                editor.rename(["env", variable], names[variable])
            else:
                editor.remove(["env", variable])
        editor.rename(["env"], _headers_key(dialect))

    return edit
