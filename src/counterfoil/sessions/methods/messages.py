"""Sending messages to a session, and stopping them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from counterfoil.protocols.copilot import queue, sessions
from counterfoil.protocols.copilot.base import (
    INVALID_PARAMS,
    Empty,
    RequestError,
    SessionParams,
    Success,
)
from counterfoil.protocols.copilot.events import AbortReason, SessionIdle
from counterfoil.protocols.copilot.sessions import SendParams
from counterfoil.sessions.attachments import embed
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.entries import decode_entries, ending_start
from counterfoil.sessions.prompts import Prompt, TurnEnding, take_key
from counterfoil.sessions.providers import merge_headers
from counterfoil.sessions.session import OpenSession


@serves("session.send")
async def send(connection: ClientLine, params: SendParams) -> sessions.SendResult:
    return sessions.SendResult((await _enqueue(connection, params)).id)


@serves("session.sendAndWait")
async def send_and_wait(connection: ClientLine, params: SendParams) -> sessions.SendAndWaitResult:
    prompt = await _enqueue(connection, params)
    ending = await asyncio.shield(prompt.ended)
    if ending.error is not None:
        data = {
            "completionEventId": ending.event_id,
            "errorType": ending.error.error_type,
            "statusCode": ending.error.status_code,
        }
        raise RequestError(ending.error.message, data=data) from ending.cause
    return sessions.SendAndWaitResult(prompt.id, ending.aborted, ending.response, ending.event_id)


async def _enqueue(connection: ClientLine, params: SendParams) -> Prompt:
    session = connection.session(params.session_id)
    if params.agent_mode not in (None, "interactive"):
        raise RequestError(f"agentMode '{params.agent_mode}' is not supported.", INVALID_PARAMS)
    params, key = take_key(params)
    merge_headers({}, params.request_headers)
    admit = partial(_admit, connection, params, key)
    waits = params.attachments or not session.is_active or session.arrivals.waiting
    prompt = await (session.arrivals.in_turn(admit) if waits else admit())
    await session.log.flush()
    return prompt


async def _admit(connection: ClientLine, params: SendParams, key: str | None) -> Prompt:
    session = connection.session(params.session_id)
    if params.attachments:
        directory = session.settings.working_directory
        blobs = await asyncio.to_thread(embed, params.attachments, directory)
        params = replace(params, attachments=blobs)
    session, prompt = await connection.active_session(session.id), Prompt.new(params, key)
    digest = session.conversation.backlog.keyed.get(prompt.id)
    if digest not in (None, prompt.accepted.digest):
        message = "This key was already used for a different message. Use a new key."
        raise RequestError(message, INVALID_PARAMS, {"errorType": "key_conflict"})
    if (earlier := session.turns.join(prompt)) is not None:
        return earlier
    if digest is None:
        session.turns.enqueue(prompt)
    else:
        prompt.ended.set_result(await _stored_ending(session, prompt.id))
    return prompt


async def _stored_ending(session: OpenSession, message_id: str) -> TurnEnding:
    await session.log.flush()
    store = session.shared.ledger.sessions
    position = await store.find(session.id, ending_start(message_id))
    if position is None:
        raise RequestError("The message with this key has not ended yet. Try again.")
    ended = next(decode_entries(await store.events(session.id, position, 1))).data
    ending = TurnEnding(ended.aborted, ended.response, ended.error)
    if not session.turns.busy:  # Most SDKs wait for this event after a send.
        ending.event_id = session.emit(SessionIdle(ending.aborted or None)).id
    return ending


@serves("session.abort")
async def abort(connection: ClientLine, params: sessions.AbortParams) -> Success:
    session, reason = connection.session(params.session_id), params.reason or "user_initiated"

    async def finish() -> None:
        session.turns.stop(reason, "stop")
        session.turns.remove(session.turns.queue)
        await session.turns.stopped()
        await session.log.written()

    await _stop_then(session, reason, finish)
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
    session.questions.stop_asking_user()
    return session.arrivals.in_turn(finish) if session.arrivals.waiting else finish()


@serves("counterfoil.sessions.drain")
async def drain(connection: ClientLine, params: Empty) -> None:
    """Returns once no session of this client has a turn to run."""
    sessions = connection.service.sessions
    while busy := [s for s in sessions.values() if connection.client in s.hosts and s.turns.busy]:
        await busy[0].turns.stopped()


@serves("session.metadata.isProcessing")
async def is_processing(connection: ClientLine, params: SessionParams) -> queue.Processing:
    return queue.Processing(connection.session(params.session_id).turns.busy)


@serves("session.queue.pendingItems")
async def pending_items(connection: ClientLine, params: SessionParams) -> queue.QueuedMessages:
    waiting = connection.session(params.session_id).turns.queue
    items = [
        queue.QueuedMessage(each.id, "message", each.params.prompt, "interactive", each.id)
        for each in waiting
        if not each.is_urgent
    ]
    return queue.QueuedMessages(items, [each.params.prompt for each in waiting if each.is_urgent])


@serves("session.queue.removeMostRecent")
async def remove_most_recent(connection: ClientLine, params: SessionParams) -> queue.Removal:
    session = connection.session(params.session_id)
    latest = list(session.turns.queue)[-1:]
    session.turns.remove(latest)
    await session.log.written()
    return queue.Removal(bool(latest))


@serves("session.queue.clear")
async def clear_queue(connection: ClientLine, params: SessionParams) -> None:
    session = connection.session(params.session_id)
    session.turns.remove(session.turns.queue)
    await session.log.written()
