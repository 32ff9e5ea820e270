"""What a ledger offers for agent sessions: a record and an append-only list of events."""

from collections.abc import Sequence
from typing import Protocol

import msgspec


class StoredSession(msgspec.Struct, frozen=True):
    id: str
    created_at: float
    modified_at: float
    owner: str | None
    """The process that has the session open, if any."""
    summary: str | None
    settings: bytes
    """JSON that the sessions package defines. Never credentials."""


class SessionStore(Protocol):
    """Writes are durable when they return. Every method raises `LedgerError` if the store fails."""

    async def create(self, session: StoredSession) -> bool:
        """False if the id is taken."""

    async def get(self, session_id: str) -> StoredSession | None: ...

    async def all(self) -> list[StoredSession]:
        """Most recently modified first."""

    async def replace(self, session: StoredSession, *, expected_owner: str | None) -> bool:
        """Store the record if its stored owner is the expected one. This is how one is claimed."""

    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        """Add JSON events after the last. False, with nothing added, unless `owner` has it."""

    async def events(self, session_id: str) -> list[bytes]: ...

    async def delete(self, session_id: str) -> bool:
        """Remove the session and its events. Its operations stay."""
