"""Operations in PostgreSQL."""

from collections.abc import Sequence
from typing import Any, Self

import msgspec

from counterfoil.ledger.filters import where_clause
from counterfoil.ledger.interface import Change, History, Query
from counterfoil.ledger.postgres.database import Database
from counterfoil.ledger.postgres.lease import Lease
from counterfoil.ledger.postgres.sessions import PostgresSessions
from counterfoil.ledger.rows import read_history, read_operation
from counterfoil.operations.decisions import REPLAY_WITHIN_S
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation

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
_SET_NOTE = """
    INSERT INTO counterfoil.notes VALUES (%s, %s)
    ON CONFLICT (name) DO UPDATE SET text = excluded.text
"""
_HISTORIES = "SELECT state, evidence, payloads FROM counterfoil.operations"


class PostgresLedger:
    """A `Ledger`."""

    def __init__(self, database: Database, lease: Lease) -> None:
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

    async def get(self, operation_id: str) -> Operation | None:
        return await self._one("id = %s", operation_id)

    async def by_key(self, key_digest: str) -> Operation | None:
        return await self._one("key = %s", key_digest)

    async def by_guard(self, fingerprint: str) -> Operation | None:
        # Ordering by the bare id would invite a walk of the primary key.
        return await self._one("guard = %s ORDER BY id || '' DESC LIMIT 1", fingerprint)

    async def history(self, operation_id: str) -> History | None:
        rows = await self._database.read(f"{_HISTORIES} WHERE id = %s", operation_id)
        return read_history(*rows[0]) if rows else None

    async def histories(self, after_id: str, limit: int) -> list[History]:
        sql = f"{_HISTORIES} WHERE id > %s ORDER BY id LIMIT %s"
        return [read_history(*row) for row in await self._database.read(sql, after_id, limit)]

    async def count(self) -> int:
        return int((await self._database.read("SELECT count(*) FROM counterfoil.operations"))[0][0])

    async def select(self, query: Query) -> list[Operation]:
        where, values = where_clause(query, "%s")
        sql = f"SELECT state FROM counterfoil.operations WHERE {where} ORDER BY id DESC LIMIT %s"
        rows = await self._database.read(f"{sql} OFFSET %s", *values, query.limit, query.skip)
        return [read_operation(state) for (state,) in rows]

    async def pending(self) -> list[tuple[str, str, int]]:
        return await self._database.read(
            "SELECT id, owner, sequence FROM counterfoil.operations WHERE outcome = 'pending'"
        )

    async def note(self, name: str) -> str | None:
        rows = await self._database.read("SELECT text FROM counterfoil.notes WHERE name = %s", name)
        return str(rows[0][0]) if rows else None

    async def notes(self) -> dict[str, str]:
        return dict(await self._database.read("SELECT * FROM counterfoil.notes ORDER BY name"))

    async def set_note(self, name: str, text: str | None) -> None:
        if text is None:
            await self._database.read("DELETE FROM counterfoil.notes WHERE name = %s", name)
        else:
            await self._database.read(_SET_NOTE, name, text)

    async def expire_payloads(self, settled_before: float, limit: int) -> int:
        values = first_id_at(settled_before), settled_before, limit
        return len(await self._database.write(_EXPIRE_PAYLOADS, *values))

    async def prune(self, settled_before: float, limit: int) -> int:
        values = first_id_at(settled_before), settled_before, settled_before - REPLAY_WITHIN_S
        return len(await self._database.write(_PRUNE, *values, limit))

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

    async def _one(self, condition: str, value: str) -> Operation | None:
        sql = f"SELECT state FROM counterfoil.operations WHERE {condition}"
        rows = await self._database.read(sql, value)
        return read_operation(rows[0][0]) if rows else None


def _as_row(change: Change) -> dict[str, Any]:
    """A `counterfoil.change`. JSON carries its bytes as base64."""
    row = msgspec.structs.asdict(change)
    operation = row.pop("operation")
    row["server"], row["tool"] = operation.server, operation.tool
    row["principal"], row["scope"] = operation.principal, operation.scope
    return row
