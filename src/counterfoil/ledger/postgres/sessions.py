"""Sessions in PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from counterfoil.ledger.postgres.database import Database
from counterfoil.ledger.sessions import StoredSession

_CREATE = """
    INSERT INTO counterfoil.sessions (created_at, modified_at, owner, summary, settings, id)
    VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING RETURNING 1
"""
_REPLACE = """
    UPDATE counterfoil.sessions
    SET created_at = %s, modified_at = %s, owner = %s, summary = %s, settings = %s
    WHERE id = %s AND owner IS NOT DISTINCT FROM %s RETURNING 1
"""
_APPEND = """
    WITH owned AS (
        UPDATE counterfoil.sessions SET modified_at = %s WHERE id = %s AND owner = %s RETURNING id
    ), added AS (
        INSERT INTO counterfoil.session_events (session_id, event)
        SELECT id, event FROM owned, unnest(%s::bytea[]) WITH ORDINALITY AS given (event, place)
        ORDER BY place
    )
    SELECT 1 FROM owned
"""


class PostgresSessions:
    """A `SessionStore`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(self, session: StoredSession) -> bool:
        return bool(await self._database.write(_CREATE, *_values(session)))

    async def get(self, session_id: str) -> StoredSession | None:
        sql = "SELECT * FROM counterfoil.sessions WHERE id = %s"
        rows = await self._database.read(sql, session_id.encode())
        return _session(*rows[0]) if rows else None

    async def all(self) -> list[StoredSession]:
        sql = "SELECT * FROM counterfoil.sessions ORDER BY modified_at DESC"
        return [_session(*row) for row in await self._database.read(sql)]

    async def replace(self, session: StoredSession, *, expected_owner: str | None) -> bool:
        return bool(await self._database.write(_REPLACE, *_values(session), expected_owner))

    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        return bool(await self._database.write(_APPEND, at, session_id.encode(), owner, [*events]))

    async def events(self, session_id: str) -> list[bytes]:
        sql = "SELECT event FROM counterfoil.session_events WHERE session_id = %s ORDER BY position"
        return [event for (event,) in await self._database.read(sql, session_id.encode())]

    async def delete(self, session_id: str) -> bool:
        sql = "DELETE FROM counterfoil.sessions WHERE id = %s RETURNING 1"
        return bool(await self._database.write(sql, session_id.encode()))


def _values(session: StoredSession) -> tuple[Any, ...]:
    summary = None if session.summary is None else session.summary.encode()
    times = session.created_at, session.modified_at
    return *times, session.owner, summary, session.settings, session.id.encode()


def _session(
    id: bytes, created: float, modified: float, owner: str, summary: bytes | None, settings: bytes
) -> StoredSession:
    text = None if summary is None else summary.decode()
    return StoredSession(id.decode(), created, modified, owner, text, settings)
