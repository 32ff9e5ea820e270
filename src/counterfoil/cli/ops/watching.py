"""`ops watch`: a line for each change, for as long as it runs."""

import asyncio
import time

import click
from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.cli.inert import inert
from counterfoil.cli.ops.choosing import filters
from counterfoil.cli.ops.display import show_change
from counterfoil.cli.ops.shared import with_engine
from counterfoil.engine import Engine
from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.ledger.reading import each_operation
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_operation

_WATCH_S = 0.5
# An id is made before its commit, and by a clock of its own, so a watch looks back this far.
_LATE_COMMIT_S = 10.0


@click.command()
@with_engine
@filters
async def watch(engine: Engine, query: Query, as_json: bool) -> None:
    """Print a line when an operation starts or changes outcome, until interrupted."""
    watcher = _Watcher(engine, query)
    await watcher.start()
    click.echo("Watching. Press Ctrl+C to end.", err=True)
    failing = False
    while True:
        try:
            changes = await watcher.changes()
        except LedgerError as error:
            if not failing:
                click.echo(f"Waiting for the ledger: {inert(str(error))}", err=True)
            changes, failing = [], True
        else:
            if failing:
                click.echo("The ledger is back. What changed meanwhile follows.", err=True)
            failing = False
        for operation in changes:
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
        """If a read fails, nothing is lost: the next call covers the same time again."""
        ledger, next_after_id = self._engine.ledger, first_id_at(time.time() - _LATE_COMMIT_S)
        # An operation is followed whatever its outcome, as that may change to the wanted one.
        scope = replace(self._wanted, outcome=None, needs_attention=False, after_id=None)
        latest = {}
        for query in (
            replace(scope, after_id=self._after_id),
            replace(scope, outcome=Outcome.PENDING),
            replace(scope, needs_attention=True),
        ):
            latest.update({each.id: each async for each in each_operation(ledger, query)})
        ended = [
            await ledger.get(before.id)
            for before in self._seen.values()
            if before.id not in latest and (not before.settled or before.needs_attention)
        ]
        changed = [each for each in (*latest.values(), *ended) if each and self._is_news(each)]
        self._seen, self._after_id = latest, next_after_id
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
