"""Operations in SQLite."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self

from counterfoil.ledger.interface import Change, DamagedError
from counterfoil.ledger.sql import SqlLedger
from counterfoil.ledger.sqlite.batches import BatchWriter
from counterfoil.ledger.sqlite.database import Worker, connect, connect_for_writing
from counterfoil.ledger.sqlite.erasing import empty_log, rewrite
from counterfoil.ledger.sqlite.files import OpenFiles
from counterfoil.ledger.sqlite.owners import Owners
from counterfoil.ledger.sqlite.secret import read_secret
from counterfoil.ledger.sqlite.sessions import SqliteSessions
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.repeats import REPLAY_WITHIN_S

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


class SqliteLedger(SqlLedger):
    """A `Ledger`. Reads have their own connection, so they never wait behind a commit."""

    def __init__(
        self, path: Path, reader: Worker, writer: Worker, batches: BatchWriter, owners: Owners
    ) -> None:
        super().__init__(reader.rows, writer.rows, "?")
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
            batches, writer.files, owners = await writer.run(
                lambda connection: (BatchWriter(connection), OpenFiles(path), Owners(path))
            )
        except BaseException:
            await writer.close()
            raise
        reader = Worker(path, partial(connect, path))
        reader.files = writer.files
        return cls(path, reader, writer, batches, owners)

    def holds(self, owner: str) -> bool:
        return self._open and owner == self.owner

    async def is_alive(self, owner: str) -> bool:
        return self.holds(owner) or await self._reader.run(lambda _: self._owners.is_alive(owner))

    async def secret(self, *, create: bool) -> bytes | None:
        return await self._reader.run(lambda _: read_secret(Path(self.location), create=create))

    async def commit(self, changes: Sequence[Change]) -> list[bool]:
        return await self._writer.run(lambda _: self._batches.write(changes))

    async def expire_payloads(self, settled_before: float, limit: int) -> int:
        return await self._tidy(_EXPIRE_PAYLOADS, settled_before, limit)

    async def prune(self, settled_before: float, limit: int) -> int:
        return await self._tidy(_PRUNE, settled_before, limit)

    async def erase_deleted(self) -> str | None:
        # The writer keeps temporary files in memory, and a rewrite's is as large as the ledger.
        if await self._reader.run(lambda db: rewrite(db, alone=self._owners.is_alone())):
            return None
        return "End the processes that use the ledger, and prune again."

    async def check_storage(self) -> list[str]:
        try:
            findings = await self._reader.rows("PRAGMA integrity_check")
        except DamagedError as error:
            return [str(error)]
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

    async def _tidy(self, sql: str, settled_before: float, limit: int) -> int:
        rows = await self._writer.rows(sql, first_id_at(settled_before), settled_before, limit)
        if rows:
            await self._writer.run(partial(empty_log, patience_s=0))
        return len(rows)
