"""The `ops` commands that add evidence: lookup, resolve, release, deny and stop."""

import sys
from pathlib import Path

import click

from counterfoil import rawjson
from counterfoil.cli.exits import Exit
from counterfoil.cli.ops.display import show_next_steps, show_outcome
from counterfoil.cli.ops.shared import find, id_argument, released_always_by, with_engine
from counterfoil.cli.options import by_option, config_option
from counterfoil.engine import Engine, OperationError
from counterfoil.operations.evidence import MEANINGS, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_operation


@click.command()
@id_argument
@config_option(required=False)
@with_engine
async def lookup(
    engine: Engine, prefix: str, config_files: tuple[Path, ...], as_json: bool
) -> None:
    """Ask the destination whether an operation took effect.

    It starts the server from the config that the operation was made with, unless --config names
    another. The exit code is 3 if the outcome is still not known.
    """
    from counterfoil.app.lookups import look_up

    operation = await look_up(engine, await find(engine, prefix), config_files)
    history = await engine.history(operation.id)
    entries = history.evidence if history else []
    said = [entry for entry in entries if MEANINGS[entry.kind][0] == "destination"][-1:]
    words = [": ".join(filter(None, (MEANINGS[each.kind][1], each.detail))) for each in said]
    _report(operation, "".join(f"{text[0].upper()}{text[1:]}." for text in words), as_json)
    if not operation.settled:
        sys.exit(Exit.UNSETTLED)


@click.command()
@id_argument
@click.option(
    "--as",
    "outcome",
    required=True,
    type=click.Choice([Outcome.EXECUTED.value, Outcome.NOT_EXECUTED.value]),
    help="What you found at the destination.",
)
@click.option("--why", required=True, help="How you know. It is kept as the evidence.")
@by_option
@with_engine
async def resolve(
    engine: Engine, prefix: str, outcome: str, why: str, by: str, as_json: bool
) -> None:
    """Record what you found out about an operation."""
    found = await find(engine, prefix)
    operation = await engine.resolve(found.id, Outcome(outcome), by=by, why=why)
    _report(operation, "Your reason is recorded.", as_json)


@click.command()
@id_argument
@click.option("--always", is_flag=True, help="Also stop holding this tool's repeats from now on.")
@click.option("--undo", is_flag=True, help="Take back --always for this operation's tool.")
@by_option
@with_engine
async def release(
    engine: Engine, prefix: str, always: bool, undo: bool, by: str, as_json: bool
) -> None:
    """Let a held repeat run, or approve a call that waits for approval."""
    if always and undo:
        raise click.UsageError("Choose one of --always and --undo.")
    found = await find(engine, prefix)
    if undo:
        await _hold_again(engine, found, as_json)
        return
    operation = await engine.release(found.id, by=by, always=always)
    words = "The same call will run when it is next made."
    if found.awaiting == "approval":
        words = f"Approved. {words}"
    elif found.key_digest is not None:
        words = "A call with its key is still held, until you resolve this as not_executed."
    if always:
        words += " This tool's repeats without a key are no longer held, until `release --undo`."
    _report(operation, words, as_json)


async def _hold_again(engine: Engine, operation: Operation, as_json: bool) -> None:
    if await released_always_by(engine, operation) is None:
        raise OperationError(
            f"Nothing was undone: '{operation.tool}' has not been released with --always."
            " The release or approval of one call cannot be taken back."
        )
    words = "Repeats of this tool are held again."
    if operation.released and operation.guarding:
        words += " This call is still released, once."
    _report(await engine.hold_again(operation.id), words, as_json)


@click.command()
@id_argument
@by_option
@with_engine
async def deny(engine: Engine, prefix: str, by: str, as_json: bool) -> None:
    """Turn down a call that waits for approval."""
    operation = await engine.deny((await find(engine, prefix)).id, by=by)
    _report(operation, "Denied. If the call is made again, it will ask again.", as_json)


@click.command()
@id_argument
@by_option
@with_engine
async def stop(engine: Engine, prefix: str, by: str, as_json: bool) -> None:
    """Stop a running operation for everyone who waits on it."""
    operation = await engine.halt((await find(engine, prefix)).id, by=by)
    _report(operation, "Stop is recorded. It does not undo what the tool has done.", as_json)


def _report(operation: Operation, words: str, as_json: bool) -> None:
    if as_json:
        click.echo(rawjson.dumps(view_operation(operation)))
    else:
        show_outcome(operation, words)
        show_next_steps(operation)


COMMANDS = (lookup, resolve, release, deny, stop)
