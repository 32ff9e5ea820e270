"""A host's own lines in a session's timeline."""

from counterfoil.protocols.copilot import events, sessions
from counterfoil.protocols.copilot.base import Message
from counterfoil.sessions.connection import ClientLine, serves


@serves("session.log")
async def log(line: ClientLine, params: sessions.LogParams) -> sessions.Logged:
    kinds: dict[str, Message] = {
        "info": events.SessionInfoLine(params.type or "notification", params.message),
        "warning": events.SessionWarning(params.type or "notification", params.message),
        "error": events.SessionError(params.type or "notification", params.message),
    }
    session = await line.active_session(params.session_id)
    event = session.log.emit(kinds[params.level or "info"], ephemeral=bool(params.ephemeral))
    return sessions.Logged(event.id)
