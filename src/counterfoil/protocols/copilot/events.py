"""The events of a session. `table.EVENTS` gives each its name on the wire."""

from typing import Any, Literal

from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.mcp import (
    RefreshOutcome,
    RefreshReason,
    ServerState,
    ServerStatus,
)
from counterfoil.protocols.copilot.operations import OutcomeName
from counterfoil.protocols.copilot.tools import McpPermission, PermissionResult, ToolPermission

AbortReason = Literal["user_initiated", "remote_command", "user_abort", "autopilot_credit_limit"]
ApiName = Literal["completions", "responses", "messages"]
Trigger = Literal["threshold", "context_limit_retry", "manual"]


class Event(Message):
    id: str
    timestamp: str
    parent_id: str | None
    type: str
    data: Any
    ephemeral: bool | None = None


class EventNotification(Message):
    """The parameters of the notification `session.event`."""

    session_id: str
    event: Event


class CancelNotification(Message):
    """The parameters of `$/cancelRequest`. It ends a wait, never a turn."""

    id: str | int


class Receipt(Message):
    """Ties a tool call to its operation in the ledger."""

    operation_id: str | None = None
    """Absent from a result if nothing was recorded, because nothing was sent."""
    outcome: OutcomeName | None = None
    replayed: bool | None = None
    recalled: bool | None = None
    """The reply was read from the ledger after its turn had ended, and no hook has seen it."""


class SessionStart(Message):
    session_id: str
    version: int
    producer: str
    copilot_version: str
    start_time: str
    selected_model: str | None = None
    reasoning_effort: str | None = None


class SessionResume(Message):
    resume_time: str
    event_count: int
    continue_pending_work: bool | None = None
    session_was_active: bool | None = None


class SessionIdle(Message):
    aborted: bool | None = None


class SessionError(Message):
    error_type: str
    message: str
    status_code: int | None = None
    originating_message_id: str | None = None


class SessionWarning(Message):
    warning_type: str
    message: str
    originating_message_id: str | None = None


class SessionInfoLine(Message):
    info_type: str
    message: str


class NameChanged(Message):
    title: str


class ContextUsage(Message):
    current_tokens: int
    token_limit: int
    messages_length: int


class CompactionStart(Message):
    conversation_tokens: int
    trigger: Trigger


class TokensUsed(Message):
    input_tokens: int
    output_tokens: int


class CompactionComplete(Message):
    success: bool
    summary_content: str | None = None
    compaction_tokens_used: TokensUsed | None = None
    error: str | None = None


class HistoryTruncated(Message):
    events_removed: int
    up_to_event_id: str


class Abort(Message):
    reason: AbortReason


class UserMessage(Message):
    content: str
    message_id: str | None = None
    attachments: list[dict[str, Any]] | None = None
    transformed_content: str | None = None
    """What the model gets in place of `content`, if a hook added to it."""
    source: str | None = None


class QueueChanged(Message):
    """`session.queue.pendingItems` has a new answer."""


class TurnStart(Message):
    turn_id: str


class TurnEnd(Message):
    turn_id: str


class MessageDelta(Message):
    message_id: str
    delta_content: str


class CallNotes(Message):
    operation_id: str
    """The id that its operation will have. It is stored before the call is made."""
    extra_content: Any = None
    """What the provider attached to the call, and wants back with it."""


class RequestedTool(Message):
    tool_call_id: str
    name: str
    arguments: Any = None
    counterfoil: CallNotes | None = None


class AnswerNotes(Message):
    """Where an answer's reasoning came from, which decides where it is sent back."""

    api: ApiName
    model: str
    signed: list[dict[str, Any] | None] | None = None
    """Reasoning in the provider's own form, which it wants back unchanged."""


class AssistantMessage(Message):
    message_id: str
    content: str
    originating_message_id: str | None = None
    tool_requests: list[RequestedTool] | None = None
    reasoning_text: str | None = None
    counterfoil: AnswerNotes | None = None


class TurnRetry(Message):
    """The deltas so far are void. The answer begins again, under a new `messageId`."""

    turn_id: str
    reason: str | None = None


class ModelChanged(Message):
    new_model: str
    previous_model: str | None = None
    reasoning_effort: str | None = None


class Usage(Message):
    model: str
    input_tokens: int | None = None
    output_tokens: int | None = None


class PermissionRequested(Message):
    request_id: str
    permission_request: ToolPermission | McpPermission


class PermissionCompleted(Message):
    request_id: str
    result: PermissionResult
    tool_call_id: str | None = None


class ToolStart(Message):
    tool_call_id: str
    tool_name: str
    arguments: Any = None
    mcp_server_name: str | None = None
    mcp_tool_name: str | None = None


class ToolProgress(Message):
    tool_call_id: str
    progress_message: str


class ToolOutput(Message):
    content: str


class ToolFailure(Message):
    message: str
    code: str | None = None
    """`failed`, `unconfirmed`, `held`, `not_executed`, `denied` and others."""


class ToolComplete(Message):
    """The one result of a tool call. The model reads `result`, or else `error`."""

    tool_call_id: str
    success: bool
    result: ToolOutput | None = None
    error: ToolFailure | None = None
    counterfoil: Receipt | None = None


class ToolRevised(ToolComplete):
    """Later evidence settled a call. This takes the place of its result, and starts no turn."""


class SessionDeleted(Message):
    """The last event that a client gets, if it is attached when the session is deleted."""


class HostToolOperation(Message):
    operation_id: str
    key: str | int | None = None
    """The value at the tool's `key_argument`."""
    principal: str | None = None


class HostToolRequested(Message):
    request_id: str
    session_id: str
    tool_call_id: str
    tool_name: str
    arguments: Any = None
    traceparent: str | None = None
    counterfoil: HostToolOperation | None = None


class HostToolCompleted(Message):
    """Exactly one follows each request, however it ends. A running handler should stop."""

    request_id: str


class ServersLoaded(Message):
    servers: list[ServerState]


class ServerStatusChanged(Message):
    server_name: str
    status: ServerStatus
    error: str | None = None


class HeadersRequired(Message):
    request_id: str
    server_name: str
    server_url: str
    reason: RefreshReason


class HeadersCompleted(Message):
    request_id: str
    outcome: RefreshOutcome
