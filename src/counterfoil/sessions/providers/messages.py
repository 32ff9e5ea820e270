"""Anthropic's Messages API."""

from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import read
from counterfoil.protocols.copilot.events import ApiName
from counterfoil.sessions.model import (
    SIGNED,
    ChatMessage,
    Completion,
    Json,
    ModelCall,
    ModelQuery,
    TokenCount,
)
from counterfoil.sessions.providers.errors import error_in
from counterfoil.sessions.providers.history import safe_name, system_text, with_calls

# The API requires a limit. Every current model allows this one, which leaves room for thinking.
DEFAULT_MAX_TOKENS = 16_000

_WHOLE = ("end_turn", "tool_use", "stop_sequence")
_THINKING = ("thinking", "redacted_thinking")
_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# The member of a block that each kind of delta adds to.
_GROWS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
# The API refuses a message with no text.
_EMPTY = {"type": "text", "text": "(empty)"}


class _Event(msgspec.Struct):
    """A whole message, or an event of its stream."""

    type: str
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    message: "_Event | None" = None
    index: int = 0
    content_block: Json | None = None
    delta: Json | None = None
    error: Any = None


class AnthropicMessages:
    name: ClassVar[ApiName] = "messages"
    vendor: ClassVar[str] = "anthropic"
    path: ClassVar[str] = "/messages"

    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._usage: Json = {}
        self._stop_reason: str | None = None

    def request(self, query: ModelQuery, *, streamed: bool) -> Json:
        output: Json = {"effort": query.reasoning_effort} if query.reasoning_effort else {}
        if query.response_format is not None:
            output["format"] = {"type": "json_schema", "schema": query.response_format.schema}
        return {
            "model": query.model,
            "max_tokens": query.max_output_tokens or DEFAULT_MAX_TOKENS,
            "system": system_text(query.messages),
            "messages": _turns_of(query.messages),
            "tools": [
                {
                    "name": t["name"],
                    "description": t["description"],
                    "input_schema": t["parameters"],
                }
                for t in query.tools
            ],
            "output_config": output,
            "stream": streamed or None,
        }

    def read(self, received: bytes) -> str:
        event = read(received, _Event)
        if event.error:
            raise error_in(event.error)
        message, delta = event.message or event, event.delta or {}
        self._usage |= {name: count for name, count in (message.usage or {}).items() if count}
        self._stop_reason = message.stop_reason or delta.get("stop_reason") or self._stop_reason
        begun = dict(enumerate(message.content or ()))
        if event.content_block is not None:
            begun[event.index] = event.content_block
        self._blocks |= begun
        if (member := _GROWS.get(delta.get("type", ""))) and event.index in self._blocks:
            block = self._blocks[event.index]
            block[member] = (block.get(member) or "") + delta[member]
        return _joined([*begun.values(), delta], "text")

    def completion(self) -> Completion | None:
        if self._stop_reason is None:
            return None
        blocks = list(self._blocks.values())
        calls = [_call_of(block) for block in blocks if block["type"] == "tool_use"]
        signed: list[Json | None] = []
        if any(block["type"] in _THINKING for block in blocks):
            said = [block for block in blocks if not _is_blank(block)]
            signed = [None if block["type"] == "tool_use" else block for block in said]
        sent = sum(self._usage.get(name, 0) for name in _PROMPT_TOKENS)
        return Completion(
            api=self.name,
            text=_joined(blocks, "text"),
            calls=calls,
            reasoning=_joined(blocks, "thinking"),
            signed=signed,
            usage=TokenCount(sent, self._usage.get("output_tokens")) if self._usage else None,
            cut_by=None if self._stop_reason in _WHOLE else self._stop_reason,
        )


def _joined(blocks: Iterable[Json], member: str) -> str:
    return "".join(block.get(member) or "" for block in blocks)


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _call_of(block: Json) -> ModelCall:
    arguments = block.get("partial_json") or rawjson.dumps(block.get("input") or {}).decode()
    return ModelCall(block.get("id") or "", block["name"], arguments)


def _turns_of(messages: Iterable[ChatMessage]) -> list[Json]:
    """The results of an answer's calls, and what the user then says, make one turn."""
    turns: list[Json] = []
    for message in messages:
        if message["role"] == "system":
            continue
        role = "assistant" if message["role"] == "assistant" else "user"
        blocks = [block for block in _blocks_of(message) if not _is_blank(block)] or [_EMPTY]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    return turns


def _blocks_of(message: ChatMessage) -> Iterable[Json]:
    content = message["content"] or ""
    if message["role"] == "tool":
        call_id = safe_name(message["tool_call_id"])
        return [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
    if not isinstance(content, str):
        return [_image_of(part) if part["type"] == "image_url" else part for part in content]
    said = message.get(SIGNED) or [{"type": "text", "text": content}]
    return with_calls(said, map(_use_of, message.get("tool_calls") or ()))


def _use_of(call: Json) -> Json:
    function = call["function"]
    arguments = rawjson.loads(function["arguments"].encode())
    call_id = safe_name(call["id"])  # Another provider may have given it.
    return {"type": "tool_use", "id": call_id, "name": function["name"], "input": arguments}


def _image_of(part: Json) -> Json:
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
