"""Operations in PostgreSQL."""

from collections.abc import Awaitable, Sequence
from typing import Any, Self

import msgspec

from counterfoil.ledger.interface import Change
from counterfoil.ledger.postgres.database import Database
from counterfoil.ledger.postgres.lease import Lease
from counterfoil.ledger.postgres.sessions import PostgresSessions
from counterfoil.ledger.pruning import MAX_BYTES_REWRITTEN_IN_USE
from counterfoil.ledger.sql import SqlLedger
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.repeats import REPLAY_WITHIN_S

_COMMIT = """
    SELECT counterfoil.apply(%s::json), EXISTS (
        SELECT FROM counterfoil.owners WHERE id = %s AND lease_ends > clock_timestamp()
    )
"""
_RESOLVED = "id < %s AND outcome_at < %s AND outcome <> 'pending' AND NOT attention"

_EXPIRE_PAYLOADS = f"""
    UPDATE counterfoil.operations SET payloads = NULL WHERE id IN (
        SELECT id FROM counterfoil.operations WHERE payloads IS NOT NULL AND {_RESOLVED}
        LIMIT %s FOR UPDATE SKIP LOCKED
    ) RETURNING 1
"""
_PRUNE = f"""
    DELETE FROM counterfoil.operations WHERE id IN (
        SELECT id FROM counterfoil.operations
        WHERE {_RESOLVED} AND (guard IS NULL OR outcome_at < %s)
        LIMIT %s FOR UPDATE SKIP LOCKED
    ) RETURNING 1
"""
_FILE = "SELECT pg_relation_filenode('operations'), pg_total_relation_size('operations')"


class PostgresLedger(SqlLedger):
    """A `Ledger`."""

    def __init__(self, database: Database, lease: Lease) -> None:
        def run(sql: str, *values: Any) -> Awaitable[list[Any]]:
            return database.read(sql.replace("?", "%s"), *values)

        super().__init__(run, run, "%s")
        self.location = database.location
        self.sessions = PostgresSessions(database)
        self._database = database
        self._lease = lease
        self._open = True

    @classmethod
    async def open(cls, url: str, *, create: bool = True) -> Self:
        database = await Database.open(url, create=create)
        try:
            return cls(database, await Lease.take(database))
        except BaseException:
            await database.close()
            raise

    @property
    def owner(self) -> str:
        return self._lease.owner

    def holds(self, owner: str) -> bool:
        return self._lease.holds(owner)

    async def is_alive(self, owner: str) -> bool:
        return await self._lease.is_alive(owner)

    async def commit(self, changes: Sequence[Change]) -> list[bool]:
        owner = self._lease.owner
        batch = msgspec.json.encode([_as_row(change) for change in changes]).decode()
        ((applied, leased),) = await self._database.write(_COMMIT, batch, owner)
        if not leased:
            self._lease.has_ended(owner)
        return list(applied)

    async def expire_payloads(self, settled_before: float, limit: int) -> int:
        values = first_id_at(settled_before), settled_before, limit
        return len(await self._database.write(_EXPIRE_PAYLOADS, *values))

    async def prune(self, settled_before: float, limit: int) -> int:
        values = first_id_at(settled_before), settled_before, settled_before - REPLAY_WITHIN_S
        return len(await self._database.write(_PRUNE, *values, limit))

    async def erase_deleted(self) -> str | None:
        ((file, size),) = await self._database.read(_FILE)
        if size <= MAX_BYTES_REWRITTEN_IN_USE:
            # It is skipped without an error if the table is busy, or belongs to another user.
            await self._database.read("VACUUM (FULL, SKIP_LOCKED) operations")
            if (await self._database.read(_FILE))[0][0] != file:
                return None
        return "End the gateways, and run VACUUM FULL counterfoil.operations as the table's owner."

    async def check_storage(self) -> list[str]:
        rows = await self._database.read("SELECT current_setting('fsync') = 'off'")
        return ["The server runs with fsync off, so commits are not durable."] if rows[0][0] else []

    async def close(self) -> None:
        if self._open:
            self._open = False
            try:
                await self._lease.release()
            finally:
                await self._database.close()


def _as_row(change: Change) -> dict[str, Any]:
    """A `counterfoil.change`. JSON carries its bytes as base64."""
    row = msgspec.structs.asdict(change)
    operation = row.pop("operation")
    row["server"], row["tool"] = operation.server, operation.tool
    row["principal"], row["scope"] = operation.principal, operation.scope
    return row
