"""A session's stored events and its name, and the ways to make its history shorter."""

from typing import Literal

from counterfoil.protocols.copilot.base import Message, SessionParams
from counterfoil.protocols.copilot.events import Event

LifecycleChange = Literal["session.created", "session.updated", "session.deleted"]


class CompactParams(SessionParams):
    custom_instructions: str | None = None


class Compacted(Message):
    success: bool
    tokens_removed: int
    messages_removed: int
    summary_content: str | None = None


class TruncateParams(SessionParams):
    event_id: str
    """The first event to delete."""


class Truncated(Message):
    events_removed: int


class ForkParams(SessionParams):
    to_event_id: str | None = None
    """The first event to leave out."""
    name: str | None = None


class Forked(Message):
    session_id: str
    name: str | None = None


class ReadEventsParams(SessionParams):
    cursor: str | None = None
    max: int | None = None
    types: list[str] | Literal["*"] | None = None
    wait_ms: int | None = None
    direction: Literal["forward", "backward"] | None = None
    """Only `forward` is served."""


class EventPage(Message):
    events: list[Event]
    cursor: str
    cursor_status: Literal["ok", "expired"]
    """After `expired`, the page starts at the session's first event."""
    has_more: bool


class Cursor(Message):
    cursor: str


class SessionName(Message):
    name: str | None = None


class SetNameParams(SessionParams):
    name: str


class SuggestNameParams(SessionParams):
    summary: str


class NameApplied(Message):
    applied: bool


class LifecycleNotification(Message):
    """The parameters of `session.lifecycle`, which every client of a runtime gets."""

    type: LifecycleChange
    session_id: str
