"""Options that several commands share, as decorators."""

import getpass
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from counterfoil.cli.logs import FORMATS, LEVELS, configure_logging

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def config_option(*, required: bool = True) -> Decorator:
    """`--config FILE`, repeatable. The command receives `config_files: tuple[Path, ...]`."""
    return click.option(
        "--config",
        "config_files",
        metavar="FILE",
        type=click.Path(path_type=Path, readable=False),
        multiple=True,
        required=required,
        help="An MCP client's config, or a policy file. Repeat it to merge several.",
    )


def _named(context: click.Context, option: click.Parameter, ledger: str | None) -> str | None:
    # `--ledger "$UNSET"` must not prune, or serve from, the default ledger.
    if ledger == "":
        raise click.BadParameter("it is empty. Give a path or a URL, or leave the option out")
    return ledger


ledger_option = click.option(
    "--ledger",
    metavar="PATH|URL",
    type=click.Path(readable=False),
    callback=_named,
    help="A ledger file or postgresql:// URL.  [default: $COUNTERFOIL_LEDGER, else ledger.db"
    " in your data directory]",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def starting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--no-start` and `--timeout`, for a command that tries servers."""
    no_start = click.option(
        "--no-start", is_flag=True, help="Only read the files, and start no server."
    )
    timeout = click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, 3600, min_open=True),
        default=30,
        show_default=True,
        help="How long a server may take to list its tools.",
    )
    return no_start(timeout(command))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user with no name
        return "unknown"


by_option = click.option(
    "--by", metavar="NAME", default=_user, help="Who decides.  [default: your user name]"
)

log_format_option = click.option(
    "--log-format",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="text",
    show_default=True,
    envvar="COUNTERFOIL_LOG_FORMAT",
    help="How to write them.",
)


def log_options(default: str = "info") -> Decorator:
    """`--log-level` and `--log-format`. They set up logging and never reach the command."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--log-level",
            type=click.Choice(LEVELS, case_sensitive=False),
            default=default,
            show_default=True,
            envvar="COUNTERFOIL_LOG_LEVEL",
            help="The least serious messages to write to stderr.",
        )
        @log_format_option
        @wraps(command)
        def run(*args: Any, log_level: str, log_format: str, **kwargs: Any) -> Any:
            configure_logging(log_level, log_format)
            return command(*args, **kwargs)

        return run

    return decorate
