"""Opening and ending a session, and sending it messages."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from msgspec.structs import asdict, replace

from counterfoil.protocols.copilot import sessions
from counterfoil.protocols.copilot.base import (
    INVALID_PARAMS,
    RequestError,
    SessionParams,
    Success,
)
from counterfoil.protocols.copilot.events import AbortReason, Event
from counterfoil.protocols.copilot.sessions import SendParams, SessionOpened, SessionSettings
from counterfoil.rawjson import Raw
from counterfoil.sessions.attachments import embed
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.event_log import find_stored
from counterfoil.sessions.providers import merge_headers
from counterfoil.sessions.session import OpenSession
from counterfoil.sessions.turn import Prompt


@serves("session.create")
async def create(connection: ClientLine, params: SessionSettings) -> SessionOpened:
    return SessionOpened(await connection.service.open(connection.client, params, create=True))


@serves("session.resume")
async def resume(connection: ClientLine, params: SessionSettings) -> SessionOpened:
    return SessionOpened(await connection.service.open(connection.client, params, create=False))


@serves("sessions.open")
async def open_session(connection: ClientLine, params: sessions.OpenParams) -> sessions.OpenResult:
    if params.kind != "create":
        message = "Only the kind 'create' is supported. Use session.resume for a stored session."
        raise RequestError(message, INVALID_PARAMS)
    opened = await create(connection, params.options or SessionSettings())
    return sessions.OpenResult("created", opened.session_id)


@serves("session.send")
async def send(connection: ClientLine, params: SendParams) -> sessions.SendResult:
    return sessions.SendResult((await _enqueue(connection, params)).id)


@serves("session.sendAndWait")
async def send_and_wait(connection: ClientLine, params: SendParams) -> sessions.SendAndWaitResult:
    prompt = await _enqueue(connection, params)
    ending = await asyncio.shield(prompt.ended)
    if ending.error is not None:
        data = {"completionEventId": ending.event_id, "errorType": ending.error.error_type}
        raise RequestError(ending.error.message, data=data)
    return sessions.SendAndWaitResult(prompt.id, ending.aborted, ending.response, ending.event_id)


async def _enqueue(connection: ClientLine, params: SendParams) -> Prompt:
    session = connection.session(params.session_id)
    if params.agent_mode not in (None, "interactive"):
        raise RequestError(f"agentMode '{params.agent_mode}' is not supported.", INVALID_PARAMS)
    merge_headers({}, params.request_headers)
    admit = partial(_admit, connection, params)
    if params.attachments or not session.log.held or session.arrivals.waiting:
        return await session.arrivals.in_turn(admit)
    return await admit()


async def _admit(connection: ClientLine, params: SendParams) -> Prompt:
    session = connection.session(params.session_id)
    if params.attachments:
        directory = session.settings.working_directory
        blobs = await asyncio.to_thread(embed, params.attachments, directory)
        params = replace(params, attachments=blobs)
    if not session.log.held:
        await connection.service.alone(session.id, lambda: connection.session(session.id).wake())
    prompt = Prompt(params)
    connection.session(session.id).turns.enqueue(prompt)
    return prompt


@serves("session.abort")
async def abort(connection: ClientLine, params: sessions.AbortParams) -> Success:
    session, reason = connection.session(params.session_id), params.reason or "user_initiated"
    await _stop_then(session, reason, partial(session.turns.abort, reason, "stop"))
    return Success(True)


@serves("session.suspend")
async def suspend(connection: ClientLine, params: SessionParams) -> None:
    session = connection.session(params.session_id)
    release = partial(connection.service.alone, session.id, session.suspend)
    await _stop_then(session, "remote_command", release)


def _stop_then(
    session: OpenSession, reason: AbortReason, finish: Callable[[], Awaitable[None]]
) -> Awaitable[None]:
    """The turn stops now. `finish` ends the messages that came earlier and were not yet queued."""
    session.turns.stop(reason, "stop")
    return session.arrivals.in_turn(finish) if session.arrivals.waiting else finish()


@serves("session.detach", "session.destroy")
async def detach(connection: ClientLine, params: SessionParams) -> Success:
    await connection.service.detach(connection.client, params.session_id)
    return Success(True)


@serves("session.delete")
async def delete(connection: ClientLine, params: SessionParams) -> sessions.DeleteResult:
    if await connection.service.delete(params.session_id):
        return sessions.DeleteResult(True)
    return sessions.DeleteResult(False, f"Session not found: {params.session_id}")


@serves("session.getMessages")
async def get_messages(connection: ClientLine, params: SessionParams) -> sessions.History:
    stored = await stored_events(connection, params.session_id)
    return sessions.History(cast("list[Event]", [Raw(event) for event in stored]))


async def stored_events(connection: ClientLine, session_id: str) -> list[bytes]:
    if (session := connection.service.sessions.get(session_id)) is not None:
        await session.log.written()
    await find_stored(connection.engine.ledger, session_id)
    return await connection.engine.ledger.sessions.events(session_id)


@serves("session.options.update")
async def update_options(connection: ClientLine, params: sessions.UpdateOptionsParams) -> Success:
    await change_settings(connection, params.session_id, lambda: SessionSettings(**asdict(params)))
    return Success(True)


async def change_settings(
    connection: ClientLine, session_id: str, given: Callable[[], SessionSettings]
) -> None:
    """`given` is called once no other change is under way."""

    async def change() -> None:
        session = connection.session(session_id)
        await session.wake()
        session.configure(given())
        await session.store_settings()

    await connection.service.alone(session_id, change)


@serves("session.skills.reload")
async def reload_skills(connection: ClientLine, params: SessionParams) -> sessions.SkillsReloaded:
    """There are no skills. Some SDKs send this after every resume."""
    connection.session(params.session_id)
    return sessions.SkillsReloaded([], [])
