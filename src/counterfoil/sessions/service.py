"""Serves sessions to any number of clients, on any transport.

A step in a session's life (create, resume, suspend, detach, delete) runs whole and alone, also if
its caller stops waiting. A session is open while a client is attached to it.
"""

import asyncio
import uuid
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from counterfoil import rawjson
from counterfoil.engine import Engine, StopReason
from counterfoil.ledger.interface import LedgerError
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.history import LifecycleChange, LifecycleNotification
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.event_log import EventLog
from counterfoil.sessions.hosts import SessionClient
from counterfoil.sessions.session import OpenSession
from counterfoil.sessions.settings import check_session_id, to_stored
from counterfoil.sessions.shared import ServerFactory, Shared

T = TypeVar("T")


class SessionService:
    """It does not own the engine. Close the service first."""

    def __init__(self, engine: Engine, factory: ServerFactory) -> None:
        self.shared = Shared(engine, factory)
        self.sessions: dict[str, OpenSession] = {}
        self.watchers: dict[SessionClient, Callable[[bytes], None]] = {}
        """Each gets the params of every `session.lifecycle`."""
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def close(self) -> None:
        self.shared.closing.set()
        closing = [self.alone(s.id, partial(self._close, s, "shutdown")) for s in self._all()]
        await asyncio.gather(*closing, return_exceptions=True)
        await self.shared.background.wait()
        await self.shared.models.close()

    def tell_all(self, change: LifecycleChange, session_id: str) -> None:
        for watcher in list(self.watchers.values()):
            watcher(rawjson.dumps(LifecycleNotification(change, session_id)))

    def alone(self, session_id: str, step: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        lock = self._locks.setdefault(session_id, asyncio.Lock())

        async def run() -> T:
            async with lock:
                return await step()

        return asyncio.shield(self.shared.background.start(run()))

    async def open(self, client: SessionClient, given: SessionSettings, *, create: bool) -> str:
        """Create or resume. If that fails or is cancelled, nothing of it is left."""
        unnamed = create and given.session_id is None
        session_id = check_session_id(str(uuid.uuid4()) if unnamed else given.session_id or "")
        abandoned = asyncio.Event()

        def check_wanted() -> None:
            if abandoned.is_set() or client.gone or self.shared.closing.is_set():
                raise RequestError("The session was not opened: its client or the runtime left.")

        step = self._create if create else self._resume
        try:
            await self.alone(session_id, partial(step, session_id, client, given, check_wanted))
        finally:
            abandoned.set()
        self.tell_all("session.created" if create else "session.updated", session_id)
        return session_id

    async def detach(self, client: SessionClient, session_id: str, *, aborts: bool) -> None:
        """It is no error if the client is not attached, so a failed attempt can be made again."""
        if session_id in self.sessions:
            self.sessions[session_id].leave(client, aborts=aborts)
        await self.alone(session_id, partial(self._detach, client, session_id))

    def drop(self, client: SessionClient) -> Awaitable[object]:
        """A client is gone. Its sessions learn of it at once, and keep their pending work."""
        attached = [session for session in self._all() if client in session.hosts]
        for session in attached:
            session.leave(client)
        steps = [self.alone(s.id, partial(self._detach, client, s.id)) for s in attached]
        return asyncio.gather(*steps, return_exceptions=True)

    async def delete(self, session_id: str) -> bool:
        if deleted := await self.alone(session_id, partial(self._delete, session_id)):
            self.tell_all("session.deleted", session_id)
        return deleted

    def _all(self) -> list[OpenSession]:
        return list(self.sessions.values())

    async def _create(
        self,
        session_id: str,
        client: SessionClient,
        given: SessionSettings,
        check: Callable[[], None],
    ) -> None:
        check()
        session = OpenSession(session_id, self.shared)
        await session.log.create(rawjson.dumps(to_stored(SessionSettings(), had_provider=False)))
        await self._close_if_open(session_id)  # left over if another process deleted it
        self.sessions[session_id] = session
        try:
            await session.begin(client, given)
            check()
        except BaseException:
            with suppress(LedgerError):
                await self._close_if_open(session_id)  # first, so that no event says "deleted"
                await self._delete(session_id)
            raise

    async def _resume(
        self,
        session_id: str,
        client: SessionClient,
        given: SessionSettings,
        check: Callable[[], None],
    ) -> None:
        check()
        if session_id not in self.sessions:
            self.sessions[session_id] = OpenSession(session_id, self.shared)
        session = self.sessions[session_id]
        was_attached = client in session.hosts
        try:
            await session.resume(client, given)
            check()
        except BaseException:
            if not was_attached or client.gone:
                with suppress(LedgerError):
                    await self._detach(client, session_id)
            raise

    async def _detach(self, client: SessionClient, session_id: str) -> None:
        if (session := self.sessions.get(session_id)) is not None:
            session.leave(client)
            if not session.hosts:
                await self._close(session, "disconnect")

    async def _close(self, session: OpenSession, cause: StopReason) -> None:
        """If the ledger fails, the session stays listed here, to be closed or resumed later."""
        if self.sessions.get(session.id) is session:
            await session.close(cause)
            del self.sessions[session.id]

    async def _close_if_open(self, session_id: str, *, deleting: bool = False) -> None:
        if (session := self.sessions.pop(session_id, None)) is not None:
            await session.close("stop", deleting=deleting)

    async def _delete(self, session_id: str) -> bool:
        await self._close_if_open(session_id, deleting=True)
        ledger = self.shared.ledger
        if await ledger.sessions.get(session_id) is None:
            return False
        await EventLog(ledger, session_id, lambda _: None).claim()
        return await ledger.sessions.delete(session_id)
