"""Where a session stands, folded from its events and records. It makes no I/O.

A tool call gets its place for a result as soon as it is requested, so results stand in the order
of the calls however they arrive, and a revised one replaces the old.
"""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.presentation.results import NO_REASON, NO_TEXT
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.sessions.attachments import user_content
from counterfoil.sessions.chat import ChatMessage, assistant_message
from counterfoil.sessions.entries import decode_entries
from counterfoil.sessions.records import (
    Backlog,
    CallProgress,
    CallRenewed,
    Checkpoint,
    MessageAccepted,
    MessageEnded,
    Summary,
)
from counterfoil.sessions.summary import shortened, summary_text

# A retry comes within minutes. This many keys keep a checkpoint under 100 kB.
REMEMBERED_KEYS = 1000
# Each costs a read before every turn. An older one keeps its text, which names its operation.
MAX_REVISITED = 1000

_UNSETTLED_CODES = ("unconfirmed", "running")


class Conversation:
    def __init__(self, stored: Iterable[bytes] = (), max_result_bytes: int | None = None) -> None:
        self.max_result_bytes = max_result_bytes
        self.messages: list[ChatMessage] = []
        """What the model is shown. If there is a summary, it is the first."""
        self.summary: Summary | None = None
        self.calls: dict[str, CallProgress] = {}
        """Those in `messages`, and earlier ones that are unsettled."""
        self.backlog = Backlog()
        self.answer: events.Event | None = None
        """The model's latest `assistant.message`, unless a user's message has followed it."""
        self.open_turn: str | None = None
        self.turns = 0
        self.event_count = 0
        for entry in decode_entries(stored):
            self.apply(entry)

    @property
    def unanswered(self) -> list[CallProgress]:
        return [call for call in self.calls.values() if call.code is None]

    @property
    def unsettled(self) -> list[CallProgress]:
        """Calls whose result later evidence may replace."""
        calls = [call for call in self.calls.values() if call.code in _UNSETTLED_CODES]
        return calls[-MAX_REVISITED:]

    @property
    def latest_calls(self) -> list[CallProgress]:
        """The calls of `answer`."""
        requests = (self.answer and self.answer.data.tool_requests) or ()
        return [self.calls[r.tool_call_id] for r in requests if r.tool_call_id in self.calls]

    def apply(self, event: events.Event) -> None:
        match data := event.data:
            case events.UserMessage():
                self._hear(data)
            case events.AssistantMessage():
                self.answer = event
                self._request(data)
            case events.ToolStart() if data.tool_call_id in self.calls:
                self._start(self.calls[data.tool_call_id], data)
            case events.PermissionRequested():
                if call := self.calls.get(data.permission_request.tool_call_id or ""):
                    call.asked = data
            case events.PermissionCompleted() if data.tool_call_id in self.calls:
                self.calls[data.tool_call_id].decision = data.result
            case events.ToolComplete() if data.tool_call_id in self.calls:
                self._answer(self.calls[data.tool_call_id], data)
            case events.TurnStart():
                self.open_turn, self.turns = data.turn_id, self.turns + 1
            case events.TurnEnd():
                self.open_turn = None
            case _:
                self.apply_record(data)

    def apply_record(self, record: Message) -> None:
        backlog = self.backlog
        match record:
            case MessageAccepted():
                backlog.waiting[record.message_id] = record
                if record.digest is not None:
                    backlog.keyed[record.message_id] = record.digest
                if len(backlog.keyed) > REMEMBERED_KEYS:
                    del backlog.keyed[next(iter(backlog.keyed))]
            case MessageEnded():
                backlog.waiting.pop(record.message_id, None)
                if backlog.running.pop(record.message_id, None) and not backlog.running:
                    backlog.executed = []
            case CallRenewed():
                self.calls[record.tool_call_id].operation_id = record.operation_id
            case Checkpoint():
                self._restore(record)

    def checkpoint(
        self, summary: Summary | None, kept: list[ChatMessage], count: int
    ) -> Checkpoint:
        """The conversation with only `kept` of its messages, after `count` events."""
        shown = {message.get("tool_call_id") for message in kept}
        shown |= {call.id for call in self.unsettled}
        calls = [call for call in self.calls.values() if call.id in shown]
        turn = self.turns, self.open_turn
        return Checkpoint(summary, kept, calls, self.backlog, self.answer, *turn, count)

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.summary, self.backlog = checkpoint.summary, checkpoint.backlog
        self.turns, self.open_turn = checkpoint.turns, checkpoint.open_turn
        self.answer, self.event_count = checkpoint.answer, checkpoint.event_count
        if self.answer is not None and isinstance(self.answer.data, dict):  # read from the ledger
            self.answer.data = msgspec.convert(self.answer.data, events.AssistantMessage)
        self.messages = [*_as_messages(self.summary), *checkpoint.messages]
        self.calls = {call.id: call for call in checkpoint.calls}
        for message in self.messages:
            if call := self.calls.get(message.get("tool_call_id", "")):
                call.message = message

    def _hear(self, message: events.UserMessage) -> None:
        content = user_content(message.transformed_content or message.content, message.attachments)
        self.messages.append({"role": "user", "content": content})
        self.answer, backlog = None, self.backlog
        if message.message_id in backlog.waiting:
            backlog.running[message.message_id] = backlog.waiting.pop(message.message_id)
        elif message.message_id is not None and message.message_id not in backlog.running:
            # An older counterfoil has had the session since, and ended the turn without a record.
            backlog.running, backlog.executed = {}, []

    def _request(self, answer: events.AssistantMessage) -> None:
        if (message := assistant_message(answer)) is not None:
            self.messages.append(message)
        for request in answer.tool_requests or ():
            operation_id = request.counterfoil.operation_id if request.counterfoil else None
            result = {"role": "tool", "tool_call_id": request.tool_call_id, "content": ""}
            self.messages.append(result)
            self.calls[request.tool_call_id] = CallProgress(request, result, operation_id)

    def _start(self, call: CallProgress, start: events.ToolStart) -> None:
        """The model is shown its call as it was made, which a hook may have changed."""
        call.start = start
        if start.arguments != call.request.arguments:
            calls = (each for m in reversed(self.messages) for each in m.get("tool_calls", ()))
            if written := next((each for each in calls if each["id"] == call.id), None):
                written["function"]["arguments"] = rawjson.dumps(start.arguments).decode()

    def _answer(self, call: CallProgress, result: events.ToolComplete) -> None:
        if result.result is not None:
            text = result.result.content or NO_TEXT
        else:
            text = (result.error and result.error.message) or NO_REASON
        call.message["content"] = shortened(text, self.max_result_bytes)
        receipt, revised = result.counterfoil or events.Receipt(), call.code is not None
        call.operation_id, call.recalled = receipt.operation_id, bool(receipt.recalled)
        call.code = "ok" if result.error is None else result.error.code or "failed"
        if revised:
            self._revise_summary(call)
        elif receipt.operation_id and receipt.outcome == "executed" and self.backlog.running:
            self.backlog.executed.append(receipt.operation_id)

    def _revise_summary(self, call: CallProgress) -> None:
        if self.summary is None or call.code in _UNSETTLED_CODES:
            return
        self.summary.writes = [
            replace(write, executed=True) if write.operation_id == call.operation_id else write
            for write in self.summary.writes
            if write.operation_id != call.operation_id or call.code == "ok"
        ]
        self.messages[:1] = _as_messages(self.summary)


def _as_messages(summary: Summary | None) -> list[ChatMessage]:
    return [] if summary is None else [{"role": "user", "content": summary_text(summary)}]
