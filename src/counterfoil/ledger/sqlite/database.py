"""Connections to a ledger file, each on its own thread, so that no wait reaches the event loop."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

import apsw

from counterfoil.ledger.interface import DamagedError, LedgerError
from counterfoil.ledger.sqlite import schema
from counterfoil.ledger.sqlite.files import OpenFiles
from counterfoil.ledger.sqlite.owners import has_live_owner

Result = TypeVar("Result")

# Far longer than any of our own transactions, and shorter than clients wait for a call.
LOCK_TIMEOUT_S = 10.0
# SQLite's own handler backs off to 100 ms, which starves a process beside a busy one.
_LOCK_POLL_S = 0.001

# Closing any descriptor of a file drops this process's POSIX locks on it, SQLite's included.
_creating = threading.Lock()

_ADVICE: dict[type[Exception], str] = {
    apsw.NotADBError: "is not a counterfoil ledger. It was left as it is. Name another file",
    apsw.CorruptError: "is damaged. Keep the file, and restore a backup or name a new one",
    apsw.FullError: "cannot grow because its disk is full. Free some space",
    apsw.ReadOnlyError: "or its directory is read-only. Make both writable, or name another file",
    apsw.CantOpenError: "cannot be opened. It must be a writable file in a writable directory",
    apsw.BusyError: f"was locked by another process for {LOCK_TIMEOUT_S:g} s. End that process",
    apsw.IOError: "cannot be read or written. Check that its disk is working and not full",
}


class Worker:
    """Runs functions on one connection, in the order given."""

    def __init__(self, path: Path, connect: Callable[[], apsw.Connection]) -> None:
        self._path = path
        self._connect = connect
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[..., Any] | None, asyncio.Future[Any]]]
        self._jobs = SimpleQueue()
        self._closed = False
        self.files: OpenFiles | None = None
        """Checked before and after each job. On the thread, each check would wait for the GIL."""
        threading.Thread(target=self._work, name="counterfoil-ledger", daemon=True).start()

    def run(self, job: Callable[[apsw.Connection], Result]) -> asyncio.Future[Result]:
        """The job runs even if nobody waits for it any more."""
        if self._closed:
            raise LedgerError(f"The ledger {self._path} is closed.")
        if missing := self._missing():
            raise missing
        future: asyncio.Future[Result] = self._loop.create_future()
        self._jobs.put((job, future))
        return future

    async def rows(self, sql: str, *values: Any) -> list[Any]:
        return await self.run(lambda connection: connection.execute(sql, values).fetchall())

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            closed = self._loop.create_future()
            self._jobs.put((None, closed))
            await closed

    def _work(self) -> None:
        connection: apsw.Connection | None = None
        running = True
        while running:
            job, future = self._jobs.get()
            running = job is not None
            result = failure = None
            try:
                if job is not None:
                    connection = connection or self._connect()
                    result = job(connection)
                elif connection is not None:
                    self._close(connection)
            except (apsw.Error, OSError) as error:
                failure = explain(error, self._path)
            except Exception as error:
                failure = error
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self._loop.call_soon_threadsafe(self._resolve, future, result, failure)

    def _close(self, connection: apsw.Connection) -> None:
        # SQLite leaves a renamed file without its latest commits, which are only in the log.
        if self.files and self.files.ledger_has_moved():
            with suppress(apsw.Error):
                connection.wal_checkpoint()
        connection.close()

    def _resolve(
        self, future: asyncio.Future[Any], result: object, failure: Exception | None
    ) -> None:
        if future.cancelled():
            return
        if failure := failure or (None if self._closed else self._missing()):
            future.set_exception(failure)
        else:
            future.set_result(result)

    def _missing(self) -> LedgerError | None:
        return self.files.missing() if self.files else None


def explain(error: Exception, path: Path) -> Exception:
    if isinstance(error, OSError):
        advice = f"cannot be used: {error.strerror}. Fix that, or name another file with --ledger"
    else:
        advice = _ADVICE.get(type(error), f"failed: {error}")
    kind = DamagedError if isinstance(error, apsw.CorruptError) else LedgerError
    failure = kind(f"The ledger {path} {advice}.")
    failure.__cause__ = error
    return failure


def wait_for_locks(connection: apsw.Connection, patience_s: float) -> None:
    waiting_since = 0.0

    def wait(tries: int) -> bool:
        nonlocal waiting_since
        if not tries:
            waiting_since = time.monotonic()
        time.sleep(_LOCK_POLL_S)
        return time.monotonic() - waiting_since < patience_s

    connection.set_busy_handler(wait)


def connect(path: Path) -> apsw.Connection:
    with _creating:
        connection = apsw.Connection(
            str(path), flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=128
        )
    wait_for_locks(connection, LOCK_TIMEOUT_S)
    connection.transaction_mode = "IMMEDIATE"
    return connection


def connect_for_writing(path: Path, *, create: bool) -> apsw.Connection:
    if create:
        _create_private_file(path)
    elif not path.exists():
        raise LedgerError(
            f"There is no ledger at {path}. `serve` makes one; or name another with --ledger."
        )
    connection = connect(path)
    try:
        version = schema.format_version(connection, path)
        if connection.readonly("main"):
            raise apsw.ReadOnlyError
        _use_write_ahead_log(connection, path)
        connection.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;"
            "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON;"
            "PRAGMA journal_size_limit = 16777216;"
            "SELECT count(*) FROM sqlite_schema"  # A backup has no log until it is first read.
        ).fetchall()
        if version == 1:
            if create:
                _migrate_if_alone(connection, path)
        elif version < len(schema.MIGRATIONS):
            schema.migrate(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _migrate_if_alone(connection: apsw.Connection, path: Path) -> None:
    """With a write-ahead log, any other open connection makes an exclusive lock fail."""
    wait_for_locks(connection, 0)
    connection.pragma("locking_mode", "exclusive")
    with suppress(apsw.BusyError):
        schema.migrate(connection, path)
    connection.pragma("locking_mode", "normal")
    wait_for_locks(connection, LOCK_TIMEOUT_S)
    schema.format_version(connection, path)  # The lock ends with the next read.


def _create_private_file(path: Path) -> None:
    """SQLite gives its -wal and -shm files the mode of this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A new file would be paired with the index of the log that the other process still uses.
    if Path(f"{path}-shm").exists() and not path.exists() and has_live_owner(path):
        raise LedgerError(
            f"The ledger {path} was deleted or moved, and another counterfoil still has it open."
            " Move it back, or end that process to begin a new ledger."
        )
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _use_write_ahead_log(connection: apsw.Connection, path: Path) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            mode = connection.pragma("journal_mode", "wal")
            break
        except apsw.BusyError:  # SQLite does not wait for a lock when two processes switch at once.
            if time.monotonic() > deadline:
                raise
            time.sleep(_LOCK_POLL_S)
    if mode != "wal":
        raise LedgerError(f"The ledger {path} needs a local disk that supports a write-ahead log.")
