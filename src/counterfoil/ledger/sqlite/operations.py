"""Operations in SQLite."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from counterfoil.ledger.filters import where_clause
from counterfoil.ledger.interface import Change, History, Query
from counterfoil.ledger.rows import read_history, read_operation
from counterfoil.ledger.sqlite.batches import BatchWriter
from counterfoil.ledger.sqlite.database import Worker, connect, connect_for_writing
from counterfoil.ledger.sqlite.owners import Owners
from counterfoil.ledger.sqlite.sessions import SqliteSessions
from counterfoil.operations.decisions import REPLAY_WITHIN_S
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation

_RESOLVED = "id < ?1 AND outcome_at < ?2 AND outcome <> 'pending' AND NOT attention"

_EXPIRE_PAYLOADS = f"""
    UPDATE operations SET payloads = NULL WHERE rowid IN (
        SELECT rowid FROM operations INDEXED BY with_payloads
        WHERE payloads IS NOT NULL AND {_RESOLVED} LIMIT ?3
    ) RETURNING 1
"""
_PRUNE = f"""
    DELETE FROM operations WHERE rowid IN (
        SELECT rowid FROM operations
        WHERE {_RESOLVED} AND (guard IS NULL OR outcome_at < ?2 - {REPLAY_WITHIN_S}) LIMIT ?3
    ) RETURNING 1
"""


class SqliteLedger:
    """A `Ledger`. Reads have their own connection, so they never wait behind a commit."""

    def __init__(
        self, path: Path, reader: Worker, writer: Worker, batches: BatchWriter, owners: Owners
    ) -> None:
        self.location = str(path)
        self.owner = owners.me
        self._writer = writer
        self._batches = batches
        self._owners = owners
        self._reader = reader
        self._open = True
        self.sessions = SqliteSessions(self._reader, writer)

    @classmethod
    async def open(cls, path: Path, *, create: bool = True) -> Self:
        # Every route to the file must lead to the same directory of owners.
        path = path.resolve()
        writer = Worker(path, partial(connect_for_writing, path, create=create))
        try:
            batches, owners = await writer.run(lambda db: (BatchWriter(db), Owners(path)))
        except BaseException:
            await writer.close()
            raise
        return cls(path, Worker(path, partial(connect, path)), writer, batches, owners)

    def holds(self, owner: str) -> bool:
        return self._open and owner == self.owner

    async def is_alive(self, owner: str) -> bool:
        return self.holds(owner) or await self._reader.run(lambda _: self._owners.is_alive(owner))

    async def commit(self, changes: Sequence[Change]) -> list[bool]:
        return await self._writer.run(lambda _: self._batches.write(changes))

    async def get(self, operation_id: str) -> Operation | None:
        return await self._one("id = ?", operation_id)

    async def by_key(self, key_digest: str) -> Operation | None:
        return await self._one("key = ?", key_digest)

    async def by_guard(self, fingerprint: str) -> Operation | None:
        return await self._one("guard = ? ORDER BY +id DESC LIMIT 1", fingerprint)

    async def history(self, operation_id: str) -> History | None:
        sql = "SELECT state, evidence, payloads FROM operations WHERE id = ?"
        rows = await self._reader.rows(sql, operation_id)
        return read_history(*rows[0]) if rows else None

    async def histories(self, after_id: str, limit: int) -> list[History]:
        sql = "SELECT state, evidence, payloads FROM operations WHERE id > ? ORDER BY id LIMIT ?"
        return [read_history(*row) for row in await self._reader.rows(sql, after_id, limit)]

    async def count(self) -> int:
        return int((await self._reader.rows("SELECT count(*) FROM operations"))[0][0])

    async def select(self, query: Query) -> list[Operation]:
        where, values = where_clause(query, "?")
        sql = f"SELECT state FROM operations WHERE {where} ORDER BY id DESC LIMIT ? OFFSET ?"
        rows = await self._reader.rows(sql, *values, query.limit, query.skip)
        return [read_operation(state) for (state,) in rows]

    async def pending(self) -> list[tuple[str, str, int]]:
        return await self._reader.rows(
            "SELECT id, owner, sequence FROM operations"
            " WHERE outcome = 'pending' AND outcome <> 'executed'"
        )

    async def note(self, name: str) -> str | None:
        rows = await self._reader.rows("SELECT text FROM notes WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    async def notes(self) -> dict[str, str]:
        return dict(await self._reader.rows("SELECT name, text FROM notes ORDER BY name"))

    async def set_note(self, name: str, text: str | None) -> None:
        if text is None:
            await self._writer.rows("DELETE FROM notes WHERE name = ?", name)
        else:
            await self._writer.rows("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, text)

    async def expire_payloads(self, settled_before: float, limit: int) -> int:
        return await self._tidy(_EXPIRE_PAYLOADS, settled_before, limit)

    async def prune(self, settled_before: float, limit: int) -> int:
        return await self._tidy(_PRUNE, settled_before, limit)

    async def check_storage(self) -> list[str]:
        findings = await self._reader.rows("PRAGMA integrity_check")
        return [finding for (finding,) in findings if finding != "ok"]

    async def copy_to(self, path: Path) -> None:
        """Write a consistent copy into this empty file, while others go on using the ledger."""
        await self._reader.rows("VACUUM INTO ?", str(path))

    async def close(self) -> None:
        if self._open:
            self._open = False
            try:
                await self._reader.close()
                await self._writer.close()
            finally:
                self._owners.release()

    async def _one(self, condition: str, value: str) -> Operation | None:
        rows = await self._reader.rows(f"SELECT state FROM operations WHERE {condition}", value)
        return read_operation(rows[0][0]) if rows else None

    async def _tidy(self, sql: str, settled_before: float, limit: int) -> int:
        return len(await self._writer.rows(sql, first_id_at(settled_before), settled_before, limit))
