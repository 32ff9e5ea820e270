"""What a session has stored: reading it, naming it, shortening it and copying it."""

import asyncio
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.ledger.interface import Ledger
from counterfoil.protocols.copilot import events, history, sessions
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError, SessionParams
from counterfoil.rawjson import Raw
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.entries import decode_entries, event_start, is_event, last_event_id
from counterfoil.sessions.event_log import EventLog, find_stored
from counterfoil.sessions.records import MessageEnded
from counterfoil.sessions.session import OpenSession
from counterfoil.sessions.settings import from_stored

MAX_NAME_CHARACTERS = 1000
MAX_PAGE_EVENTS = 1000
MAX_WAIT_MS = 30_000
# More than the records of a full queue, so that a page always gets past them.
_ENTRIES_PER_READ = 5000
_BEFORE_ALL = "start"


@serves("session.getMessages")
async def get_messages(connection: ClientLine, params: SessionParams) -> sessions.History:
    stored = await stored_entries(connection, params.session_id)
    return sessions.History(_as_events(filter(is_event, stored)))


async def stored_entries(connection: ClientLine, session_id: str) -> list[bytes]:
    if (session := connection.service.sessions.get(session_id)) is not None:
        await session.log.written()
    await find_stored(connection.engine.ledger, session_id)
    return await connection.engine.ledger.sessions.events(session_id)


def _as_events(stored: Iterable[bytes]) -> list[events.Event]:
    return cast("list[events.Event]", [Raw(event) for event in stored])


@serves("session.eventLog.tail")
async def tail(connection: ClientLine, params: SessionParams) -> history.Cursor:
    """A cursor is the id of the last event that its reader has."""
    return history.Cursor(connection.session(params.session_id).log.last_id or _BEFORE_ALL)


@serves("session.eventLog.read")
async def read_events(
    connection: ClientLine, params: history.ReadEventsParams
) -> history.EventPage:
    session = connection.session(params.session_id)
    if params.direction == "backward" or not 0 < (params.max or 1) <= MAX_PAGE_EVENTS:
        message = f"Events are read forward, and max must be from 1 to {MAX_PAGE_EVENTS}."
        raise RequestError(message, INVALID_PARAMS)
    page = await _page(session, params)
    with suppress(TimeoutError):
        async with asyncio.timeout(min(params.wait_ms or 0, MAX_WAIT_MS) / 1000):
            while not page.events and page.cursor_status == "ok":
                await session.log.grown_past(page.cursor)
                page = await _page(session, replace(params, cursor=page.cursor))
    return page


async def _page(session: OpenSession, params: history.ReadEventsParams) -> history.EventPage:
    await session.log.written()
    store, cursor = session.shared.ledger.sessions, params.cursor or _BEFORE_ALL
    after = -1 if cursor == _BEFORE_ALL else await store.find(session.id, event_start(cursor))
    entries = await store.events(session.id, 0 if after is None else after + 1, _ENTRIES_PER_READ)
    page = history.EventPage([], cursor, "expired" if after is None else "ok", False)
    for entry in filter(is_event, entries):
        if len(page.events) == (params.max or 200):
            return replace(page, has_more=True)
        page.cursor = last_event_id(entry) or cursor
        if not isinstance(params.types, list) or rawjson.loads(entry)["type"] in params.types:
            page.events += _as_events([entry])
    return replace(page, has_more=len(entries) == _ENTRIES_PER_READ)


@serves("session.name.get")
async def get_name(connection: ClientLine, params: SessionParams) -> history.SessionName:
    return history.SessionName(connection.session(params.session_id).name)


@serves("session.name.set")
async def set_name(connection: ClientLine, params: history.SetNameParams) -> None:
    await _rename(connection, params.session_id, _checked(params.name), chosen=True)


@serves("session.name.setAuto")
async def suggest_name(
    connection: ClientLine, params: history.SuggestNameParams
) -> history.NameApplied:
    """It gives way to a name that was chosen with `session.name.set`."""
    name = params.summary.strip()[:MAX_NAME_CHARACTERS]
    applied = bool(name) and await _rename(connection, params.session_id, name, chosen=False)
    return history.NameApplied(applied)


def _checked(name: str) -> str:
    if not 0 < len(name.strip()) <= MAX_NAME_CHARACTERS:
        message = f"A name must not be empty, and has at most {MAX_NAME_CHARACTERS} characters."
        raise RequestError(message, INVALID_PARAMS)
    return name.strip()


async def _rename(connection: ClientLine, session_id: str, name: str, *, chosen: bool) -> bool:
    async def rename(session: OpenSession) -> bool:
        if session.name_was_chosen and not chosen:
            return False
        session.name, session.name_was_chosen = name, chosen
        await session.store_settings()
        session.emit(events.NameChanged(name))
        connection.service.tell_all("session.updated", session_id)
        return True

    return await connection.change(session_id, rename)


@serves("session.history.compact")
async def compact(connection: ClientLine, params: history.CompactParams) -> history.Compacted:
    session = await connection.active_session(params.session_id)
    return await session.turns.compactor.compact(params.custom_instructions)


@serves("session.history.truncate")
async def truncate(connection: ClientLine, params: history.TruncateParams) -> history.Truncated:
    ledger, engine = connection.engine.ledger, connection.engine

    async def cut(session: OpenSession) -> history.Truncated:
        await session.log.flush()
        position = await _position_of(ledger, session.id, params.event_id)
        if session.turns.busy:
            raise RequestError("A turn is running. Wait for it, or abort it, and then truncate.")
        session.turns.set_aside("stop")
        removed = await ledger.sessions.events(session.id, position)
        # The model forgets these writes. If it makes one again, it must get the recorded answer.
        results = (
            e.data for e in decode_entries(removed) if isinstance(e.data, events.ToolComplete)
        )
        made = {result.counterfoil.operation_id for result in results if result.counterfoil}
        await asyncio.gather(*map(engine.note_missed, filter(None, made)))
        await session.log.truncate(position)
        await session.wake()
        session.turns.remove(session.turns.queue)
        count = sum(map(is_event, removed))
        session.emit(events.HistoryTruncated(count, params.event_id))
        await session.log.flush()
        return history.Truncated(count)

    return await connection.change(params.session_id, cut)


async def _position_of(ledger: Ledger, session_id: str, event_id: str) -> int:
    if (position := await ledger.sessions.find(session_id, event_start(event_id))) is None:
        raise _no_such_event(event_id)
    return position


def _no_such_event(event_id: str) -> RequestError:
    return RequestError(f"Event {event_id[:80]} not found in the session.", INVALID_PARAMS)


@serves("sessions.fork")
async def fork(connection: ClientLine, params: history.ForkParams) -> history.Forked:
    """Pending work stays with the original. The two guard each other's repeats."""
    ledger, fork_id = connection.engine.ledger, str(uuid.uuid4())
    name = None if params.name is None else _checked(params.name)
    entries = await stored_entries(connection, params.session_id)
    if params.to_event_id is not None:
        start = event_start(params.to_event_id)
        cut = next((i for i, entry in enumerate(entries) if entry.startswith(start)), None)
        if cut is None:
            raise _no_such_event(params.to_event_id)
        del entries[cut:]
    original = await find_stored(ledger, params.session_id)
    kept = from_stored(original.settings)
    kept = replace(kept, scope=kept.scope or original.id, name=name, name_was_chosen=bool(name))

    async def copy() -> None:
        log, backlog = EventLog(ledger, fork_id, lambda _: None), Conversation(entries).backlog
        await log.create(rawjson.dumps(kept), original.summary)
        log.copy(entries)
        for message_id in (*backlog.running, *backlog.waiting):
            log.record(MessageEnded(message_id, aborted=True))
        await log.flush()
        await log.release()
        connection.service.tell_all("session.created", fork_id)

    await connection.service.alone(fork_id, copy)
    return history.Forked(fork_id, name)
