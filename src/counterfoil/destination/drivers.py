"""Runs the procedures of `rules` on sqlite3 and psycopg connections."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from counterfoil.destination.rules import DestinationError, Procedure

if TYPE_CHECKING:
    import psycopg

T = TypeVar("T")
Connection: TypeAlias = "sqlite3.Connection | psycopg.Connection[Any]"
AsyncConnection: TypeAlias = "psycopg.AsyncConnection[Any]"


def run(db: Connection, procedure: Procedure[T]) -> T:
    try:
        statement = next(procedure)
        while True:
            statement = procedure.send(_execute(db, *statement))
    except StopIteration as end:
        return cast(T, end.value)


async def run_async(db: AsyncConnection, procedure: Procedure[T]) -> T:
    from psycopg.rows import tuple_row

    try:
        sql, values = next(procedure)
        while True:
            async with db.cursor(row_factory=tuple_row) as cursor:
                await cursor.execute(_for_psycopg(sql), values)
                rows: list[Sequence[Any]] = [*await cursor.fetchall()] if cursor.description else []
            sql, values = procedure.send(rows)
    except StopIteration as end:
        return cast(T, end.value)


@contextmanager
def atomically(db: Connection, *, leave_open: bool = False, write: bool = True) -> Iterator[None]:
    """All or nothing, inside the open transaction if there is one, and else in a new one.

    With `leave_open`, a connection that begins transactions by itself is left for its owner to
    commit, as after any other write.
    """
    if not isinstance(db, sqlite3.Connection):
        _check_psycopg(db, "__enter__", "Keys takes a sqlite3 or psycopg (version 3) connection")
        if leave_open and not db.autocommit:
            db.execute("SELECT 1")
        with db.transaction():
            yield
        return
    begun = not db.in_transaction
    if begun:
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    db.execute("SAVEPOINT counterfoil")
    try:
        yield
    except BaseException:
        if db.in_transaction:
            for sql in (
                ["ROLLBACK"] if begun else ["ROLLBACK TO counterfoil", "RELEASE counterfoil"]
            ):
                db.execute(sql)
        raise
    if not db.in_transaction:
        raise DestinationError("The write ended the transaction. Commit after once() returns.")
    db.execute("RELEASE counterfoil")
    autocommit = db.isolation_level is None or getattr(db, "autocommit", None) is True
    if begun and (autocommit or not leave_open):
        db.execute("COMMIT")


@asynccontextmanager
async def atomically_async(db: AsyncConnection, *, leave_open: bool = False) -> AsyncIterator[None]:
    _check_psycopg(db, "__aenter__", "AsyncKeys takes a psycopg.AsyncConnection")
    if leave_open and not db.autocommit:
        await db.execute("SELECT 1")
    async with db.transaction():
        yield


def _check_psycopg(db: object, entered_by: str, wanted: str) -> None:
    """By shape, since psycopg may not be installed."""
    if not (hasattr(db, "pgconn") and hasattr(db, entered_by)):
        given = f"{type(db).__module__}.{type(db).__name__}"
        raise DestinationError(f"Nothing was written: {wanted}, and this is a {given}.")


def _execute(db: Connection, sql: str, values: Sequence[object]) -> list[Sequence[Any]]:
    """Rows come back as tuples, whatever row factory the author has set."""
    if isinstance(db, sqlite3.Connection):
        plain = db.cursor()
        plain.row_factory = None
        return plain.execute(sql, values).fetchall()
    from psycopg.rows import tuple_row

    with db.cursor(row_factory=tuple_row) as cursor:
        cursor.execute(_for_psycopg(sql), values)
        return [*cursor.fetchall()] if cursor.description else []


def _for_psycopg(sql: str) -> bytes:
    return sql.replace("?", "%s").encode()
