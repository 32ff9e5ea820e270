"""The `ops` commands that add evidence, to one operation or to many."""

import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from counterfoil import rawjson
from counterfoil.app.settling import settle
from counterfoil.cli.exits import Exit
from counterfoil.cli.ops.choosing import filters, find
from counterfoil.cli.ops.display import show_next_steps, show_outcome
from counterfoil.cli.ops.many import settle_many
from counterfoil.cli.ops.shared import history_of, released_always_by, with_engine
from counterfoil.cli.options import by_option, config_option
from counterfoil.cli.people import people_only
from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.interface import History, Query
from counterfoil.operations.actions import Action, Decision
from counterfoil.operations.evidence import MEANINGS, Fact, Outcome
from counterfoil.presentation.advice import outlook
from counterfoil.presentation.views import view_operation

_DONE = {
    Fact.RESOLVED: "Your reason is recorded.",
    Fact.RELEASED: "Released.",
    Fact.APPROVED: "Approved.",
    Fact.UNSENT: "Denied.",
    Fact.HALTED: "Stop is recorded. It does not undo what the tool has done.",
}


class Target:
    """The operations that a command line names, and the way to act on them and report."""

    def __init__(
        self,
        engine: Engine,
        prefixes: tuple[str, ...],
        query: Query,
        count: int | None,
        as_json: bool,
    ) -> None:
        if bool(prefixes) == (query != Query()):
            raise click.UsageError("Give IDs, or filters such as --attention, but not both.")
        self.engine = engine
        self.is_one = len(prefixes) == 1 and count is None
        self._prefixes, self._query, self._count, self._as_json = prefixes, query, count, as_json

    async def one(self) -> History:
        return await history_of(self.engine, await find(self.engine, self._prefixes[0]))

    async def decide(self, decision: Decision, more: str = "") -> None:
        if not self.is_one:
            await self.many(decision)
            return
        await self.engine.decide((await self.one()).operation.id, decision)
        history = await self.one()
        self.report(history, _what_was_decided(history), outlook(history, time.time()), more)

    async def many(self, decision: Decision, files: Sequence[Path] = ()) -> None:
        query = self._query
        if self._prefixes:
            query = Query(ids=tuple([(await find(self.engine, p)).id for p in self._prefixes]))
        await settle_many(
            self.engine, query, decision, files, count=self._count, as_json=self._as_json
        )

    def report(self, history: History, *sentences: str | None) -> None:
        if self._as_json:
            click.echo(rawjson.dumps(view_operation(history.operation)))
        else:
            show_outcome(history.operation, " ".join(filter(None, sentences)))
            show_next_steps(history)


def _with_target(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    @click.argument("prefixes", metavar="[ID]...", nargs=-1)
    @click.option(
        "--count",
        metavar="N",
        type=click.IntRange(0),
        help="How many operations you expect. Without it, a command for many asks.",
    )
    @with_engine
    @filters
    @wraps(command)
    def run(
        engine: Engine,
        query: Query,
        prefixes: tuple[str, ...],
        count: int | None,
        as_json: bool,
        **options: Any,
    ) -> Awaitable[None]:
        return command(Target(engine, prefixes, query, count, as_json), **options)

    return run


@click.command()
@config_option(required=False)
@_with_target
async def lookup(target: Target, config_files: tuple[Path, ...]) -> None:
    """Ask the destination whether an operation took effect.

    It starts the server from the config that the operation was made with, unless --config names
    another. The exit code is 3 if the outcome is still not known.
    """
    asking = Decision(action="lookup", by="")
    if not target.is_one:
        await target.many(asking, config_files)
        return
    found = (await target.one()).operation
    if errors := await settle(target.engine, asking, {found.id: found.outcome}, config_files):
        raise errors[found.id]
    history = await target.one()
    said = [entry for entry in history.evidence if MEANINGS[entry.kind][0] == "destination"][-1:]
    words = [": ".join(filter(None, (MEANINGS[each.kind][1], each.detail))) for each in said]
    target.report(history, *(f"{text[0].upper()}{text[1:]}." for text in words))
    if not history.operation.settled:
        sys.exit(Exit.UNSETTLED)


@click.command()
@click.option(
    "--as",
    "finding",
    required=True,
    type=click.Choice([Outcome.EXECUTED.value, Outcome.NOT_EXECUTED.value]),
    help="What you found at the destination.",
)
@click.option("--why", required=True, help="How you know. It is kept as the evidence.")
@by_option
@people_only
@_with_target
async def resolve(target: Target, finding: str, why: str, by: str) -> None:
    """Record what you found out, or correct an earlier finding."""
    await target.decide(Decision(action="resolve", by=by, outcome=Outcome(finding), why=why))


@click.command()
@click.option("--always", is_flag=True, help="Also stop holding this tool's repeats from now on.")
@click.option("--undo", is_flag=True, help="Take back --always for this operation's tool.")
@by_option
@people_only
@_with_target
async def release(target: Target, always: bool, undo: bool, by: str) -> None:
    """Let a held repeat run. With one ID, it also approves a call that waits for approval."""
    if always and undo:
        raise click.UsageError("Choose one of --always and --undo.")
    if (always or undo) and not target.is_one:
        raise click.UsageError("--always and --undo take one ID.")
    if undo:
        await _hold_again(target)
        return
    standing = "This tool's repeats without a key are no longer held, until `release --undo`."
    await target.decide(Decision(action="release", by=by, always=always), standing * always)


async def _hold_again(target: Target) -> None:
    history = await target.one()
    operation = history.operation
    if await released_always_by(target.engine, operation) is None:
        raise OperationError(
            f"Nothing was undone: '{operation.tool}' has not been released with --always."
            " The release or approval of one call cannot be taken back."
        )
    await target.engine.hold_again(operation.id)
    words = "Repeats of this tool are held again."
    if operation.released and operation.guarding:
        words += " This call is still released, once."
    target.report(history, words)


@click.command()
@by_option
@people_only
@_with_target
async def approve(target: Target, by: str) -> None:
    """Approve a call. It runs once, when its caller next makes it."""
    await target.decide(Decision(action="approve", by=by))


@click.command()
@by_option
@people_only
@_with_target
async def deny(target: Target, by: str) -> None:
    """Turn down a call that waits for approval."""
    await target.decide(Decision(action="deny", by=by))


@click.command()
@by_option
@people_only
@_with_target
async def stop(target: Target, by: str) -> None:
    """Stop a running operation for everyone who waits on it."""
    await target.decide(Decision(action="stop", by=by))


@click.command()
@click.option(
    "--as",
    "sameness",
    required=True,
    type=click.Choice(["same", "new"]),
    help="Whether the server still leads to the place that the operation went to.",
)
@by_option
@people_only
@_with_target
async def destination(target: Target, sameness: str, by: str) -> None:
    """Say whether a server whose settings changed is the same destination, or a new one."""
    action: Action = "same_destination" if sameness == "same" else "new_destination"
    await target.decide(Decision(action=action, by=by))


def _what_was_decided(history: History) -> str:
    *earlier, last = (entry for entry in history.evidence if entry.by is not None)
    if last.sameness == "same":
        return "It is the same destination. All the keys and holds from before count there."
    if last.sameness == "new":
        return "It is a new destination. No key or hold from before counts there."
    findings = [entry for entry in earlier if entry.kind is Fact.RESOLVED]
    if last.kind is Fact.RESOLVED and findings:
        return f"It was resolved as {findings[-1].outcome} by {findings[-1].by}. Both are kept."
    return _DONE.get(last.kind, "")


COMMANDS = (lookup, resolve, release, approve, deny, stop, destination)
