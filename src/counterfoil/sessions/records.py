"""What a session stores besides its events, so that any process can go on where another stopped.

Records stand between the events, and no client is sent one. They are a stored format: a field may
be added with a default, and is never renamed.
"""

from typing import Any, Literal

from msgspec import field

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.sessions import ResponseFormat
from counterfoil.protocols.copilot.tools import PermissionResult


class MessageAccepted(Message):
    """A message whose `send` may return. Its request headers are left out: they may be secret."""

    message_id: str
    prompt: str
    attachments: list[dict[str, Any]] | None = None
    mode: Literal["enqueue", "immediate"] | None = None
    response_format: ResponseFormat | None = None
    traceparent: str | None = None
    digest: str | None = None
    """Of its content, if it has a key."""


class MessageEnded(Message):
    """The message needs no more work. For one with a key, this is what a retry is told."""

    message_id: str
    aborted: bool = False
    response: events.Event | None = None
    error: events.SessionError | None = None


class CallRenewed(Message):
    """A call that a crash kept from its effect is about to be made as a new operation."""

    tool_call_id: str
    operation_id: str


class CallProgress(Message):
    """How far one of the model's tool calls has come."""

    request: events.RequestedTool
    message: dict[str, Any]
    """The chat message that holds its result."""
    operation_id: str | None = None
    start: events.ToolStart | None = None
    asked: events.PermissionRequested | None = None
    decision: PermissionResult | None = None
    code: str | None = None
    """None until it has a result. Then `ok`, or the code of its error."""
    recalled: bool = False
    """Its reply came from the ledger after its turn had ended, and no hook has seen it."""

    @property
    def id(self) -> str:
        return self.request.tool_call_id

    @property
    def arguments(self) -> Any:
        return (self.start or self.request).arguments


class WriteFact(Message):
    """A write that has left the model's context, as the ledger knows it."""

    operation_id: str
    tool: str
    arguments: str
    executed: bool
    """Otherwise it is unconfirmed."""


class Summary(Message):
    """Stands for the part of a conversation that was compacted."""

    text: str
    writes: list[WriteFact] = field(default_factory=list)
    counted: dict[str, int] = field(default_factory=dict)
    """Writes that there is no room to list, by their outcome and tool."""


class Backlog(Message):
    """The messages that have not ended, and the keys of the latest ones."""

    waiting: dict[str, MessageAccepted] = field(default_factory=dict)
    running: dict[str, MessageAccepted] = field(default_factory=dict)
    executed: list[str] = field(default_factory=list)
    """The operations that the running turn has executed."""
    keyed: dict[str, str] = field(default_factory=dict)
    """Digests by message id, oldest first."""


class Checkpoint(Message):
    """All that a resume needs of what was stored before it."""

    summary: Summary | None
    messages: list[dict[str, Any]]
    calls: list[CallProgress]
    backlog: Backlog
    answer: events.Event | None
    turns: int
    open_turn: str | None
    event_count: int


RECORDS: dict[str, type[Message]] = {
    "counterfoil.message_accepted": MessageAccepted,
    "counterfoil.message_ended": MessageEnded,
    "counterfoil.call_renewed": CallRenewed,
    "counterfoil.checkpoint": Checkpoint,
}
RECORD_NAMES = {shape: name for name, shape in RECORDS.items()}
