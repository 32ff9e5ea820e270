"""A session's events and records. Events are told at once, and all is stored behind in order.

Only the process that holds a session stores its events. After a failed write nobody knows what the
ledger has, so the hold is given up, and the next claim starts again from what is stored.
"""

import asyncio
import logging
import time
import uuid
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.ledger.interface import Ledger, LedgerError
from counterfoil.ledger.sessions import StoredSession
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot.base import Message, RequestError
from counterfoil.protocols.copilot.events import Event
from counterfoil.protocols.copilot.table import EVENT_NAMES, EVENTS
from counterfoil.sessions.entries import CHECKPOINT_START, encode_record, is_event, last_event_id

log = logging.getLogger(__name__)

Emit = Callable[[Message], Event]


async def find_stored(ledger: Ledger, session_id: str) -> StoredSession:
    stored = await ledger.sessions.get(session_id)
    if stored is None:
        message = f"Session not found: {session_id}. session.list shows what is stored."
        raise RequestError(message, data={"errorType": "not_found"})
    return stored


class _Batch:
    """Entries that are stored in one transaction."""

    def __init__(self) -> None:
        self.entries: list[bytes] = []
        self.callbacks: list[Callable[[bool], None]] = []
        self.stored = False
        self.over = asyncio.Event()

    def end(self, *, stored: bool) -> None:
        self.stored, self.entries = stored, []
        for callback in self.callbacks:
            callback(stored)
        self.over.set()


class EventLog:
    def __init__(self, ledger: Ledger, session_id: str, broadcast: Callable[[bytes], None]) -> None:
        self.length = 0
        """How many events are stored, or on their way."""
        self._ledger = ledger
        self._session_id = session_id
        self._broadcast = broadcast
        self._notification = b'{"sessionId":%b,"event":' % rawjson.dumps(session_id)
        self._owner: str | None = None
        self._failure = "it was suspended or closed"
        self.last_id: str | None = None
        self._batches: deque[_Batch] = deque()
        """The first is being written, and the last may still grow."""
        self._growing: _Batch | None = None
        self._writer: asyncio.Task[None] | None = None
        self._grown = asyncio.Event()
        self._amending = asyncio.Lock()

    @property
    def held(self) -> bool:
        return self._owner is not None

    async def create(self, settings: bytes, summary: str | None = None) -> None:
        now, owner = time.time(), self._ledger.owner
        record = StoredSession(self._session_id, now, now, owner, summary, settings)
        if not await self._ledger.sessions.create(record):
            raise RequestError(
                f"The session {self._session_id} already exists. Resume it, or use another id.",
                data={"errorType": "exists"},
            )
        self._owner = owner

    async def claim(self) -> StoredSession:
        """Take the session, unless another live process has it."""
        stored, owner = await find_stored(self._ledger, self._session_id), self._ledger.owner
        free = stored.owner in (None, owner) or not await self._ledger.is_alive(stored.owner or "")
        mine = replace(stored, owner=owner)
        if not free or not await self._ledger.sessions.replace(mine, expected_owner=stored.owner):
            raise RequestError(
                f"The session {self._session_id} is open in another process. Suspend or"
                " disconnect it there, or connect to that runtime. If that process has died, try"
                " again: on PostgreSQL its lease lasts up to 15 seconds.",
                data={"errorType": "in_use"},
            )
        self._owner = owner
        return mine

    async def read(self) -> list[bytes]:
        """The entries from the last checkpoint on. New ones follow the last of them."""
        store = self._ledger.sessions
        start = await store.find(self._session_id, CHECKPOINT_START)
        entries = await store.events(self._session_id, start or 0)
        self.last_id = last_event_id(entries[-1]) if entries else None
        self.length = sum(map(is_event, entries))
        return entries

    def emit(self, data: Message, *, ephemeral: bool = False) -> Event:
        name = EVENT_NAMES[type(data)]
        ephemeral = ephemeral or EVENTS[name].ephemeral or not self.held
        at = timestamp(time.time())
        event = Event(str(uuid.uuid4()), at, self.last_id, name, data, ephemeral or None)
        encoded = rawjson.dumps(event)
        if not ephemeral:
            self.last_id, self.length = event.id, self.length + 1
            self._add(encoded)
            self._grown.set()
        self._broadcast(self._notification + encoded + b"}")
        return event

    def record(self, record: Message) -> None:
        if self.held:
            self._add(encode_record(record, timestamp(time.time()), self.last_id))

    def copy(self, entries: list[bytes]) -> None:
        """Start a new session with another's entries."""
        for entry in entries:
            self._add(entry)
        self.last_id = last_event_id(entries[-1]) if entries else None

    async def grown_past(self, event_id: str) -> None:
        """Wait until this is no longer the last event."""
        while self.last_id in (event_id, None):
            self._grown.clear()
            await self._grown.wait()

    def when_stored(
        self, then: Callable[[], None], *, otherwise: Callable[[], None] = lambda: None
    ) -> None:
        """Call one of the two, once the fate of what was just emitted is known."""

        def ended(stored: bool) -> None:
            (then if stored else otherwise)()

        if self._batches:
            self._batches[-1].callbacks.append(ended)
        else:
            ended(self.held)

    async def written(self) -> bool:
        """Wait until what was emitted is stored, or has failed to be, and say which."""
        if not self._batches:
            return self.held
        batch = self._batches[-1]
        await batch.over.wait()
        return batch.stored

    async def flush(self) -> None:
        """Like `written`, but raises `LedgerError` unless everything is stored."""
        if not await self.written():
            raise LedgerError(f"The session's history cannot be stored: {self._failure}")

    async def truncate(self, position: int) -> None:
        """Delete the entries from this one on. The session must then be read again."""
        await self.flush()
        await self._ledger.sessions.truncate(self._session_id, self._owner or "", position)

    async def amend(self, *, settings: bytes | None = None, summary: str | None = None) -> None:
        """Replace the stored settings, and give the session its summary if it has none."""
        async with self._amending:
            stored = await find_stored(self._ledger, self._session_id)
            amended = replace(
                stored, settings=settings or stored.settings, summary=stored.summary or summary
            )
            if self.held and amended != stored:
                await self._ledger.sessions.replace(amended, expected_owner=self._owner)

    async def release(self) -> None:
        """Let another process claim the session. If this fails, it can be tried again."""
        while self._batches:
            await self.written()
        self._owner = None
        stored = await self._ledger.sessions.get(self._session_id)
        if stored is not None and stored.owner == self._ledger.owner:
            free = replace(stored, owner=None)
            await self._ledger.sessions.replace(free, expected_owner=stored.owner)

    def _add(self, entry: bytes) -> None:
        if self._growing is None:
            self._growing = _Batch()
            self._batches.append(self._growing)
        self._growing.entries.append(entry)
        if self._writer is None:
            self._write_next()

    def _write_next(self) -> None:
        self._writer = asyncio.create_task(self._write(self._batches[0]))
        self._writer.add_done_callback(self._wrote)

    async def _write(self, batch: _Batch) -> None:
        self._growing, store = None, self._ledger.sessions
        if not await store.append(self._session_id, self._owner or "", batch.entries, time.time()):
            raise LedgerError("another process has taken or deleted the session")

    def _wrote(self, writer: asyncio.Task[None]) -> None:
        failure = "its writing was interrupted" if writer.cancelled() else writer.exception()
        if failure is None:
            self._batches.popleft().end(stored=True)
        else:
            log.warning("The history of session %s was not stored: %s", self._session_id, failure)
            self._owner, self._failure, self._growing = None, str(failure), None
            while self._batches:
                self._batches.popleft().end(stored=False)
        self._writer = None
        if self._batches:
            self._write_next()
