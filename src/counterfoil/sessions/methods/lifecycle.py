"""Opening, changing and ending a session."""

from collections.abc import Callable

from msgspec.structs import asdict

from counterfoil.protocols.copilot import sessions
from counterfoil.protocols.copilot.base import (
    INVALID_PARAMS,
    RequestError,
    SessionParams,
    Success,
)
from counterfoil.protocols.copilot.sessions import SessionOpened, SessionSettings
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.session import OpenSession


@serves("session.create")
async def create(connection: ClientLine, params: SessionSettings) -> SessionOpened:
    return await _open(connection, params, create=True)


@serves("session.resume")
async def resume(connection: ClientLine, params: SessionSettings) -> SessionOpened:
    return await _open(connection, params, create=False)


async def _open(connection: ClientLine, params: SessionSettings, *, create: bool) -> SessionOpened:
    session_id = await connection.service.open(connection.client, params, create=create)
    session = connection.attached(session_id)
    return SessionOpened(
        session_id, session.questions.elicitations.capabilities if session else None
    )


@serves("sessions.open")
async def open_session(connection: ClientLine, params: sessions.OpenParams) -> sessions.OpenResult:
    if params.kind != "create":
        message = "Only the kind 'create' is supported. Use session.resume for a stored session."
        raise RequestError(message, INVALID_PARAMS)
    opened = await create(connection, params.options or SessionSettings())
    return sessions.OpenResult("created", opened.session_id)


@serves("session.detach", "session.destroy")
async def detach(connection: ClientLine, params: sessions.DetachParams) -> Success:
    keeps = params.counterfoil is not None and params.counterfoil.keep_pending_work
    session, client = connection.attached(params.session_id), connection.client
    hooked = session is not None and client in session.hooks.clients
    reason = "abort" if session is not None and session.turns.busy else "complete"
    await connection.service.detach(client, params.session_id, aborts=not keeps)
    if session is not None and hooked:
        answer = session.conversation.answer
        await session.hooks.end(client, reason, answer.data.content if answer else None)
    return Success(True)


@serves("session.delete")
async def delete(connection: ClientLine, params: SessionParams) -> sessions.DeleteResult:
    if await connection.service.delete(params.session_id):
        return sessions.DeleteResult(True)
    return sessions.DeleteResult(False, f"Session not found: {params.session_id}")


@serves("session.options.update")
async def update_options(connection: ClientLine, params: sessions.UpdateOptionsParams) -> Success:
    await change_settings(connection, params.session_id, lambda: SessionSettings(**asdict(params)))
    return Success(True)


async def change_settings(
    connection: ClientLine, session_id: str, given: Callable[[], SessionSettings]
) -> None:
    """`given` is called once no other change is under way."""

    async def change(session: OpenSession) -> None:
        session.configure(given())
        await session.store_settings()

    await connection.change(session_id, change)


@serves("session.skills.reload")
async def reload_skills(connection: ClientLine, params: SessionParams) -> sessions.SkillsReloaded:
    """There are no skills. Some SDKs send this after every resume."""
    connection.session(params.session_id)
    return sessions.SkillsReloaded([], [])
