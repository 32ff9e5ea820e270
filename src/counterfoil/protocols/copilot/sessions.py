"""A session's life: its settings, the messages sent to it, and its stored record."""

from typing import Any, Literal

from counterfoil.protocols.copilot.base import Confidential, Message, SessionParams
from counterfoil.protocols.copilot.events import AbortReason, Event
from counterfoil.protocols.copilot.mcp import ManagedServer
from counterfoil.protocols.copilot.questions import SessionCapabilities

KEY_HEADER = "Counterfoil-Key"
"""Among a message's `requestHeaders`, the key by which a retry of it is known."""


class ToolDefinition(Message):
    """A tool that the host runs. `metadata.counterfoil` holds its policy."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    skip_permission: bool | None = None
    is_terminal: bool | None = None
    metadata: dict[str, Any] | None = None


class AzureOptions(Message):
    api_version: str | None = None


class Provider(Confidential):
    """A model endpoint. It is never stored."""

    base_url: str
    type: Literal["openai", "azure", "anthropic"] | None = None
    wire_api: Literal["completions", "responses"] | None = None
    api_key: str | None = None
    bearer_token: str | None = None
    headers: dict[str, str] | None = None
    model_id: str | None = None
    wire_model: str | None = None
    max_output_tokens: float | None = None
    max_prompt_tokens: float | None = None
    azure: AzureOptions | None = None
    has_bearer_token_provider: bool | None = None
    api_key_command: Any = None


class SystemSection(Message):
    action: str
    content: str | None = None


class SystemMessage(Message):
    mode: Literal["append", "replace", "customize"] | None = None
    content: str | None = None
    sections: dict[str, SystemSection] | None = None


class DefaultAgent(Message):
    excluded_tools: list[str] | None = None


class InfiniteSessions(Message):
    """When history is compacted. The thresholds are shares of the window, and the lower counts."""

    enabled: bool | None = None
    background_compaction_threshold: float | None = None
    buffer_exhaustion_threshold: float | None = None


class LargeOutput(Message):
    """How much of one tool result the model is shown."""

    enabled: bool | None = None
    max_size_bytes: float | None = None


class OwnSettings(Message):
    """What a host can ask of counterfoil that upstream has no word for."""

    principal: str | None = None
    """The user that the session acts for. Sessions that name the same one guard each other."""
    servers: dict[str, Any] | None = None
    """Policy by server, as in a config file. The host's tools are the server `host`."""
    approve_all: bool | None = None
    """Run tools without asking, as long as no attached client has a permission handler."""
    host_timeout_ms: int | None = None
    """How long a host may take over a tool call, a hook or a question."""
    headers_timeout_ms: int | None = None
    """How long a host may take over a request for headers."""
    max_rounds: int | None = None
    """How many times the model may be called for one message."""
    pending_timeout_ms: int | None = None
    """How long a continued turn waits for the answer to a tool request from before."""


class Options(Confidential):
    """The settings that `session.options.update` may also change."""

    model: str | None = None
    provider: Provider | None = None
    reasoning_effort: str | None = None
    working_directory: str | None = None
    available_tools: list[str] | None = None
    excluded_tools: list[str] | None = None


class SessionSettings(Options):
    """Parameters of create and resume. On resume, an absent setting keeps its value."""

    session_id: str | None = None
    client_name: str | None = None
    streaming: bool | None = None
    system_message: SystemMessage | None = None
    default_agent: DefaultAgent | None = None
    tools: list[ToolDefinition] | None = None
    request_permission: bool | None = None
    request_user_input: bool | None = None
    request_elicitation: bool | None = None
    hooks: bool | None = None
    mcp_servers: dict[str, dict[str, Any]] | None = None
    managed_mcp_servers: dict[str, ManagedServer] | None = None
    disabled_mcp_servers: list[str] | None = None
    infinite_sessions: InfiniteSessions | None = None
    large_output: LargeOutput | None = None
    continue_pending_work: bool | None = None
    disable_resume: bool | None = None
    """Resume without a `session.resume` event."""
    counterfoil: OwnSettings | None = None


class SessionOpened(Message):
    session_id: str
    capabilities: SessionCapabilities | None = None


class OpenParams(Message):
    kind: str
    """Only `create` is served."""
    options: SessionSettings | None = None


class OpenResult(Message):
    status: Literal["created"]
    session_id: str


class UpdateOptionsParams(Options, kw_only=True):
    session_id: str


class JsonSchemaFormat(Message):
    name: str
    schema: Any
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Message):
    type: Literal["json_schema"]
    json_schema: JsonSchemaFormat


class SendParams(Confidential):
    session_id: str
    prompt: str
    attachments: list[dict[str, Any]] | None = None
    mode: Literal["enqueue", "immediate"] | None = None
    agent_mode: Literal["interactive", "plan", "autopilot", "shell"] | None = None
    request_headers: dict[str, str] | None = None
    response_format: ResponseFormat | None = None
    traceparent: str | None = None


class SendResult(Message):
    message_id: str


class SendAndWaitResult(Message):
    message_id: str
    aborted: bool
    response: Event | None = None
    """The last `assistant.message` of the turn."""
    completion_event_id: str | None = None


class AbortParams(SessionParams):
    reason: AbortReason | None = None


class DetachOptions(Message):
    keep_pending_work: bool | None = None
    """Leave as a dropped connection does: the turn is not aborted, and a resume can continue it."""


class DetachParams(SessionParams):
    counterfoil: DetachOptions | None = None


class History(Message):
    events: list[Event]


class SessionContext(Message):
    cwd: str


class SessionMetadata(Message):
    session_id: str
    start_time: str
    modified_time: str
    is_remote: bool
    summary: str | None = None
    context: SessionContext | None = None


class ListParams(Message):
    filter: dict[str, str | None] | None = None


class SessionList(Message):
    sessions: list[SessionMetadata]


class MetadataResult(Message):
    session: SessionMetadata | None = None


class LastIdResult(Message):
    session_id: str | None = None


class Foreground(Message):
    """Always empty: the runtime shows no session to anybody."""


class ForegroundRefused(Message):
    success: bool
    error: str


class DeleteResult(Message):
    success: bool
    error: str | None = None


class RegisterInterestParams(SessionParams):
    event_type: str


class Interest(Message):
    handle: str


class ReleaseInterestParams(SessionParams):
    handle: str


class LogParams(SessionParams):
    message: str
    level: Literal["info", "warning", "error"] | None = None
    type: str | None = None
    ephemeral: bool | None = None


class Logged(Message):
    event_id: str


class SkillsReloaded(Message):
    errors: list[str]
    warnings: list[str]
