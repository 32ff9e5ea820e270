"""`counterfoil ledger`: prunes, backs up, verifies and moves a ledger."""

import asyncio
import logging
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import click

from counterfoil.cli.exits import Exit
from counterfoil.cli.inert import inert
from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import ledger_option
from counterfoil.cli.progress import progress, with_progress
from counterfoil.config.text import read_lines
from counterfoil.ledger import transfer
from counterfoil.ledger.interface import Ledger, LedgerError
from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.pruning import note_pruning
from counterfoil.ledger.sqlite import SqliteLedger
from counterfoil.ledger.verification import fault_in
from counterfoil.operations.policy_reader import PolicyError, read_seconds

# Each step is one transaction, and running gateways wait behind it.
_PRUNE_BATCH = 500
# Closing waits for the statement under way, and checking or copying a large file is a single one.
_INTERRUPTED_CLOSE_S = 1.0

_file_argument = click.argument("file", type=click.Path(path_type=Path, readable=False))


@click.group()
def ledger() -> None:
    """Prune, back up, verify and move a ledger."""
    # These commands report an unreadable operation themselves, so the log would name it twice.
    logging.getLogger("counterfoil.ledger.sql").setLevel(logging.ERROR)


def _read_age(context: click.Context, option: click.Parameter, text: str) -> float:
    try:
        return read_seconds(text)
    except PolicyError as error:
        raise click.BadParameter(str(error)) from None


@ledger.command()
@click.option(
    "--older-than", metavar="TIME", required=True, callback=_read_age, help="Such as 30d."
)
@click.option("--payloads-only", is_flag=True, help="Drop only their arguments and replies.")
@ledger_option
def prune(older_than: float, payloads_only: bool, ledger: str | None) -> None:
    """Delete settled operations, and with them the memory of their keys.

    What is pending or needs a person is never deleted.
    """

    async def run(opened: Ledger) -> None:
        step = opened.expire_payloads if payloads_only else opened.prune
        before, total = time.time() - older_than, 0
        if not payloads_only:
            await note_pruning(opened, before)
        with progress("Pruning") as advance:
            while older_than != math.inf and (count := await step(before, _PRUNE_BATCH)):
                total += count
                advance(count)
        what = "the payloads of " if payloads_only else ""
        click.echo(f"Deleted {what}{_counted(total)}. The ledger holds {await opened.count()}.")
        with progress("Erasing"):
            advice = await opened.erase_deleted()
        if advice:
            click.echo(f"Deleted text may remain in the ledger's files. {advice}", err=True)

    _run_on(ledger, run)


@ledger.command()
@_file_argument
@ledger_option
def backup(file: Path, ledger: str | None) -> None:
    """Copy the ledger into a new SQLite FILE. Gateways may keep running."""

    async def run(opened: Ledger) -> None:
        with _new_file(file) as draft:
            if isinstance(opened, SqliteLedger):
                with progress("Copying"):
                    await opened.copy_to(draft)
            else:
                async with _opened(draft, create=True) as copy:
                    entries = with_progress(
                        transfer.entries_of(opened), "Copying", await opened.count()
                    )
                    await transfer.store(copy, entries)
        click.echo(f"Backed up to {inert(str(file))}. Name it with --ledger to use it.")
        _fail_if_any_left_out(opened)

    _run_on(ledger, run)


@ledger.command()
@ledger_option
def verify(ledger: str | None) -> None:
    """Check the storage, and that every outcome follows from its evidence."""

    async def run(opened: Ledger) -> None:
        with progress("Checking the storage"):
            faults = await opened.check_storage()
        try:
            total = await opened.count()
            async for history in with_progress(transfer.each_history(opened), "Checking", total):
                if (fault := fault_in(history)) is not None:
                    faults.append(f"Operation {history.operation.id}: {fault}.")
        finally:  # A damaged page ends the check, and must not hide what was found before it.
            faults += opened.unreadable.values()
            for fault in faults:
                click.echo(inert(fault))
        click.echo(f"Checked {_counted(total)}: {_counted(len(faults), 'fault')}.")
        if faults:
            raise click.exceptions.Exit(Exit.FAILED)

    _run_on(ledger, run)


@ledger.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), default="-")
@ledger_option
def export(file: Path, ledger: str | None) -> None:
    """Write the whole ledger to a new FILE, or to stdout, for `ledger import`.

    Stop the gateways first: what they record meanwhile may be left out.
    """

    async def run(opened: Ledger) -> None:
        lines = transfer.as_lines(
            with_progress(transfer.entries_of(opened), "Exporting", await opened.count())
        )
        if str(file) == "-":
            async for line in lines:
                sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        else:
            with _new_file(file) as draft, draft.open("wb") as output:
                async for line in lines:
                    output.write(line)
            click.echo(f"Exported to {inert(str(file))}.")
        _fail_if_any_left_out(opened)

    _run_on(ledger, run)


@ledger.command("import")
@_file_argument
@ledger_option
def import_(file: Path, ledger: str | None) -> None:
    """Add the operations and sessions of an export: FILE, or - for stdin.

    What the ledger has already is left alone. The exit code is 1 if the export knows more of it.
    """

    def read() -> Iterator[transfer.Entry]:
        return transfer.from_lines(read_lines(source), "stdin" if str(file) == "-" else str(file))

    async def entries() -> AsyncIterator[transfer.Entry]:
        for entry in read():
            yield entry

    async def run(opened: Ledger) -> None:
        stored = await transfer.store(opened, with_progress(entries(), "Importing", total))
        for name in stored.differing:
            click.echo(f"{inert(name)} differs from the ledger's.")
        click.echo(f"Imported {stored.added} of {total}. The ledger had {stored.present} already.")
        if stored.differing:
            raise LedgerError(
                "What differs was left as the ledger has it, and may be out of date. To have all"
                " that the export knows, import it into an empty ledger."
            )

    with _rereadable(file) as source:
        # A damaged file is refused before anything of it is stored.
        with progress("Reading"):
            total = sum(1 for _ in read())
        _run_on(ledger, run, create=True)


def _fail_if_any_left_out(opened: Ledger) -> None:
    for fault in opened.unreadable.values():
        click.echo(inert(fault), err=True)
    if opened.unreadable:
        raise LedgerError(
            f"The copy lacks {_counted(len(opened.unreadable))} that cannot be read, so it would"
            " not stop a repeat of such a call. It has all the rest."
        )


def _counted(count: int, noun: str = "operation") -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"


@contextmanager
def _rereadable(file: Path) -> Iterator[Path]:
    """The file itself, or a private copy of what comes through a pipe."""
    if str(file) != "-" and not file.is_fifo():
        yield file
        return
    with tempfile.TemporaryDirectory(prefix="counterfoil-") as directory:
        copy = Path(directory) / "stdin"
        with click.open_file(file, "rb") as pipe, copy.open("wb") as output:
            shutil.copyfileobj(pipe, output)
        yield copy


def _run_on(
    location: str | None, work: Callable[[Ledger], Awaitable[None]], *, create: bool = False
) -> None:
    async def run() -> None:
        async with _opened(location, create=create) as opened:
            await work(opened)

    run_loop(run())


@asynccontextmanager
async def _opened(location: str | Path | None, *, create: bool) -> AsyncIterator[Ledger]:
    opened = await open_ledger(location, create=create)
    patience_s = None
    try:
        yield opened
    except asyncio.CancelledError:
        patience_s = _INTERRUPTED_CLOSE_S
        raise
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await opened.close()


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """A private draft that takes the name only once it is whole and on disk."""
    if path.exists():
        raise LedgerError(f"{path} exists, and was left as it is. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".counterfoil-") as directory:
            draft = Path(directory) / "draft"
            draft.touch(mode=0o600)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    except OSError as error:
        raise LedgerError(f"{path} cannot be written: {error.strerror}.") from error
