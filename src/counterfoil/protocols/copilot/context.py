"""What fills the model's window, in estimated tokens."""

from typing import Any

from counterfoil.protocols.copilot.base import Message


class ContextInfo(Message):
    model_name: str
    system_tokens: int
    conversation_tokens: int
    tool_definitions_tokens: int
    mcp_tools_tokens: int
    """The part of `toolDefinitionsTokens` that is for MCP servers."""
    total_tokens: int
    prompt_token_limit: int
    limit: int
    compaction_threshold: int
    buffer_tokens: int


class ContextReport(Message):
    context_info: ContextInfo


class TokenCounts(Message):
    system_token_count: int
    messages_token_count: int
    total_tokens: int


class Instructions(Message):
    sources: list[Any]
