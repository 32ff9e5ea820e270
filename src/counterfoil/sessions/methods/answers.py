"""What hosts answer: tool results, permissions, headers and forms, and the events they take up."""

from counterfoil import rawjson
from counterfoil.protocols.copilot import mcp, questions, sessions, tools
from counterfoil.protocols.copilot.base import SessionParams, Success
from counterfoil.sessions.connection import ClientLine, serves
from counterfoil.sources.host import operation_of
from counterfoil.sources.host_answers import as_lost, reply_of
from counterfoil.sources.interface import Reply


@serves("session.tools.handlePendingToolCall")
async def answer_tool_call(connection: ClientLine, params: tools.ToolAnswerParams) -> Success:
    session, request_id = connection.attached(params.session_id), params.request_id
    if session is not None and session.tools.host.answer(connection.client, params):
        return Success(True)
    await _record(connection, params.session_id, request_id, reply_of(as_lost(params)))
    return Success(False)


@serves("session.tools.listPendingRequests")
async def list_tool_requests(connection: ClientLine, params: SessionParams) -> tools.OpenRequests:
    return tools.OpenRequests(connection.session(params.session_id).tools.host.open_requests())


@serves("counterfoil.tools.handlerEnded")
async def handler_ended(connection: ClientLine, params: tools.HandlerEndedParams) -> Success:
    session, request_id = connection.attached(params.session_id), params.request_id
    if session is not None and session.tools.host.handler_ended(connection.client, request_id):
        return Success(True)
    return Success(await _record(connection, params.session_id, request_id, None))


async def _record(
    connection: ClientLine, session_id: str, request_id: str, reply: Reply | None
) -> bool:
    """Keep a late answer as evidence. "I gave up" is not, while another host may still answer."""
    session = connection.service.sessions.get(session_id)
    if reply is None and session is not None and session.tools.host.is_open(request_id):
        return False
    return await connection.engine.late_report(operation_of(request_id), request_id, reply)


@serves("session.permissions.handlePendingPermissionRequest")
async def answer_permission(
    connection: ClientLine, params: tools.PermissionAnswerParams
) -> Success:
    session = connection.attached(params.session_id)
    return Success(bool(session and session.permissions.answer(params.request_id, params.result)))


@serves("session.mcp.headers.handlePendingHeadersRefreshRequest")
async def answer_headers(connection: ClientLine, params: mcp.HeadersAnswerParams) -> Success:
    session = connection.attached(params.session_id)
    return Success(
        bool(session and session.questions.headers.answer(params.request_id, params.result))
    )


@serves("session.mcp.oauth.handlePendingRequest")
async def answer_sign_in(connection: ClientLine, params: questions.SignInAnswerParams) -> Success:
    session = connection.attached(params.session_id)
    asked = session.questions.sign_ins.open if session else None
    return Success(bool(asked and asked.answer(params.request_id, params.result)))


@serves("session.ui.elicitation")
async def elicit(
    connection: ClientLine, params: questions.ElicitParams
) -> questions.ElicitationAnswer:
    elicitations = connection.session(params.session_id).questions.elicitations
    return await elicitations.ask(rawjson.dumps(params))


@serves("session.ui.handlePendingElicitation")
async def answer_elicitation(
    connection: ClientLine, params: questions.ElicitationAnswerParams
) -> Success:
    session = connection.attached(params.session_id)
    asked = session.questions.elicitations.open if session else None
    return Success(bool(asked and asked.answer(params.request_id, params.result)))


@serves("session.eventLog.registerInterest")
async def register_interest(
    connection: ClientLine, params: sessions.RegisterInterestParams
) -> sessions.Interest:
    session = connection.session(params.session_id)
    handle = session.hosts.register_interest(connection.client, params.event_type)
    sign_ins, before = session.questions.sign_ins, session.questions.sign_ins.wanted
    session.questions.hosts_changed()
    if sign_ins.wanted != before:  # Its servers start again, with the host's tokens.
        session.configure(sessions.SessionSettings())
    return sessions.Interest(handle)


@serves("session.eventLog.releaseInterest")
async def release_interest(
    connection: ClientLine, params: sessions.ReleaseInterestParams
) -> Success:
    """Releasing twice is no error."""
    if (session := connection.attached(params.session_id)) is not None:
        session.hosts[connection.client].interests.pop(params.handle, None)
        session.questions.hosts_changed()
    return Success(True)
