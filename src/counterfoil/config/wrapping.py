"""The command line of a wrapped entry, which `wrap` writes and `serve` and the readers take.

It holds what was on a command line before, and names. A URL and headers travel in variables.
Users' files store it, so an option may be added but never changed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

import msgspec

from counterfoil.config.commands import program_and_arguments
from counterfoil.config.errors import ConfigError
from counterfoil.config.model import Credentials, ServerConfig, Transport
from counterfoil.config.remotes import checked
from counterfoil.config.variables import variable_name
from counterfoil.sources.mcp.endpoints import HttpEndpoint, StdioEndpoint

URL_VARIABLE = "COUNTERFOIL_URL"
HEADER_COMMAND_VARIABLE = "COUNTERFOIL_HEADERS_COMMAND"

_OUR_PROGRAM = re.compile(r"(?:.*[/\\])?counterfoil(?:\.exe|\.cmd|(?:\[.*\])?(?:[@=].*)?)", re.I)
_BEFORE_A_FOLDER = ("--directory", "--project", "--prefix", "--cwd", "-C")


class Wrapping(msgspec.Struct, frozen=True, kw_only=True):
    """What a wrapped entry tells `serve` about the one server behind it."""

    server: str
    config_files: tuple[str, ...] = ()
    ledger: str | None = None
    env: tuple[str, ...] = ()
    """The variables that the entry configures, as opposed to those that happen to be set."""
    own_env: tuple[str, ...] = ()
    """The variables that the entry passes on for the gateway alone. An empty one is not set."""
    remote: Transport | None = None
    headers: tuple[str, ...] = ()
    """`Name`, whose value is in `header_variable(Name)`, or `Name=VARIABLE`."""
    bearer_env: str | None = None
    was: str | None = None
    """For the way back: how the entry spelt its URL's key, its type and `oauth: false`, and
    where its removed keys stood.

    For a local entry it is `args` if those were an empty list.
    """

    def arguments(self) -> list[str]:
        """From `serve` up to the server's own command, if it has one."""
        options = [
            ("--server", self.server),
            *(("--config", file) for file in self.config_files),
            ("--ledger", self.ledger),
            ("--env", ",".join(self.env)),
            ("--own-env", ",".join(self.own_env)),
            ("--remote", self.remote),
            *(("--header", header) for header in self.headers),
            ("--bearer-env", self.bearer_env),
            ("--was", self.was),
        ]
        words = [word for option, value in options if value for word in (option, value)]
        return ["serve", *words] if self.remote else ["serve", *words, "--"]

    def server_config(
        self, command: Sequence[str], environment: Mapping[str, str], cwd: Path
    ) -> ServerConfig:
        """The server that is meant, given the environment that the client starts us with."""
        if self.remote is None:
            env = {name: environment[name] for name in self.env if name in environment}
            program, *arguments = program_and_arguments(command, cwd)
            local = StdioEndpoint(
                command=program,
                args=tuple(arguments),
                env=env,
                cwd=str(cwd),
                withheld=frozenset(self.own_env),
            )
            return ServerConfig(name=self.server, endpoint=local)

        def value_of(variable: str) -> str:
            if variable not in environment:
                raise ConfigError(f"the environment variable {variable} is not set. Set it")
            return environment[variable]

        headers = {}
        for name, _, variable in (header.partition("=") for header in self.headers):
            if not variable or variable in environment:
                headers[name] = value_of(variable or header_variable(name)).strip()
        if self.bearer_env:
            headers["Authorization"] = f"Bearer {value_of(self.bearer_env)}"
        helper = environment.get(HEADER_COMMAND_VARIABLE)
        url = value_of(URL_VARIABLE).strip()
        return ServerConfig(
            name=self.server,
            endpoint=checked(HttpEndpoint(url=url, headers=headers, transport=self.remote)),
            credentials=Credentials(headers_command=helper, directory=cwd),
        )


def header_variable(name: str) -> str:
    return variable_name("COUNTERFOIL_HEADER_", name)


def split_names(lists: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for names in lists for name in names.split(",") if name)


def serve_position(words: Sequence[object]) -> int | None:
    """Where `serve` is, if the words start our gateway: directly, or by python, uvx or a shell."""
    for index, word in enumerate(words):
        if not isinstance(word, str) or (index and words[index - 1] in _BEFORE_A_FOLDER):
            continue
        if _OUR_PROGRAM.fullmatch(word) and list(words[index + 1 : index + 2]) == ["serve"]:
            return index + 1
        if re.search(r"\bcounterfoil(\.exe)?[\"']? +serve\b", word):
            return index
    return None


def parse_wrapping(words: Sequence[object]) -> tuple[Wrapping, int] | None:
    """The wrapping in a whole command line, and where the server's own command starts in it."""
    position = serve_position(words)
    if position is None or words[position] != "serve":
        return None
    found: dict[str, list[str]] = {}
    position += 1
    while position < len(words) and words[position] != "--":
        option, joined, value = str(words[position]).partition("=")
        position += 1 if joined else 2
        if position > len(words):
            return None
        found.setdefault(option, []).append(value if joined else str(words[position - 1]))
    last = {option: values[-1] for option, values in found.items()}
    remote = next((kind for kind in get_args(Transport) if kind == last.get("--remote")), None)
    if "--server" not in last or (remote is None and position + 1 >= len(words)):
        return None
    wrapping = Wrapping(
        server=last["--server"],
        config_files=tuple(found.get("--config", ())),
        ledger=last.get("--ledger"),
        env=split_names(found.get("--env", ())),
        own_env=split_names(found.get("--own-env", ())),
        remote=remote,
        headers=tuple(found.get("--header", ())),
        bearer_env=last.get("--bearer-env"),
        was=last.get("--was"),
    )
    return wrapping, position + 1
