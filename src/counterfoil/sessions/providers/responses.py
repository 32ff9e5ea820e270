"""OpenAI's Responses API. Each request carries the whole history, and the provider stores none."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import msgspec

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
from counterfoil.sessions.providers.history import system_text, with_calls

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Event(msgspec.Struct):
    """A whole response, or an event of its stream."""

    type: str | None = None
    output: list[Json] | None = None
    status: str | None = None
    incomplete_details: Json | None = None
    usage: _Usage | None = None
    response: "_Event | None" = None
    item: Json | None = None
    delta: Any = None
    error: Any = None


class OpenAiResponses:
    name: ClassVar[ApiName] = "responses"
    vendor: ClassVar[str] = "openai"
    path: ClassVar[str] = "/responses"

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: _Event | None = None

    def request(self, query: ModelQuery, *, streamed: bool) -> Json:
        shape = query.response_format and msgspec.to_builtins(query.response_format)
        effort = query.reasoning_effort
        return {
            "model": query.model,
            "instructions": system_text(query.messages),
            "input": [item for message in query.messages for item in _items_of(message)],
            # Strict mode, the default here, would make every optional argument required.
            "tools": [{"type": "function", **tool, "strict": False} for tool in query.tools],
            "reasoning": effort and {"effort": effort},
            # OpenAI includes it unasked. Others must be asked, and refuse for a plain model.
            "include": effort and ["reasoning.encrypted_content"],
            "max_output_tokens": query.max_output_tokens,
            "text": shape and {"format": {"type": "json_schema", **shape}},
            "store": False,
            "stream": streamed or None,
        }

    def read(self, received: bytes) -> str:
        event = read(received, _Event)
        if error := (event.response or event).error:
            raise error_in(error)
        if event.type == "error":
            raise error_in(read(received, Json))
        if event.type in _TEXT_EVENTS:
            return str(event.delta or "")
        if event.type == "response.output_item.done" and event.item is not None:
            self._items.append(event.item)
        elif event.type in _LAST_EVENTS:
            self._response = event.response
        elif event.output is not None:
            self._response = event
            return _text_in(event.output, "message", "content")
        return ""

    def completion(self) -> Completion | None:
        if (response := self._response) is None:
            return None
        items, usage = self._items or response.output or [], response.usage
        calls = [item for item in items if item["type"] == "function_call"]
        cut_by = None
        if response.status not in (None, "completed"):
            cut_by = (response.incomplete_details or {}).get("reason") or response.status
        return Completion(
            api=self.name,
            text=_text_in(items, "message", "content"),
            calls=[ModelCall(c.get("call_id") or "", c["name"], c["arguments"]) for c in calls],
            reasoning=_text_in(items, "reasoning", "summary"),
            signed=_to_send_back(items),
            usage=TokenCount(usage.input_tokens, usage.output_tokens) if usage else None,
            cut_by=cut_by,
        )


def _text_in(items: Iterable[Json], kind: str, member: str) -> str:
    parts = (part for item in items if item["type"] == kind for part in item.get(member) or ())
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _to_send_back(items: list[Json]) -> list[Json | None]:
    """Reasoning that is only an id names something that was not stored, and would be refused."""
    kept: list[Json | None] = []
    for item in items:
        if item["type"] == "function_call":
            kept.append(None)
        elif item["type"] == "message":
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            text = _text_in([item], "message", "content")
            kept.append({"role": "assistant", "content": text, **phase})
        elif item["type"] == "reasoning" and item.get("encrypted_content"):
            kept.append({name: value for name, value in item.items() if name != "status"})
    is_plain = all(part is None or part.keys() == {"role", "content"} for part in kept)
    return [] if is_plain else kept


def _items_of(message: ChatMessage) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    if role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
    elif role == "user":
        yield {"role": role, "content": content if isinstance(content, str) else _parts_of(content)}
    elif role == "assistant":
        said = message.get(SIGNED) or ([{"role": role, "content": content}] if content else [])
        calls = message.get("tool_calls") or ()
        yield from with_calls(
            said, ({"type": "function_call", "call_id": c["id"], **c["function"]} for c in calls)
        )


def _parts_of(content: list[Json]) -> list[Json]:
    return [
        {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
        if part["type"] == "image_url"
        else {"type": "input_text", "text": part["text"]}
        for part in content
    ]
