"""The `ops` commands that only look: list, show, watch and export."""

import asyncio
import csv
import io
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import wraps
from typing import Any

import click
from msgspec.structs import astuple, replace

from counterfoil import rawjson
from counterfoil.cli import terminal
from counterfoil.cli.inert import inert_cell
from counterfoil.cli.ops.display import row_of, show_change, show_history, show_rows
from counterfoil.cli.ops.shared import find, id_argument, released_always_by, with_engine
from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome, storable
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy_reader import PolicyError, read_seconds
from counterfoil.presentation.views import OperationView, view_history, view_operation

_PAGE = 500
_ROWS_FOR_PEOPLE = 50
_WATCH_S = 0.5
# An id is made before its commit, and by a clock of its own, so a watch looks back this far.
_LATE_COMMIT_S = 10.0

Command = Callable[..., Awaitable[None]]


def _filters(command: Command) -> Command:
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
    @click.option("--since", metavar="TIME", help="Only those of the last 15m, 24h, 7d...")
    @wraps(command)
    def run(
        engine: Engine, outcome: str | None, attention: bool, since: str | None, **options: Any
    ) -> Awaitable[None]:
        server, tool, principal = (options.pop(key) for key in ("server", "tool", "principal"))
        try:
            after_id = first_id_at(time.time() - read_seconds(since)) if since else None
        except PolicyError as error:
            raise click.BadParameter(str(error), param_hint="--since") from None
        query = Query(
            outcome=Outcome(outcome) if outcome else None,
            needs_attention=attention,
            after_id=after_id,
            server=server and storable(server),
            tool=tool and storable(tool),
            principal=principal and storable(principal),
        )
        return command(engine, query, **options)

    return run


async def _select(engine: Engine, query: Query, limit: int = 0) -> AsyncIterator[Operation]:
    """Page through the ledger, so that memory stays small. A limit of 0 is none."""
    left = limit or sys.maxsize
    while left and (page := await engine.select(replace(query, limit=min(left, _PAGE)))):
        for operation in page:
            yield operation
        left -= len(page)
        query = replace(query, before_id=page[-1].id)


@click.command("list")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0),
    help=f"At most this many; 0 for all.  [default: {_ROWS_FOR_PEOPLE}, or all with --json]",
)
@with_engine
@_filters
async def list_(engine: Engine, query: Query, limit: int | None, as_json: bool) -> None:
    """List operations, newest first."""
    if as_json:
        write, separator = sys.stdout.buffer.write, b""
        write(b"[")
        async for operation in _select(engine, query, limit or 0):
            write(separator + rawjson.dumps(view_operation(operation)))
            separator = b",\n"
        click.echo(b"]")
        return
    limit = _ROWS_FOR_PEOPLE if limit is None else limit
    found = [each async for each in _select(engine, query, limit and limit + 1)]
    if not found:
        terminal.show(terminal.plain(f"No such operations in {engine.ledger.location}."))
        return
    rows = []
    for operation in found[: limit or None]:
        history = await engine.ledger.history(operation.id)
        rows.append(row_of(operation, history.arguments if history else None))
    show_rows(rows)
    if limit and len(found) > limit:
        terminal.show(terminal.plain("There are older ones: see --limit and --attention.", "dim"))


@click.command()
@id_argument
@with_engine
async def show(engine: Engine, prefix: str, as_json: bool) -> None:
    """Show an operation with its arguments, reply and evidence."""
    history = await engine.history((await find(engine, prefix)).id)
    if history is None:
        raise OperationError("The operation was pruned just now.")
    if as_json:
        click.echo(rawjson.dumps(view_history(history)))
    else:
        show_history(history, await released_always_by(engine, history.operation))


@click.command()
@with_engine
@_filters
async def watch(engine: Engine, query: Query, as_json: bool) -> None:
    """Print a line when an operation starts or changes outcome, until interrupted."""
    watcher = _Watcher(engine, query)
    await watcher.start()
    click.echo("Watching. Press Ctrl+C to end.", err=True)
    while True:
        for operation in await watcher.changes():
            if as_json:
                click.echo(rawjson.dumps(view_operation(operation)))
            else:
                show_change(operation)
        await asyncio.sleep(_WATCH_S)


class _Watcher:
    """Reads the recent operations and the unresolved ones, and reports what differs."""

    def __init__(self, engine: Engine, query: Query) -> None:
        self._engine = engine
        self._wanted = query
        self._seen: dict[str, Operation] = {}
        self._after_id = query.after_id or first_id_at(time.time() - _LATE_COMMIT_S)

    async def start(self) -> None:
        if self._wanted.after_id is None:
            await self.changes()

    async def changes(self) -> list[Operation]:
        after_id, self._after_id = self._after_id, first_id_at(time.time() - _LATE_COMMIT_S)
        # An operation is followed whatever its outcome, as that may change to the wanted one.
        scope = replace(self._wanted, outcome=None, needs_attention=False, after_id=None)
        latest = {}
        for query in (
            replace(scope, after_id=after_id),
            replace(scope, outcome=Outcome.PENDING),
            replace(scope, needs_attention=True),
        ):
            latest.update({each.id: each async for each in _select(self._engine, query)})
        ended = [
            await self._engine.ledger.get(before.id)
            for before in self._seen.values()
            if before.id not in latest and (not before.settled or before.needs_attention)
        ]
        changed = [each for each in (*latest.values(), *ended) if each and self._is_news(each)]
        self._seen = latest
        return sorted(changed, key=lambda each: each.outcome_at or each.created_at)

    def _is_news(self, now: Operation) -> bool:
        before = self._seen.get(now.id)
        if before and (before.outcome, before.needs_attention) == (
            now.outcome,
            now.needs_attention,
        ):
            return False
        wanted = self._wanted
        return (
            wanted.outcome in (None, now.outcome) and now.needs_attention >= wanted.needs_attention
        )


@click.command()
@click.option(
    "--format",
    "kind",
    type=click.Choice(["jsonl", "csv"]),
    default="jsonl",
    help="[default: jsonl]",
)
@with_engine
@_filters
async def export(engine: Engine, query: Query, kind: str, as_json: bool) -> None:
    """Write operations to stdout, newest first.

    JSON Lines, the default, has all that `show --json` has. CSV has the fields of `list --json`.
    """
    if as_json and kind == "csv":
        raise click.UsageError("Choose one of --json and --format csv.")
    write = sys.stdout.buffer.write
    if kind == "csv":
        write(_csv_row(OperationView.__struct_fields__))
    async for operation in _select(engine, query):
        if kind == "csv":
            write(_csv_row(astuple(view_operation(operation))))
        elif history := await engine.ledger.history(operation.id):
            write(rawjson.dumps(view_history(history)) + b"\n")
    sys.stdout.buffer.flush()


def _csv_row(values: Iterable[object]) -> bytes:
    """Every cell is quoted, so a spreadsheet that splits at semicolons finds no formula either."""
    texts = (str(v).lower() if isinstance(v, bool) else "" if v is None else str(v) for v in values)
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_ALL).writerow(map(inert_cell, texts))
    return row.getvalue().encode()


COMMANDS = (list_, show, watch, export)
