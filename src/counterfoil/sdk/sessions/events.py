"""A session's events, and the streams that an application reads them from."""

import asyncio
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from counterfoil.protocols.copilot import events
from counterfoil.sdk.sessions.errors import SessionError

MAX_UNREAD_EVENTS = 100_000
"""Dozens of long streamed answers. A reader that is further behind has stopped reading."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """`data` has the members that the published schema gives for `type`."""

    type: str
    data: dict[str, Any]
    id: str
    timestamp: datetime

    @property
    def text(self) -> str:
        """The words of a message, a delta, a tool's result or an error. Otherwise empty."""
        body = self.data.get("result") or self.data.get("error")
        members = body if isinstance(body, dict) else self.data
        return members.get("content") or members.get("deltaContent") or members.get("message") or ""

    @property
    def operation_id(self) -> str | None:
        """The operation behind a host tool's request or a tool's result."""
        operation_id: str | None = self.data.get("counterfoil", {}).get("operationId")
        return operation_id


def view_of(event: events.Event) -> Event:
    at = datetime.fromisoformat(event.timestamp)
    return Event(type=event.type, data=event.data, id=event.id, timestamp=at)


class EventStream:
    """Holds the events since it was made, for one reader."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._end: Exception | None = None

    def put(self, event: Event) -> None:
        if len(self._unread) >= MAX_UNREAD_EVENTS:
            self.end(SessionError(f"{MAX_UNREAD_EVENTS} events were left unread, so no more came."))
        if self._end is None:
            self._unread.append(event)
            self._changed.set()

    def end(self, error: Exception | None = None) -> None:
        """The reader gets what is unread, and then the error if there is one."""
        self._end = self._end or error or StopAsyncIteration()
        self._changed.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._end is not None:
                raise self._end
            self._changed.clear()
            await self._changed.wait()
        return self._unread.popleft()
