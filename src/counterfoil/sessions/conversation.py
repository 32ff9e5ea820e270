"""What the model is shown, folded from a session's events. It makes no I/O.

A tool call gets its place for a result as soon as it is requested, so results stand in the order
of the calls however they arrive, and a revised one replaces the old.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.presentation.results import NO_REASON, NO_TEXT
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message, read
from counterfoil.protocols.copilot.table import EVENTS
from counterfoil.sessions.attachments import user_content

ChatMessage = dict[str, Any]

_UNSETTLED_CODES = ("unconfirmed", "running")

_FOLDED = (
    events.UserMessage,
    events.AssistantMessage,
    events.ToolComplete,
    events.TurnStart,
    events.TurnEnd,
    events.PermissionRequested,
    events.PermissionCompleted,
)


class _StoredEvent(msgspec.Struct):
    type: str
    data: msgspec.Raw


class Place(msgspec.Struct):
    """Where one tool call's result stands."""

    message: ChatMessage
    operation_id: str | None
    code: str | None = None


class Conversation:
    def __init__(self, stored: Iterable[bytes] = ()) -> None:
        self.messages: list[ChatMessage] = []
        self.unanswered: dict[str, Place] = {}
        self.unsettled: dict[str, Place] = {}
        """Calls whose result later evidence may replace."""
        self.open_permissions: set[str] = set()
        self.open_turn: str | None = None
        self.turns = 0
        self.operation_ids: dict[str, str | None] = {}
        """By the id of every tool call so far."""
        for encoded in stored:
            event = msgspec.json.decode(encoded, type=_StoredEvent)
            if event.type in EVENTS and issubclass(EVENTS[event.type].data, _FOLDED):
                self.apply(read(bytes(event.data), EVENTS[event.type].data))

    def apply(self, event: Message) -> None:
        match event:
            case events.ToolComplete():
                self._answer(event)
            case events.UserMessage():
                content = user_content(event.content, event.attachments)
                self.messages.append({"role": "user", "content": content})
            case events.AssistantMessage():
                self._request(event)
            case events.TurnStart():
                self.open_turn, self.turns = event.turn_id, self.turns + 1
            case events.TurnEnd():
                self.open_turn = None
            case events.PermissionRequested():
                self.open_permissions.add(event.request_id)
            case events.PermissionCompleted():
                self.open_permissions.discard(event.request_id)

    def _request(self, event: events.AssistantMessage) -> None:
        message: ChatMessage = {"role": "assistant", "content": event.content}
        self.messages.append(message)
        if not event.tool_requests:
            return
        message["content"] = event.content or None
        message["tool_calls"] = [_as_tool_call(request) for request in event.tool_requests]
        if event.reasoning_text:  # a provider that gave it wants it back with the results
            message["reasoning_content"] = event.reasoning_text
        for request in event.tool_requests:
            operation_id = request.counterfoil.operation_id if request.counterfoil else None
            result = {"role": "tool", "tool_call_id": request.tool_call_id, "content": ""}
            self.messages.append(result)
            self.unanswered[request.tool_call_id] = Place(result, operation_id)
            self.operation_ids[request.tool_call_id] = operation_id

    def _answer(self, event: events.ToolComplete) -> None:
        call_id = event.tool_call_id
        place = self.unanswered.pop(call_id, None) or self.unsettled.pop(call_id, None)
        if place is None:
            return
        if event.result is not None:
            place.message["content"] = event.result.content or NO_TEXT
        elif event.error is not None:
            place.message["content"] = event.error.message or NO_REASON
        place.operation_id = event.counterfoil.operation_id if event.counterfoil else None
        self.operation_ids[call_id] = place.operation_id
        if event.error is not None and event.error.code in _UNSETTLED_CODES:
            place.code, self.unsettled[call_id] = event.error.code, place


def _as_tool_call(request: events.RequestedTool) -> dict[str, Any]:
    # Some providers refuse a whole history for one call whose arguments are not an object.
    arguments = request.arguments if isinstance(request.arguments, dict) else {}
    function = {"name": request.name, "arguments": rawjson.dumps(arguments).decode()}
    call = {"id": request.tool_call_id, "type": "function", "function": function}
    extra = request.counterfoil.extra_content if request.counterfoil else None
    return call if extra is None else {**call, "extra_content": extra}
