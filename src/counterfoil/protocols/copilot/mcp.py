"""A session's MCP servers: their status, those that the host manages, and their headers."""

from typing import Any, Literal

from counterfoil.protocols.copilot.base import Confidential, Message, SessionParams

ServerStatus = Literal["connected", "failed", "needs-auth", "pending", "disabled", "stopped"]
ServerSource = Literal["user", "managed", "account"]
RefreshReason = Literal["startup", "ttl-expired", "auth-failed"]
RefreshOutcome = Literal["headers", "none", "error", "timeout"]


class ManagedServer(Confidential):
    """A streamable HTTP server whose headers the host supplies. Times are in milliseconds."""

    display_name: str
    url: str
    tools: list[str] | None = None
    timeout: int | None = None
    headers_refresh_ttl_ms: int | None = None


class ServerState(Message):
    name: str
    status: ServerStatus
    source: ServerSource | None = None
    display_name: str | None = None
    error: str | None = None


class ServerList(Message):
    servers: list[ServerState]


class ServerParams(SessionParams):
    server_name: str


class StartServerParams(Confidential):
    session_id: str
    server_name: str
    config: dict[str, Any] | None = None


class ServerTool(Message):
    name: str
    description: str | None = None


class ServerTools(Message):
    tools: list[ServerTool]


class ServerRunning(Message):
    running: bool


class HeadersAnswer(Confidential):
    kind: Literal["headers", "none", "error"]
    headers: dict[str, str] | None = None
    ttl_ms: int | None = None
    message: str | None = None


class HeadersAnswerParams(SessionParams):
    request_id: str
    result: HeadersAnswer
