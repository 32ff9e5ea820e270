"""`ops summary`: what counterfoil did, and what is left for a person."""

import time

import click
from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.cli.ops.choosing import filters
from counterfoil.cli.ops.display import show_command
from counterfoil.cli.ops.shared import with_engine
from counterfoil.cli.terminal import plain, show, show_table
from counterfoil.engine import Engine
from counterfoil.ledger.interface import Query
from counterfoil.ledger.reading import each_history, each_operation
from counterfoil.operations.actions import attention_of
from counterfoil.operations.ids import time_of
from counterfoil.operations.times import id_at
from counterfoil.presentation.summary import Tally


@click.command()
@with_engine
@filters
async def summary(engine: Engine, query: Query, as_json: bool) -> None:
    """Count calls, duplicates prevented, and what needs a person.

    It covers the last day, or the last week with --since 7d. What needs a person is counted
    however old it is.
    """
    end = time_of(query.before_id) if query.before_id else time.time()
    since = query.after_id or id_at("24h", end)
    tally = Tally()
    async for history in each_history(
        engine.ledger, replace(query, after_id=since), payloads=False
    ):
        tally.add(history)
    waiting = replace(query, needs_attention=True, after_id=None, before_id=None)
    async for operation in each_operation(engine.ledger, waiting):
        tally.need_a_person += 1
        tally.attention[str(attention_of(operation))] += 1
    if as_json:
        click.echo(rawjson.dumps(tally))
    else:
        _show(tally, time_of(since), end)


def _show(tally: Tally, start: float, end: float) -> None:
    def parts(counts: dict[str, int]) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)

    doubtful = {"of a first call that may or may not have taken effect": tally.duplicates_in_doubt}
    lines = [
        ("Calls", tally.calls, parts(tally.outcomes)),
        ("Duplicates prevented", tally.duplicates_prevented, parts(doubtful)),
        ("Settled themselves", tally.settled_themselves, ""),
        ("Settled by a person", tally.settled_by_people, ""),
        ("Still need a person", tally.need_a_person, parts(tally.attention)),
    ]
    times = (time.strftime("%Y-%m-%d %H:%M", time.localtime(each)) for each in (start, end))
    show(plain("From {} to {}".format(*times), "dim"))
    width = max(len(f"{number:,}") for _, number, _ in lines)
    rows = [(name, f"{number:{width},}", more) for name, number, more in lines]
    show_table(([plain(a), plain(b, "bold"), plain(c, "dim")] for a, b, c in rows), indent=2)
    if tally.need_a_person:
        show()
        show_command("list --attention", "see them")
