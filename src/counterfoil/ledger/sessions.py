"""What a ledger offers for agent sessions: a record and a list of events."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

Run = Callable[..., Awaitable[list[Any]]]
"""Runs a statement with a value for each `?`, and gives its rows."""


class StoredSession(msgspec.Struct, frozen=True):
    id: str
    created_at: float
    modified_at: float
    owner: str | None
    """The process that has the session open, if any."""
    summary: str | None
    settings: bytes
    """JSON that the sessions package defines. Never credentials."""


class SessionStore(ABC):
    """Writes are durable when they return. Every method raises `LedgerError` if the store fails."""

    def __init__(self, read: Run, write: Run, stored: Callable[[str], object]) -> None:
        """`stored` gives a user's text in the form that the store keeps it in."""
        self._read, self._write, self._stored = read, write, stored

    async def create(self, session: StoredSession) -> bool:
        """False if the id is taken."""
        sql = f"INSERT INTO sessions ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        return bool(await self._write(f"{sql} RETURNING 1", *self._values(session)))

    async def get(self, session_id: str) -> StoredSession | None:
        sql = f"SELECT {_COLUMNS} FROM sessions WHERE id = ?"
        rows = await self._read(sql, self._stored(session_id))
        return _session(rows[0]) if rows else None

    async def all(self) -> list[StoredSession]:
        """Most recently modified first."""
        rows = await self._read(f"SELECT {_COLUMNS} FROM sessions ORDER BY modified_at DESC")
        return [_session(row) for row in rows]

    async def replace(self, session: StoredSession, *, expected_owner: str | None) -> bool:
        """Store the record if its stored owner is the expected one. This is how one is claimed."""
        sql = """
            UPDATE sessions SET (created_at, modified_at, owner, summary, settings) = (?,?,?,?,?)
            WHERE id = ? AND owner IS NOT DISTINCT FROM ? RETURNING 1
        """
        session_id, *values = self._values(session)
        return bool(await self._write(sql, *values, session_id, expected_owner))

    @abstractmethod
    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        """Add JSON events after the last. False, with nothing added, unless `owner` has it."""

    async def events(self, session_id: str, start: int = 0, limit: int = 2**62) -> list[bytes]:
        """Those from the position `start` on. Positions rise, with gaps."""
        sql = """
            SELECT event FROM session_events WHERE session_id = ? AND position >= ?
            ORDER BY position LIMIT ?
        """
        return [row[0] for row in await self._read(sql, self._stored(session_id), start, limit)]

    async def find(self, session_id: str, prefix: bytes) -> int | None:
        """The position of the last event that begins so. It reads backwards from the end."""
        # The inner LIMIT keeps PostgreSQL from testing every event first, and sorting afterwards.
        sql = """
            SELECT position FROM (
                SELECT position, event FROM session_events WHERE session_id = ?
                ORDER BY position DESC LIMIT 9223372036854775807
            ) AS newest_first WHERE substr(event, 1, CAST(? AS integer)) = ? LIMIT 1
        """
        rows = await self._read(sql, self._stored(session_id), len(prefix), prefix)
        return rows[0][0] if rows else None

    async def truncate(self, session_id: str, owner: str, start: int) -> None:
        """Delete the events from this position on, if `owner` has the session."""
        sql = """
            DELETE FROM session_events WHERE position >= ?
            AND session_id = (SELECT id FROM sessions WHERE id = ? AND owner = ?) RETURNING 1
        """
        await self._write(sql, start, self._stored(session_id), owner)

    async def delete(self, session_id: str) -> bool:
        """Remove the session and its events. Its operations stay."""
        sql = "DELETE FROM sessions WHERE id = ? RETURNING 1"
        return bool(await self._write(sql, self._stored(session_id)))

    def _values(self, session: StoredSession) -> tuple[Any, ...]:
        session_id, *middle, summary, settings = msgspec.structs.astuple(session)
        summary = None if summary is None else self._stored(summary)
        return self._stored(session_id), *middle, summary, settings


_COLUMNS = ", ".join(StoredSession.__struct_fields__)


def _session(row: Sequence[Any]) -> StoredSession:
    texts: list[Any] = [value.decode() if isinstance(value, bytes) else value for value in row[:-1]]
    return StoredSession(*[*texts, row[-1]])
