"""Hooks: the runtime calls its host at fixed points of a turn."""

from typing import Any, Literal

from msgspec import UNSET, UnsetType

from counterfoil.protocols.copilot.base import Message, SessionParams

HookType = Literal[
    "sessionStart",
    "userPromptSubmitted",
    "userPromptTransformed",
    "preToolUse",
    "preMcpToolCall",
    "postToolUse",
    "postToolUseFailure",
    "agentStop",
    "errorOccurred",
    "sessionEnd",
]


class HookParams(SessionParams):
    hook_type: HookType
    input: dict[str, Any]


class HookOutput(Message):
    """What any hook may say. Each type of hook has a few of these members."""

    additional_context: str | None = None
    decision: str | None = None
    reason: str | None = None
    modified_prompt: str | None = None
    modified_transformed_prompt: str | None = None
    permission_decision: Literal["allow", "deny", "ask"] | None = None
    permission_decision_reason: str | None = None
    modified_args: dict[str, Any] | None = None
    meta_to_use: dict[str, Any] | UnsetType | None = UNSET
    """Here null is not the same as absent: it removes `_meta`."""
    modified_result: str | dict[str, Any] | None = None
    error_handling: str | None = None
    retry_count: int | None = None
    user_notification: str | None = None


class HookResult(Message):
    output: HookOutput | None = None


class HookStart(Message):
    hook_invocation_id: str
    hook_type: str


class HookFailure(Message):
    message: str


class HookEnd(Message):
    """Exactly one follows each `hook.start`."""

    hook_invocation_id: str
    hook_type: str
    success: bool
    error: HookFailure | None = None
