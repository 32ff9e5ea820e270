"""How a stored answer of the model goes back to it."""

from typing import Any

from counterfoil import rawjson
from counterfoil.protocols.copilot import events
from counterfoil.sessions.model import SIGNED, ChatMessage

__all__ = ["ChatMessage", "assistant_message"]


def assistant_message(event: events.AssistantMessage) -> ChatMessage | None:
    """None for an answer with nothing in it, for which some providers refuse the whole history."""
    if not (event.content.strip() or event.tool_requests):
        return None
    message: ChatMessage = {"role": "assistant", "content": event.content or None}
    if event.tool_requests:
        message["tool_calls"] = [_as_tool_call(request) for request in event.tool_requests]
    notes = event.counterfoil
    if event.reasoning_text and (notes is None or notes.api == "completions"):
        message["reasoning_content"] = event.reasoning_text  # DeepSeek wants it back.
    if notes is not None and notes.signed:
        message[SIGNED] = {"api": notes.api, "model": notes.model, "parts": notes.signed}
    return message


def _as_tool_call(request: events.RequestedTool) -> dict[str, Any]:
    # Some providers refuse a whole history for one call whose arguments are not an object.
    arguments = request.arguments if isinstance(request.arguments, dict) else {}
    function = {"name": request.name, "arguments": rawjson.dumps(arguments).decode()}
    call = {"id": request.tool_call_id, "type": "function", "function": function}
    extra = request.counterfoil.extra_content if request.counterfoil else None
    return call if extra is None else {**call, "extra_content": extra}
