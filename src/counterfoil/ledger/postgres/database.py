"""A pool of connections on which each statement is its own transaction."""

import asyncio
import logging
import re
from collections.abc import Sequence
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool

from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.postgres.schema import migrate

# One commit is under way at a time, so the rest serve reads and the lease.
_MAX_CONNECTIONS = 6
_CONNECT_TIMEOUT_S = 5
_DEADLOCK_TRIES = 3
# The server's own limit of 10 s does not cover a commit's wait for a standby, or a frozen server.
_ANSWER_TIMEOUT_S = 12.0

# Without these, a database that vanishes leaves calls waiting for the system's TCP timeout.
_DEFAULTS = {
    "application_name": "counterfoil",
    "connect_timeout": _CONNECT_TIMEOUT_S,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_SESSION = """
    SET search_path = counterfoil;
    SET statement_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""


class Database:
    def __init__(self, location: str, pool: AsyncConnectionPool[Any]) -> None:
        self.location = location
        self._pool = pool

    @classmethod
    async def open(cls, url: str, *, create: bool) -> Self:
        settings = {**_DEFAULTS, **_read_url(url), "autocommit": True, "client_encoding": "UTF8"}
        port = f":{settings['port']}" if "port" in settings else ""
        location = f"postgresql://{settings.get('host', '')}{port}/{settings.get('dbname', '')}"
        try:
            async with await psycopg.AsyncConnection.connect(**settings) as connection:
                _check_encoding(connection, location)
                await _configure(connection)
                await migrate(connection, location, create=create)
        except psycopg.Error as error:
            raise _explain(error, location) from None
        # We report failures ourselves, once. The pool would log each try.
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
        pool: AsyncConnectionPool[Any] = AsyncConnectionPool(
            kwargs=settings,
            min_size=2,
            max_size=_MAX_CONNECTIONS,
            configure=_configure,
            timeout=_CONNECT_TIMEOUT_S,
            reconnect_timeout=_CONNECT_TIMEOUT_S - 1,
            open=False,
        )
        await pool.open()
        return cls(location, pool)

    async def read(self, sql: str, *values: Any) -> list[Any]:
        """For a statement that may safely run twice: it is tried again on a fresh connection."""
        return await self._run(sql, values, repeatable=True)

    async def write(self, sql: str, *values: Any) -> list[Any]:
        return await self._run(sql, values, repeatable=False)

    async def close(self) -> None:
        await self._pool.close()

    async def _run(self, sql: str, values: Sequence[Any], *, repeatable: bool) -> list[Any]:
        deadlocks = 0
        while True:
            try:
                connection = await self._pool.getconn()
            except psycopg.Error as error:
                raise _explain(error, self.location) from None
            try:
                async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                    cursor = await connection.execute(sql, values, binary=True)
                return await cursor.fetchall() if cursor.description is not None else []
            except TimeoutError:
                raise LedgerError(
                    f"The ledger {self.location} did not answer within {_ANSWER_TIMEOUT_S:g} s, so"
                    " it is not known what it stored. Check the database, and that its synchronous"
                    " standbys are connected."
                ) from None
            except psycopg.errors.DeadlockDetected as error:  # Rolled back, so it did not land.
                deadlocks += 1
                if deadlocks == _DEADLOCK_TRIES:
                    raise _explain(error, self.location) from None
            except psycopg.Error as error:
                if connection.broken:  # After a restart, so are all the others.
                    await self._pool.drain()
                if not (connection.broken and repeatable):
                    raise _explain(error, self.location) from None
                repeatable = False
            finally:
                await self._pool.putconn(connection)


async def _configure(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute(_SESSION)


def _check_encoding(connection: psycopg.AsyncConnection[Any], location: str) -> None:
    """One name that the database cannot hold would fail its whole batch, with others' calls."""
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise LedgerError(
            f"The database {location} has the encoding {encoding}, which cannot hold every name."
            " Use one that was created with ENCODING 'UTF8'."
        )


def _read_url(url: str) -> dict[str, Any]:
    """What libpq says of a bad URL may quote the password, so it is not passed on."""
    try:
        settings = conninfo_to_dict(url)
    except psycopg.Error:
        settings = None
    misread = settings is None or any(
        "@" in str(settings.get(k)) for k in ("host", "port", "dbname")
    )
    if settings is None or misread:
        raise LedgerError(
            "The ledger's URL cannot be read. Write postgresql://user:password@host:port/database,"
            " percent-encode any @ : / ? # or % in the password, and use only libpq's parameters."
        )
    return settings


def _explain(error: psycopg.Error, location: str) -> LedgerError:
    # The detail of a server's error may quote a row, so only its first line is used.
    cause = error.diag.message_primary or " ".join(str(error).split())
    cause = re.split("FATAL: |failed: ", cause)[-1].rstrip(".")
    advice = "Check that the database is up, and that this user may write to it."
    if "password" in cause:
        advice = "Give the user's password in PGPASSWORD, ~/.pgpass or the URL."
    return LedgerError(f"The ledger {location} failed: {cause}. {advice}")
