"""A session's events: told to its clients at once, and stored behind them in the same order.

Only the process that holds a session stores its events. After a failed write nobody knows what the
ledger has, so the hold is given up, and the next claim starts again from what is stored.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.ledger.interface import Ledger, LedgerError
from counterfoil.ledger.sessions import StoredSession
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot.base import Message, RequestError
from counterfoil.protocols.copilot.events import Event
from counterfoil.protocols.copilot.table import EVENT_NAMES, EVENTS

log = logging.getLogger(__name__)

Emit = Callable[[Message], Event]


async def find_stored(ledger: Ledger, session_id: str) -> StoredSession:
    stored = await ledger.sessions.get(session_id)
    if stored is None:
        raise RequestError(f"Session not found: {session_id}. session.list shows what is stored.")
    return stored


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
        self._last_id: str | None = None
        self._unwritten: list[bytes] = []
        self._writer: asyncio.Task[None] | None = None
        self._amending = asyncio.Lock()

    @property
    def held(self) -> bool:
        return self._owner is not None

    async def create(self, settings: bytes) -> None:
        now, owner = time.time(), self._ledger.owner
        record = StoredSession(self._session_id, now, now, owner, None, settings)
        if not await self._ledger.sessions.create(record):
            raise RequestError(
                f"The session {self._session_id} already exists. Resume it, or use another id."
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
                " disconnect it there, or connect to that runtime."
            )
        self._owner = owner
        return mine

    async def read(self) -> list[bytes]:
        """Every stored event. New ones follow the last of them."""
        events = await self._ledger.sessions.events(self._session_id)
        self._last_id = rawjson.loads(events[-1])["id"] if events else None
        self.length = len(events)
        return events

    def emit(self, data: Message) -> Event:
        name = EVENT_NAMES[type(data)]
        ephemeral = EVENTS[name].ephemeral or not self.held
        at = timestamp(time.time())
        event = Event(str(uuid.uuid4()), at, self._last_id, name, data, ephemeral or None)
        encoded = rawjson.dumps(event)
        if not ephemeral:
            self._last_id, self.length = event.id, self.length + 1
            self._unwritten.append(encoded)
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write())
        self._broadcast(self._notification + encoded + b"}")
        return event

    async def written(self) -> None:
        """Wait until what was emitted is stored, or has failed to be."""
        if self._writer is not None and not self._writer.done():
            await asyncio.wait([self._writer])

    async def flush(self) -> None:
        """Like `written`, but raises `LedgerError` unless everything is stored."""
        await self.written()
        if not self.held or (self._writer is not None and self._writer.cancelled()):
            raise LedgerError(f"The session's history cannot be stored: {self._failure}")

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
        await self.written()
        self._owner = None
        stored = await self._ledger.sessions.get(self._session_id)
        if stored is not None and stored.owner == self._ledger.owner:
            free = replace(stored, owner=None)
            await self._ledger.sessions.replace(free, expected_owner=stored.owner)

    async def _write(self) -> None:
        try:
            while self._unwritten and self._owner is not None:
                events, self._unwritten = self._unwritten, []
                store = self._ledger.sessions
                if not await store.append(self._session_id, self._owner, events, time.time()):
                    raise LedgerError("another process has taken or deleted the session")
        except LedgerError as error:
            log.warning("The history of session %s was not stored: %s", self._session_id, error)
            self._owner, self._failure = None, str(error)
        except BaseException:
            self._owner, self._failure = None, "its writing was interrupted"
            raise
        finally:
            self._unwritten = []
