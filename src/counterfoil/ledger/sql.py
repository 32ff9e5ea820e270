"""The part of a `Ledger` that is the same SQL on SQLite and PostgreSQL."""

from counterfoil.ledger.filters import where_clause
from counterfoil.ledger.interface import History, Query
from counterfoil.ledger.rows import read_history, read_operation
from counterfoil.ledger.sessions import Run
from counterfoil.operations.operation import Operation

_HISTORIES = "SELECT state, evidence, payloads FROM operations"
_SET_NOTE = "INSERT INTO notes VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET text = excluded.text"


class SqlLedger:
    """Each statement here may safely run twice. `placeholder` tells `filters` the dialect."""

    def __init__(self, read: Run, write: Run, placeholder: str) -> None:
        self._read, self._write, self._placeholder = read, write, placeholder

    async def get(self, operation_id: str) -> Operation | None:
        return await self._one("id = ?", operation_id)

    async def by_key(self, key_digest: str) -> Operation | None:
        return await self._one("key = ?", key_digest)

    async def by_guard(self, fingerprint: str) -> Operation | None:
        # Ordering by the bare id would invite a walk of all the ids.
        return await self._one("guard = ? ORDER BY id || '' DESC LIMIT 1", fingerprint)

    async def history(self, operation_id: str) -> History | None:
        rows = await self._read(f"{_HISTORIES} WHERE id = ?", operation_id)
        return read_history(*rows[0]) if rows else None

    async def histories(self, after_id: str, limit: int) -> list[History]:
        rows = await self._read(f"{_HISTORIES} WHERE id > ? ORDER BY id LIMIT ?", after_id, limit)
        return [read_history(*row) for row in rows]

    async def count(self) -> int:
        return int((await self._read("SELECT count(*) FROM operations"))[0][0])

    async def select(self, query: Query) -> list[Operation]:
        where, values = where_clause(query, self._placeholder)
        sql = f"SELECT state FROM operations WHERE {where} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows = await self._read(sql, *values, query.limit, query.skip)
        return [read_operation(state) for (state,) in rows]

    async def pending(self) -> list[tuple[str, str, int]]:
        # SQLite uses a partial index only when its own condition is spelled out.
        return await self._read(
            "SELECT id, owner, sequence FROM operations"
            " WHERE outcome = 'pending' AND outcome <> 'executed'"
        )

    async def note(self, name: str) -> str | None:
        rows = await self._read("SELECT text FROM notes WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    async def notes(self) -> dict[str, str]:
        return dict(await self._read("SELECT name, text FROM notes ORDER BY name"))

    async def set_note(self, name: str, text: str | None) -> None:
        if text is None:
            await self._write("DELETE FROM notes WHERE name = ?", name)
        else:
            await self._write(_SET_NOTE, name, text)

    async def _one(self, condition: str, value: str) -> Operation | None:
        rows = await self._read(f"SELECT state FROM operations WHERE {condition}", value)
        return read_operation(rows[0][0]) if rows else None
