"""What the model is shown, folded from a session's events. It makes no I/O.

A tool call gets its place for a result as soon as it is requested, so results stand in the order
of the calls however they arrive, and a revised one replaces the old.
"""

from collections.abc import Iterable

import msgspec

from counterfoil.presentation.results import NO_REASON, NO_TEXT
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message, read
from counterfoil.protocols.copilot.table import EVENTS
from counterfoil.sessions.attachments import user_content
from counterfoil.sessions.chat import ChatMessage, assistant_message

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


class ResultSlot(msgspec.Struct):
    """Where one tool call's result stands."""

    message: ChatMessage
    operation_id: str | None
    code: str | None = None


class Conversation:
    def __init__(self, stored: Iterable[bytes] = ()) -> None:
        self.messages: list[ChatMessage] = []
        self.unanswered: dict[str, ResultSlot] = {}
        self.unsettled: dict[str, ResultSlot] = {}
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
        if (message := assistant_message(event)) is not None:
            self.messages.append(message)
        for request in event.tool_requests or ():
            operation_id = request.counterfoil.operation_id if request.counterfoil else None
            result = {"role": "tool", "tool_call_id": request.tool_call_id, "content": ""}
            self.messages.append(result)
            self.unanswered[request.tool_call_id] = ResultSlot(result, operation_id)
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
