"""Every method and event that is served. Dispatch and the published schema both come from here."""

from typing import Any

import msgspec

from counterfoil.protocols.copilot import (
    connectors,
    context,
    events,
    history,
    hooks,
    mcp,
    models,
    operations,
    questions,
    queue,
    server,
    sessions,
    tools,
)
from counterfoil.protocols.copilot.base import Empty, Message, SessionParams, Success

EVENT_NOTIFICATION = "session.event"
LIFECYCLE_NOTIFICATION = "session.lifecycle"
CANCEL_NOTIFICATION = "$/cancelRequest"


class Method(msgspec.Struct, frozen=True):
    params: type[Message]
    result: type[Message] | None
    """None if the result is null."""
    experimental: bool = False
    ours: bool = False
    """Upstream does not have it."""


class EventType(msgspec.Struct, frozen=True):
    data: type[Message]
    ephemeral: bool = False
    """Not kept in history."""
    experimental: bool = False
    ours: bool = False


def _connector(params: type[Message], result: type[Message]) -> Method:
    return Method(params, result, experimental=True)


def _ours(params: type[Message], result: type[Message]) -> Method:
    return Method(params, result, ours=True)


METHODS: dict[str, Method] = {
    "connect": Method(server.ConnectParams, server.ConnectResult),
    "ping": Method(server.PingParams, server.PingResult),
    "runtime.shutdown": Method(Empty, None),
    "status.get": Method(Empty, server.StatusResult),
    "auth.getStatus": Method(Empty, server.AuthStatusResult),
    "models.list": Method(Empty, server.ModelList),
    "session.list": Method(sessions.ListParams, sessions.SessionList),
    "session.getMetadata": Method(SessionParams, sessions.MetadataResult),
    "session.getLastId": Method(Empty, sessions.LastIdResult),
    "session.getForeground": Method(Empty, sessions.Foreground),
    "session.setForeground": Method(SessionParams, sessions.ForegroundRefused),
    "sessions.open": Method(sessions.OpenParams, sessions.OpenResult, experimental=True),
    "session.create": Method(sessions.SessionSettings, sessions.SessionOpened),
    "session.resume": Method(sessions.SessionSettings, sessions.SessionOpened),
    "session.send": Method(sessions.SendParams, sessions.SendResult),
    "session.sendAndWait": Method(sessions.SendParams, sessions.SendAndWaitResult),
    "session.abort": Method(sessions.AbortParams, Success),
    "session.metadata.isProcessing": Method(SessionParams, queue.Processing),
    "session.metadata.contextInfo": Method(SessionParams, context.ContextReport),
    "session.metadata.recomputeContextTokens": Method(SessionParams, context.TokenCounts),
    "session.instructions.getSources": Method(SessionParams, context.Instructions),
    "session.queue.pendingItems": Method(SessionParams, queue.QueuedMessages),
    "session.queue.removeMostRecent": Method(SessionParams, queue.Removal),
    "session.queue.clear": Method(SessionParams, None),
    "session.suspend": Method(SessionParams, None),
    "session.detach": Method(sessions.DetachParams, Success),
    "session.destroy": Method(sessions.DetachParams, Success),
    "session.delete": Method(SessionParams, sessions.DeleteResult),
    "session.getMessages": Method(SessionParams, sessions.History),
    "session.eventLog.read": Method(history.ReadEventsParams, history.EventPage),
    "session.eventLog.tail": Method(SessionParams, history.Cursor),
    "session.name.get": Method(SessionParams, history.SessionName),
    "session.name.set": Method(history.SetNameParams, None),
    "session.name.setAuto": Method(history.SuggestNameParams, history.NameApplied),
    "session.history.compact": Method(history.CompactParams, history.Compacted),
    "session.history.truncate": Method(history.TruncateParams, history.Truncated),
    "sessions.fork": Method(history.ForkParams, history.Forked),
    "session.options.update": Method(sessions.UpdateOptionsParams, Success),
    "session.model.getCurrent": Method(SessionParams, models.CurrentModel),
    "session.model.switchTo": Method(models.SwitchModelParams, models.ModelSwitched),
    "session.model.setReasoningEffort": Method(models.EffortParams, models.EffortSet),
    "session.model.list": Method(SessionParams, models.SessionModels),
    "session.skills.reload": Method(SessionParams, sessions.SkillsReloaded),
    "session.tools.listPendingRequests": Method(SessionParams, tools.OpenRequests),
    "session.tools.handlePendingToolCall": Method(tools.ToolAnswerParams, Success),
    "session.permissions.handlePendingPermissionRequest": Method(
        tools.PermissionAnswerParams, Success
    ),
    "session.log": Method(sessions.LogParams, sessions.Logged),
    "session.ui.elicitation": Method(questions.ElicitParams, questions.ElicitationAnswer),
    "session.ui.handlePendingElicitation": Method(questions.ElicitationAnswerParams, Success),
    "session.mcp.oauth.handlePendingRequest": Method(questions.SignInAnswerParams, Success),
    "session.eventLog.registerInterest": Method(sessions.RegisterInterestParams, sessions.Interest),
    "session.eventLog.releaseInterest": Method(sessions.ReleaseInterestParams, Success),
    "session.mcp.list": Method(SessionParams, mcp.ServerList),
    "session.mcp.listTools": Method(mcp.ServerParams, mcp.ServerTools),
    "session.mcp.isServerRunning": Method(mcp.ServerParams, mcp.ServerRunning),
    "session.mcp.enable": Method(mcp.ServerParams, None),
    "session.mcp.disable": Method(mcp.ServerParams, None),
    "session.mcp.stopServer": Method(mcp.ServerParams, None),
    "session.mcp.startServer": Method(mcp.StartServerParams, None),
    "session.mcp.restartServer": Method(mcp.StartServerParams, None),
    "session.mcp.reload": Method(SessionParams, None),
    "session.mcp.headers.handlePendingHeadersRefreshRequest": Method(
        mcp.HeadersAnswerParams, Success, experimental=True
    ),
    "session.connectors.getCapabilities": _connector(SessionParams, connectors.Capabilities),
    "session.connectors.getStatus": _connector(SessionParams, connectors.Status),
    "session.connectors.list": _connector(connectors.AccountParams, connectors.Catalog),
    "session.connectors.refresh": _connector(connectors.AccountParams, connectors.Catalog),
    "session.connectors.connect": _connector(
        connectors.ConnectorParams, connectors.ConnectorResult
    ),
    "session.connectors.reconnect": _connector(
        connectors.ConnectorParams, connectors.ConnectorResult
    ),
    "session.connectors.continueConnection": _connector(
        connectors.ContinueParams, connectors.ConnectorResult
    ),
    "session.connectors.disconnect": _connector(
        connectors.ConnectorParams, connectors.DisconnectResult
    ),
    "session.connectors.reconcile": _connector(connectors.ReconcileParams, connectors.Status),
    "counterfoil.sessions.drain": Method(Empty, None, ours=True),
    "counterfoil.tools.handlerEnded": _ours(tools.HandlerEndedParams, Success),
    "counterfoil.operations.list": _ours(operations.ListOperationsParams, operations.OperationList),
    "counterfoil.operations.show": _ours(operations.OperationParams, operations.OperationReport),
    "counterfoil.operations.lookUp": _ours(operations.OperationParams, operations.OperationReport),
    "counterfoil.operations.resolve": _ours(operations.ResolveParams, operations.OperationReport),
    "counterfoil.operations.release": _ours(operations.ReleaseParams, operations.OperationReport),
}

CLIENT_METHODS: dict[str, Method] = {
    "hooks.invoke": Method(hooks.HookParams, hooks.HookResult),
    "userInput.request": Method(questions.UserInputParams, questions.UserInput),
    "providerToken.getToken": Method(models.ProviderTokenParams, models.ProviderToken),
}
"""Requests from the runtime to a client."""

EVENTS: dict[str, EventType] = {
    "session.start": EventType(events.SessionStart),
    "session.resume": EventType(events.SessionResume),
    "session.idle": EventType(events.SessionIdle, ephemeral=True),
    "session.error": EventType(events.SessionError),
    "session.warning": EventType(events.SessionWarning),
    "session.title_changed": EventType(events.NameChanged),
    "session.usage_info": EventType(events.ContextUsage, ephemeral=True),
    "session.compaction_start": EventType(events.CompactionStart),
    "session.compaction_complete": EventType(events.CompactionComplete),
    "session.snapshot_rewind": EventType(events.HistoryTruncated, ephemeral=True),
    "session.info": EventType(events.SessionInfoLine),
    "abort": EventType(events.Abort),
    "user.message": EventType(events.UserMessage),
    "pending_messages.modified": EventType(events.QueueChanged, ephemeral=True),
    "assistant.turn_start": EventType(events.TurnStart),
    "assistant.turn_end": EventType(events.TurnEnd),
    "assistant.turn_retry": EventType(events.TurnRetry, ephemeral=True),
    "session.model_change": EventType(events.ModelChanged),
    "assistant.message_delta": EventType(events.MessageDelta, ephemeral=True),
    "assistant.message": EventType(events.AssistantMessage),
    "assistant.usage": EventType(events.Usage, ephemeral=True),
    "permission.requested": EventType(events.PermissionRequested),
    "permission.completed": EventType(events.PermissionCompleted),
    "tool.execution_start": EventType(events.ToolStart),
    "tool.execution_progress": EventType(events.ToolProgress, ephemeral=True),
    "tool.execution_complete": EventType(events.ToolComplete),
    "external_tool.requested": EventType(events.HostToolRequested),
    "external_tool.completed": EventType(events.HostToolCompleted, ephemeral=True),
    "hook.start": EventType(hooks.HookStart, ephemeral=True),
    "hook.end": EventType(hooks.HookEnd, ephemeral=True),
    "capabilities.changed": EventType(questions.SessionCapabilities, ephemeral=True),
    "elicitation.requested": EventType(questions.ElicitationRequested, ephemeral=True),
    "elicitation.completed": EventType(questions.ElicitationCompleted, ephemeral=True),
    "mcp.oauth_required": EventType(questions.SignInRequired, ephemeral=True),
    "mcp.oauth_completed": EventType(questions.SignInCompleted, ephemeral=True),
    "session.mcp_servers_loaded": EventType(events.ServersLoaded, ephemeral=True),
    "session.mcp_server_status_changed": EventType(events.ServerStatusChanged, ephemeral=True),
    "mcp.headers_refresh_required": EventType(
        events.HeadersRequired, ephemeral=True, experimental=True
    ),
    "mcp.headers_refresh_completed": EventType(
        events.HeadersCompleted, ephemeral=True, experimental=True
    ),
    "counterfoil.tool_result_revised": EventType(events.ToolRevised, ours=True),
    "counterfoil.session_deleted": EventType(events.SessionDeleted, ephemeral=True, ours=True),
}

EVENT_NAMES: dict[type[Any], str] = {kind.data: name for name, kind in EVENTS.items()}
