"""What every `ops` command does first: open an existing ledger, and find an operation."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from counterfoil.cli.options import json_option, ledger_option, log_options
from counterfoil.engine import Engine, OperationError, Settings, standing_release
from counterfoil.ledger.interface import Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.operation import Operation
from counterfoil.telemetry.environment import tracing_from_environment
from counterfoil.telemetry.setup import start_engine

_MAX_CANDIDATES_SHOWN = 5

id_argument = click.argument("prefix", metavar="ID")


def with_engine(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Adds `--ledger` and `--json`, and runs the coroutine with an engine that has no servers.

    Starting it marks what a dead process left pending, so that no listing calls that running.
    """

    async def run(ledger: str | None, options: dict[str, Any]) -> None:
        opened = await open_ledger(ledger, create=False)
        engine = await start_engine(opened, Settings(upkeep=False))
        try:
            await command(engine, **options)
        finally:
            await engine.close()

    @ledger_option
    @json_option
    @log_options("warning")
    @wraps(command)
    def start(ledger: str | None, **options: Any) -> None:
        with tracing_from_environment():
            asyncio.run(run(ledger, options))

    return start


async def find(engine: Engine, prefix: str) -> Operation:
    prefix = prefix.strip().lower()
    found = []
    if re.fullmatch("[0-9a-f-]+", prefix):
        found = await engine.select(Query(id_prefix=prefix, limit=_MAX_CANDIDATES_SHOWN))
    if not found:
        raise OperationError(
            f"There is no operation {prefix[:60]!r} in {engine.ledger.location}. See `counterfoil"
            " ops list`, or give the --ledger that the gateway uses."
        )
    if len(found) > 1:
        lines = "".join(f"\n  {each.id}  {each.server}.{each.tool}" for each in found)
        raise OperationError(f"Several operations start with {prefix}. Give more of the id:{lines}")
    return found[0]


async def released_always_by(engine: Engine, operation: Operation) -> str | None:
    return await engine.ledger.note(standing_release(operation))
