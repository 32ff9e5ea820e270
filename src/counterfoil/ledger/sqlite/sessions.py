"""Sessions in SQLite."""

from collections.abc import Sequence

import apsw
from msgspec.structs import astuple

from counterfoil.ledger.sessions import StoredSession
from counterfoil.ledger.sqlite.database import Worker


class SqliteSessions:
    """A `SessionStore`. The columns of `sessions` are the fields of `StoredSession`, in order."""

    def __init__(self, reader: Worker, writer: Worker) -> None:
        self._reader = reader
        self._writer = writer

    async def create(self, session: StoredSession) -> bool:
        sql = "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        return bool(await self._writer.rows(sql, *astuple(session)))

    async def get(self, session_id: str) -> StoredSession | None:
        rows = await self._reader.rows("SELECT * FROM sessions WHERE id = ?", session_id)
        return StoredSession(*rows[0]) if rows else None

    async def all(self) -> list[StoredSession]:
        rows = await self._reader.rows("SELECT * FROM sessions ORDER BY modified_at DESC")
        return [StoredSession(*row) for row in rows]

    async def replace(self, session: StoredSession, *, expected_owner: str | None) -> bool:
        sql = """
            UPDATE sessions
            SET created_at = ?2, modified_at = ?3, owner = ?4, summary = ?5, settings = ?6
            WHERE id = ?1 AND owner IS ?7 RETURNING 1
        """
        return bool(await self._writer.rows(sql, *astuple(session), expected_owner))

    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        rows = [(session_id, event) for event in events]

        def write(connection: apsw.Connection) -> bool:
            with connection:
                touch = "UPDATE sessions SET modified_at = ? WHERE id = ? AND owner = ?"
                connection.execute(touch, (at, session_id, owner))
                if not connection.changes():
                    return False
                insert = "INSERT INTO session_events (session_id, event) VALUES (?, ?)"
                connection.executemany(insert, rows)
            return True

        return await self._writer.run(write)

    async def events(self, session_id: str) -> list[bytes]:
        sql = "SELECT event FROM session_events WHERE session_id = ? ORDER BY position"
        return [event for (event,) in await self._reader.rows(sql, session_id)]

    async def delete(self, session_id: str) -> bool:
        sql = "DELETE FROM sessions WHERE id = ? RETURNING 1"
        return bool(await self._writer.rows(sql, session_id))
