"""The handshake, and what a client may ask with no session open."""

import hmac
import time

from counterfoil.ledger.sessions import StoredSession
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot import server, sessions
from counterfoil.protocols.copilot.base import (
    PROTOCOL_VERSION,
    UNAUTHORIZED,
    Empty,
    RequestError,
    SessionParams,
)
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sessions.providers import model_from_environment
from counterfoil.sessions.settings import stored_directory, stored_name
from counterfoil.version import __version__


@serves("connect")
async def connect(connection: ClientLine, params: server.ConnectParams) -> server.ConnectResult:
    expected = connection.token
    if expected is not None:
        given = (params.token or "").encode()
        if not hmac.compare_digest(given, expected.encode(errors="replace")):
            raise RequestError(
                "AUTHENTICATION_FAILED: the connection token is missing or wrong.", UNAUTHORIZED
            )
    connection.connected = True
    return server.ConnectResult(True, PROTOCOL_VERSION, __version__)


@serves("ping")
async def ping(connection: ClientLine, params: server.PingParams) -> server.PingResult:
    now = timestamp(time.time()) if connection.connected else int(time.time() * 1000)
    message = f"pong: {params.message}" if params.message else "pong"
    return server.PingResult(message, now, PROTOCOL_VERSION)


@serves("runtime.shutdown")
async def shut_down(connection: ClientLine, params: Empty) -> None:
    """Closes the caller's sessions. Whoever started the process ends it."""
    await connection.service.drop(connection.client)


@serves("status.get")
async def status(connection: ClientLine, params: Empty) -> server.StatusResult:
    return server.StatusResult(__version__, PROTOCOL_VERSION)


@serves("auth.getStatus")
async def auth_status(connection: ClientLine, params: Empty) -> server.AuthStatusResult:
    return server.AuthStatusResult(False, "counterfoil uses your provider, and no GitHub account.")


@serves("models.list")
async def list_models(connection: ClientLine, params: Empty) -> server.ModelList:
    model = model_from_environment()
    return server.ModelList([server.Model.named(model)] if model else [])


@serves("session.list")
async def list_sessions(
    connection: ClientLine, params: sessions.ListParams
) -> sessions.SessionList:
    wanted = {name: value for name, value in (params.filter or {}).items() if value is not None}
    listed = [_metadata(stored) for stored in await connection.engine.ledger.sessions.all()]
    if wanted:  # The directory is all that is known of a session's context.
        listed = [each for each in listed if each.context and wanted == {"cwd": each.context.cwd}]
    return sessions.SessionList(listed)


@serves("session.getMetadata")
async def get_metadata(connection: ClientLine, params: SessionParams) -> sessions.MetadataResult:
    stored = await connection.engine.ledger.sessions.get(params.session_id)
    return sessions.MetadataResult(_metadata(stored) if stored else None)


@serves("session.getLastId")
async def get_last_id(connection: ClientLine, params: Empty) -> sessions.LastIdResult:
    stored = await connection.engine.ledger.sessions.all()
    return sessions.LastIdResult(stored[0].id if stored else None)


@serves("session.getForeground")
async def get_foreground(connection: ClientLine, params: Empty) -> sessions.Foreground:
    return sessions.Foreground()


@serves("session.setForeground")
async def set_foreground(
    connection: ClientLine, params: SessionParams
) -> sessions.ForegroundRefused:
    return sessions.ForegroundRefused(False, "This server has no terminal interface to show it in.")


def _metadata(stored: StoredSession) -> sessions.SessionMetadata:
    directory = stored_directory(stored.settings)
    return sessions.SessionMetadata(
        stored.id,
        timestamp(stored.created_at),
        timestamp(stored.modified_at),
        False,
        stored_name(stored.settings) or stored.summary,
        sessions.SessionContext(directory) if directory else None,
    )
