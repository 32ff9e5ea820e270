"""`counterfoil console`: a local web page for what needs a person."""

import asyncio
from pathlib import Path

import click

from counterfoil.cli.options import by_option, config_option, ledger_option, log_options
from counterfoil.cli.people import people_only
from counterfoil.console.serving import listen, serve
from counterfoil.engine import Settings
from counterfoil.ledger.opening import default_location, open_ledger, resolve_location
from counterfoil.telemetry.environment import tracing_from_environment
from counterfoil.telemetry.setup import start_engine


@click.command()
@ledger_option
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=0,
    help="The port to listen on.  [default: a free one]",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The IP address to listen on. There is no TLS.",
)
@config_option(required=False)
@by_option
@people_only
@log_options("warning")
def console(
    ledger: str | None, port: int, host: str, config_files: tuple[Path, ...], by: str
) -> None:
    """Serve a web page that shows operations and settles them, until interrupted.

    It prints the address to open, with its token. A lookup starts the server from the config that
    the operation was made with, unless --config names another.
    """

    async def run() -> None:
        # A mistyped path must not become an empty ledger in which all seems well.
        opened = await open_ledger(ledger, create=resolve_location(ledger) == default_location())
        engine = await start_engine(opened, Settings(upkeep=False))
        try:
            await serve(engine, listener, click.echo, by=by, config_files=config_files)
        finally:
            await engine.close()

    with listen(host, port) as listener, tracing_from_environment():
        asyncio.run(run())
