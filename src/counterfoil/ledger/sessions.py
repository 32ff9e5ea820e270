"""What a ledger offers for agent sessions: a record and an append-only list of events."""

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

    async def events(self, session_id: str) -> list[bytes]:
        sql = "SELECT event FROM session_events WHERE session_id = ? ORDER BY position"
        return [event for (event,) in await self._read(sql, self._stored(session_id))]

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
