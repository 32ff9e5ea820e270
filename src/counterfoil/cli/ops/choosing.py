"""How a command names its operations: by their ids, or by filters."""

import re
import time
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click

from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome, storable
from counterfoil.operations.operation import Operation
from counterfoil.operations.times import TimeError, id_at

_MAX_CANDIDATES_SHOWN = 5

Command = Callable[..., Awaitable[None]]


def _as_id(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    try:
        return id_at(text, time.time()) if text else None
    except TimeError as error:
        raise click.BadParameter(str(error)) from None


def filters(command: Command) -> Command:
    """Adds the options that choose operations. The command receives them as `query`."""

    @click.option(
        "--outcome",
        type=click.Choice([each.value for each in Outcome]),
        help="Only those with this outcome.",
    )
    @click.option("--attention", is_flag=True, help="Only those that need a person.")
    @click.option("--server", metavar="NAME", help="Only those of this server.")
    @click.option("--tool", metavar="NAME", help="Only this tool, by its name on its own server.")
    @click.option("--principal", metavar="NAME", help="Only those of this caller.")
    @click.option(
        "--since",
        metavar="TIME",
        callback=_as_id,
        help="Only those of the last 15m, 24h or 7d, or since a time such as 2026-03-01T09:30.",
    )
    @click.option("--until", metavar="TIME", callback=_as_id, help="Only those before this time.")
    @wraps(command)
    def run(
        engine: Engine, outcome: str | None, attention: bool, **options: Any
    ) -> Awaitable[None]:
        server, tool, principal = (options.pop(key) for key in ("server", "tool", "principal"))
        query = Query(
            outcome=Outcome(outcome) if outcome else None,
            needs_attention=attention,
            after_id=options.pop("since"),
            before_id=options.pop("until"),
            server=server and storable(server),
            tool=tool and storable(tool),
            principal=principal and storable(principal),
        )
        return command(engine, query, **options)

    return run


async def find(engine: Engine, prefix: str) -> Operation:
    prefix = prefix.strip().lower()
    found = []
    if re.fullmatch("[0-9a-f-]+", prefix):
        found = await engine.select(Query(id_prefix=prefix, limit=_MAX_CANDIDATES_SHOWN))
    if not found:
        for operation_id, why in engine.ledger.unreadable.items():
            if prefix and operation_id.startswith(prefix):
                raise OperationError(why)
        raise OperationError(
            f"There is no operation {prefix[:60]!r} in {engine.ledger.location}. See `counterfoil"
            " ops list`, or give the --ledger that the gateway uses."
        )
    if len(found) > 1:
        lines = "".join(f"\n  {each.id}  {each.server}.{each.tool}" for each in found)
        raise OperationError(f"Several operations start with {prefix}. Give more of the id:{lines}")
    return found[0]
