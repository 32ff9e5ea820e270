"""A host's answers to tool calls and permission requests."""

from typing import Any, Literal

from counterfoil.protocols.copilot.base import Message, SessionParams


class BinaryResult(Message):
    """The model is told that it exists, and is not shown it."""

    mime_type: str


class ToolResult(Message):
    text_result_for_llm: str
    result_type: str | None = None
    """`success` (the default), `failure`, `rejected`, `denied` or `timeout`."""
    error: str | None = None
    binary_results_for_llm: list[BinaryResult] | None = None


class AnswerDetails(Message):
    outcome: Literal["not_executed", "unconfirmed"] | None = None
    """What the host knows about its error: that nothing ran, or that it cannot tell."""
    structured_content: Any = None
    """The result as data, for a lookup. By default it is the result's text, if that is JSON."""
    advice: str | None = None
    """For a handler that threw: how to declare a plain failure or a read. No model sees it."""


class ToolAnswerParams(SessionParams):
    """The first answer to a request gets `success: true`. Any other becomes evidence only."""

    request_id: str
    result: str | ToolResult | None = None
    error: str | None = None
    """What the handler raised. As the SDKs promise, the model does not see it."""
    counterfoil: AnswerDetails | None = None


class OpenRequest(Message):
    request_id: str
    tool_call_id: str
    tool_name: str
    arguments: Any = None


class OpenRequests(Message):
    items: list[OpenRequest]


class HandlerEndedParams(SessionParams):
    """A cancelled handler was seen to end, with no result. That says nothing of its effect."""

    request_id: str


class PermissionDecision(Message):
    kind: str
    """`approve-once`, `approve-for-session`, `reject`, `user-not-available` and others."""
    feedback: str | None = None


class PermissionAnswerParams(SessionParams):
    request_id: str
    result: PermissionDecision


class ToolPermission(Message, tag="custom-tool", tag_field="kind"):
    tool_name: str
    tool_description: str
    args: Any = None
    tool_call_id: str | None = None


class McpPermission(Message, tag="mcp", tag_field="kind"):
    server_name: str
    tool_name: str
    tool_title: str
    read_only: bool
    args: Any = None
    tool_call_id: str | None = None


PermissionKind = Literal[
    "approved",
    "cancelled",
    "denied-interactively-by-user",
    "denied-no-approval-rule-and-could-not-request-from-user",
]


class PermissionResult(Message):
    kind: PermissionKind
    feedback: str | None = None
