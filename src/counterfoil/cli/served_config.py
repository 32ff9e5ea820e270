"""The options that tell `serve` what to serve: config files, or the server of a wrapped entry."""

import hashlib
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from counterfoil.cli.options import config_option
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import Config, load, load_wrapped
from counterfoil.config.model import Transport
from counterfoil.config.wrapping import Wrapping, split_names

# Servers inherit it, so a gateway that a script starts behind itself can tell.
_ANCESTORS = "COUNTERFOIL_ANCESTORS"

_OPTIONS = (
    config_option(required=False),
    click.option("--server", metavar="NAME", help="Serve only this one, or name the COMMAND."),
    click.option("--env", hidden=True, multiple=True),
    click.option("--own-env", hidden=True, multiple=True),
    click.option("--remote", hidden=True, type=click.Choice(get_args(Transport))),
    click.option("--header", "headers", hidden=True, multiple=True),
    click.option("--bearer-env", hidden=True),
    click.option("--was", hidden=True, expose_value=False),
    click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
)


def served_config_options(serve: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options. The command receives `read_config`, to call at start and to reload."""

    @wraps(serve)
    def run(
        *,
        config_files: tuple[Path, ...],
        server: str | None,
        env: tuple[str, ...],
        own_env: tuple[str, ...],
        remote: Transport | None,
        headers: tuple[str, ...],
        bearer_env: str | None,
        command: tuple[str, ...],
        **others: Any,
    ) -> Any:
        is_wrapped = bool(command or remote)
        if is_wrapped and not server:
            raise click.UsageError(
                "A COMMAND needs --server NAME. To name a file, write --config before it."
            )
        if not is_wrapped and not config_files:
            raise click.UsageError("Give --config FILE, or --server NAME -- COMMAND.")
        _refuse_recursion([*(str(file.absolute()) for file in config_files), server, *command])
        wrapping = Wrapping(
            server=server or "",
            config_files=tuple(map(str, config_files)),
            env=split_names(env),
            own_env=split_names(own_env),
            remote=remote,
            headers=headers,
            bearer_env=bearer_env,
        )
        for name in wrapping.own_env:
            if os.environ.get(name) == "":  # An empty SSL_CERT_FILE would trust nobody.
                del os.environ[name]

        def read_config() -> Config:
            if is_wrapped:
                return _usable(load_wrapped(wrapping, command))
            return _usable(load(config_files, only=server))

        return serve(read_config=read_config, **others)

    for option in reversed(_OPTIONS):
        run = option(run)  # type: ignore[assignment]
    return run


def _usable(config: Config) -> Config:
    if config.broken and not config.servers:
        raise ConfigError("\n".join(config.broken.values()))
    return config


def _refuse_recursion(what_is_served: list[str | None]) -> None:
    digest = hashlib.sha256(ascii(what_is_served).encode()).hexdigest()[:16]
    ancestors = os.environ.get(_ANCESTORS, "").split()
    # One level is let through: an agent may well run `serve` in a shell that this gateway serves.
    if ancestors.count(digest) > 1:
        raise ConfigError(
            "An entry of this config starts counterfoil with the same config, which would never"
            " end. Remove that entry, or disable it."
        )
    os.environ[_ANCESTORS] = " ".join([*ancestors, digest])
