"""The `ops` commands that print what is recorded: list, show and export."""

import csv
import io
import sys
from collections.abc import Iterable

import click
from msgspec.structs import astuple
from rich.text import Text

from counterfoil import rawjson
from counterfoil.cli import terminal
from counterfoil.cli.inert import inert_cell
from counterfoil.cli.ops.choosing import filters, find
from counterfoil.cli.ops.display import row_of, show_history, show_rows
from counterfoil.cli.ops.shared import history_of, released_always_by, with_engine
from counterfoil.engine import Engine
from counterfoil.ledger.interface import Query
from counterfoil.ledger.reading import each_history, each_operation, successor_of
from counterfoil.presentation.views import OperationView, view_history, view_operation

_ROWS_FOR_PEOPLE = 50


@click.command("list")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(0),
    help=f"At most this many; 0 for all.  [default: {_ROWS_FOR_PEOPLE}, or all with --json]",
)
@with_engine
@filters
async def list_(engine: Engine, query: Query, limit: int | None, as_json: bool) -> None:
    """List operations, newest first."""
    if as_json:
        write, separator = sys.stdout.buffer.write, b""
        write(b"[")
        async for operation in each_operation(engine.ledger, query, limit or 0):
            write(separator + rawjson.dumps(view_operation(operation)))
            separator = b",\n"
        click.echo(b"]")
        return
    limit = _ROWS_FOR_PEOPLE if limit is None else limit
    rows: list[list[Text]] = []
    more = False
    async for history in each_history(engine.ledger, query):
        if more := 0 < limit == len(rows):
            break
        rows.append(row_of(history))
    if not rows:
        terminal.show(terminal.plain(f"No such operations in {engine.ledger.location}."))
        return
    show_rows(rows)
    if more:
        terminal.show(terminal.plain("There are older ones: see --limit and --attention.", "dim"))


@click.command()
@click.argument("prefix", metavar="ID")
@with_engine
async def show(engine: Engine, prefix: str, as_json: bool) -> None:
    """Show an operation with its arguments, reply and evidence."""
    history = await history_of(engine, await find(engine, prefix))
    if as_json:
        click.echo(rawjson.dumps(view_history(history)))
    else:
        released_by = await released_always_by(engine, history.operation)
        show_history(history, released_by, await successor_of(engine.ledger, history))


@click.command()
@click.option(
    "--format",
    "kind",
    type=click.Choice(["jsonl", "csv"]),
    default="jsonl",
    help="[default: jsonl]",
)
@with_engine
@filters
async def export(engine: Engine, query: Query, kind: str, as_json: bool) -> None:
    """Write operations to stdout, newest first.

    JSON Lines, the default, has all that `show --json` has. CSV has the fields of `list --json`.
    """
    if as_json and kind == "csv":
        raise click.UsageError("Choose one of --json and --format csv.")
    write = sys.stdout.buffer.write
    if kind == "csv":
        write(_csv_row(OperationView.__struct_fields__))
        async for operation in each_operation(engine.ledger, query):
            write(_csv_row(astuple(view_operation(operation))))
    else:
        async for history in each_history(engine.ledger, query):
            write(rawjson.dumps(view_history(history)) + b"\n")
    sys.stdout.buffer.flush()


def _csv_row(values: Iterable[object]) -> bytes:
    """Every cell is quoted, so a spreadsheet that splits at semicolons finds no formula either."""
    texts = (str(v).lower() if isinstance(v, bool) else "" if v is None else str(v) for v in values)
    row = io.StringIO()
    csv.writer(row, quoting=csv.QUOTE_ALL).writerow(map(inert_cell, texts))
    return row.getvalue().encode()


COMMANDS = (list_, show, export)
