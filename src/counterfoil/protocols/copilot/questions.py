"""Questions for a session's user: the model's, a form to fill in, and a server's sign-in."""

from typing import Any, Literal

from counterfoil.protocols.copilot.base import Confidential, Message, SessionParams

SignInReason = Literal["initial", "refresh", "reauth", "upscope"]
ElicitationAction = Literal["accept", "decline", "cancel"]


class UserInputParams(SessionParams):
    question: str
    choices: list[str] | None = None
    allow_freeform: bool | None = None


class UserInput(Message):
    answer: str
    was_freeform: bool | None = None


class UiCapabilities(Message):
    elicitation: bool


class SessionCapabilities(Message):
    ui: UiCapabilities


class ElicitParams(SessionParams):
    message: str
    requested_schema: dict[str, Any]


class ElicitationRequested(Message):
    request_id: str
    message: str
    requested_schema: dict[str, Any] | None = None
    mode: Literal["form", "url"] | None = None
    url: str | None = None
    elicitation_source: str | None = None
    """The MCP server that asks, or `counterfoil`. Absent if a host does."""
    tool_call_id: str | None = None


class ElicitationAnswer(Confidential):
    action: ElicitationAction
    content: dict[str, Any] | None = None


class ElicitationAnswerParams(SessionParams):
    request_id: str
    result: ElicitationAnswer


class ElicitationCompleted(Message):
    """Exactly one follows each request, however it ends."""

    request_id: str
    action: ElicitationAction


class BearerChallenge(Message):
    resource_metadata_url: str | None = None
    scope: str | None = None
    error: str | None = None


class SignInRequired(Message):
    request_id: str
    server_name: str
    server_url: str
    reason: SignInReason
    www_authenticate_params: BearerChallenge | None = None
    resource_metadata: str | None = None
    """The server's protected resource metadata, as JSON text."""


class SignInAnswer(Confidential):
    kind: str
    """`token` or `cancelled`."""
    access_token: str | None = None
    expires_in: int | None = None


class SignInAnswerParams(SessionParams):
    request_id: str
    result: SignInAnswer


class SignInCompleted(Message):
    """Exactly one follows each request, however it ends."""

    request_id: str
    outcome: Literal["token", "cancelled"]
