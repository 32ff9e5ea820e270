"""`counterfoil serve`: the MCP gateway, on stdio or over HTTP."""

import gc
import sys
from collections.abc import Callable

import click

from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import ledger_option, log_options
from counterfoil.cli.served_config import served_config_options
from counterfoil.config.loading import Config
from counterfoil.gateway.napping import Napping, last_nap, may_nap
from counterfoil.gateway.quick_start import QuickStart
from counterfoil.gateway.service import Door, Service
from counterfoil.gateway.stdio import StdioDoor
from counterfoil.telemetry.environment import tracing_from_environment
from counterfoil.wire.pipes import claim_stdio

YOUNG_OBJECTS = 20_000
"""Allocations between garbage collections. At Python's 700, every burst of calls causes some."""
SWITCH_SECONDS = 0.00005
"""How long the ledger's thread waits for the GIL. Python's 5 ms is longer than a commit."""


@click.command()
@served_config_options
@ledger_option
@click.option(
    "--http",
    "address",
    metavar="HOST:PORT",
    help="Serve at /mcp on this address, not on stdio. Without a host it is 127.0.0.1.",
)
@log_options()
@click.pass_obj
def serve(
    quick_start: QuickStart | None,
    read_config: Callable[[], Config],
    ledger: str | None,
    address: str | None,
) -> None:
    """Serve the tools of your MCP servers, recording every call.

    The config is read again when its files change, and on SIGHUP. SIGTERM, SIGINT and the end of
    stdin let calls in flight finish for a while, and record those that do not.
    """
    quick_start = quick_start or QuickStart(sys.argv[1:])
    napping = Napping(last_nap(quick_start.nap_descriptor), quick_start.environment)
    door = _door(address, quick_start, napping)
    config = napping.last.config if napping.last else read_config()
    napping.is_possible = may_nap(config, ledger)
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(SWITCH_SECONDS)
    with tracing_from_environment():
        run_loop(Service(door, read_config, quick_start.remembered, napping).run(config, ledger))


def _door(address: str | None, quick_start: QuickStart, napping: Napping) -> Door:
    if address is None:
        return StdioDoor(claim_stdio(), quick_start, napping)
    from counterfoil.gateway.http.door import HttpDoor

    return HttpDoor(address)
