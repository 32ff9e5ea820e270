"""`counterfoil-runtime`: the program that a GitHub Copilot SDK starts, or connects to."""

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from pathlib import Path

import click

from counterfoil.app.session_servers import open_session_service
from counterfoil.cli.exits import reporting_errors
from counterfoil.cli.logs import LEVELS, configure_logging
from counterfoil.cli.options import config_option, ledger_option, log_format_option
from counterfoil.runtime.serving import serve_stdio, serve_tcp
from counterfoil.telemetry.environment import tracing_from_environment
from counterfoil.version import __version__
from counterfoil.wire.pipes import claim_stdio

log = logging.getLogger("counterfoil.runtime")

_SDK_LEVELS = {"none": "error", "all": "debug", "default": "info"}


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--stdio", is_flag=True, help="Serve on stdin and stdout, not on TCP.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The loopback port to serve on.  [default: a free one, printed on stdout]",
)
@config_option(required=False)
@ledger_option
@click.option(
    "--connectors",
    "catalog",
    metavar="FILE|URL",
    help="Turn on the experimental connector methods, with this catalog.",
)
@click.option(
    "--log-level",
    type=click.Choice([*LEVELS, *_SDK_LEVELS], case_sensitive=False),
    default="info",
    envvar="COUNTERFOIL_LOG_LEVEL",
    help="The least serious messages to write to stderr.",
)
@log_format_option
# The SDKs pass these. They ask for what is always so here, or concern a GitHub account.
@click.option(
    "--headless",
    "--server",
    "--no-auto-update",
    "--no-auto-login",
    is_flag=True,
    hidden=True,
    expose_value=False,
)
@click.option("--auth-token-env", "--session-idle-timeout", hidden=True, expose_value=False)
@click.argument("unknown", nargs=-1, type=click.UNPROCESSED, metavar="")
@click.version_option(__version__)
def runtime(
    stdio: bool,
    port: int,
    config_files: Sequence[Path],
    ledger: str | None,
    catalog: str | None,
    log_level: str,
    log_format: str,
    unknown: Sequence[str],
) -> None:
    """Serve agent sessions to the GitHub Copilot SDKs, recording every tool call.

    This is an independent implementation of a subset of their protocol. On TCP, clients must
    present the token in COPILOT_CONNECTION_TOKEN, if it is set.
    """
    pipes = claim_stdio() if stdio else None
    configure_logging(_SDK_LEVELS.get(log_level, log_level), log_format)
    _check_unknown(unknown)
    if not config_files and (named := os.environ.get("COUNTERFOIL_RUNTIME_CONFIG")):
        config_files = [Path(name) for name in named.split(os.pathsep)]
    with reporting_errors(), tracing_from_environment():
        asyncio.run(_serve(pipes, port, config_files, _ledger_location(ledger), catalog))


def _check_unknown(words: Sequence[str]) -> None:
    """A newer SDK's flag is let pass. One that takes something away is not."""
    for flag in (word.partition("=")[0] for word in words if word.startswith("-")):
        if flag.startswith(("--deny-", "--disable-mcp", "--sandbox")) or flag.endswith("-tools"):
            raise click.UsageError(
                f"{flag} is not supported. Use availableTools, excludedTools or --config."
            )
        log.warning("Ignoring the flag %s, which is not supported.", flag)


def _ledger_location(given: str | None) -> str | None:
    """An SDK's base directory keeps one tenant's sessions from another's."""
    home = os.environ.get("COPILOT_HOME")
    if given or os.environ.get("COUNTERFOIL_LEDGER") or not home:
        return given
    return str(Path(home) / "counterfoil" / "ledger.db")


async def _serve(
    pipes: tuple[int, int] | None,
    port: int,
    config_files: Sequence[Path],
    ledger: str | None,
    catalog: str | None,
) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    opening = open_session_service(config=config_files, ledger=ledger, connector_catalog=catalog)
    async with opening as service:
        if pipes is not None:
            await serve_stdio(service, pipes, stop)
            return
        token = os.environ.get("COPILOT_CONNECTION_TOKEN") or None
        if token is None:
            log.warning(
                "COPILOT_CONNECTION_TOKEN is not set, so any user of this machine can connect and"
                " run programs as you."
            )
        await serve_tcp(service, port, token, stop, lambda n: click.echo(f"listening on port {n}"))


def main() -> None:
    runtime(prog_name="counterfoil-runtime")


if __name__ == "__main__":
    main()
