"""How a stored answer of the model goes back to it."""

from typing import Any

from counterfoil import rawjson
from counterfoil.protocols.copilot import events

ChatMessage = dict[str, Any]


def assistant_message(event: events.AssistantMessage) -> ChatMessage | None:
    message: ChatMessage = {"role": "assistant", "content": event.content}
    if event.tool_requests:
        message["content"] = event.content or None
        message["tool_calls"] = [_as_tool_call(request) for request in event.tool_requests]
        if event.reasoning_text:  # a provider that gave it wants it back with the results
            message["reasoning_content"] = event.reasoning_text
    return message


def _as_tool_call(request: events.RequestedTool) -> dict[str, Any]:
    # Some providers refuse a whole history for one call whose arguments are not an object.
    arguments = request.arguments if isinstance(request.arguments, dict) else {}
    function = {"name": request.name, "arguments": rawjson.dumps(arguments).decode()}
    call = {"id": request.tool_call_id, "type": "function", "function": function}
    extra = request.counterfoil.extra_content if request.counterfoil else None
    return call if extra is None else {**call, "extra_content": extra}
