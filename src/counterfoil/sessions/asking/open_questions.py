"""Questions that go to every client as an event, and that the first answer ends."""

import asyncio
import uuid
from collections.abc import Callable
from typing import Generic, TypeVar

from counterfoil.protocols.copilot.base import Message
from counterfoil.sessions.event_log import Emit

T = TypeVar("T")


class OpenQuestions(Generic[T]):
    """`completed` makes the event that ends a question. Its answer is None if nobody gave one."""

    def __init__(
        self,
        emit: Emit,
        completed: Callable[[str, T | None], Message],
        deadline_s: Callable[[], float],
    ) -> None:
        self._emit = emit
        self._completed = completed
        self._deadline_s = deadline_s
        self._open: dict[str, tuple[asyncio.Future[T | None], str | None]] = {}

    async def ask(self, requested: Callable[[str], Message], about: str | None = None) -> T | None:
        """`requested` makes the event from the question's id. `about` is a tool call's id."""
        request_id, loop = str(uuid.uuid4()), asyncio.get_running_loop()
        answered: asyncio.Future[T | None] = loop.create_future()
        self._open[request_id] = answered, about
        deadline = loop.call_later(self._deadline_s(), self.answer, request_id, None)
        try:
            self._emit(requested(request_id))
            return await asyncio.shield(answered)
        finally:
            deadline.cancel()
            self.answer(request_id, None)

    def answer(self, request_id: str, answer: T | None) -> bool:
        """False if the question is unknown or has ended."""
        if request_id not in self._open:
            return False
        self._open.pop(request_id)[0].set_result(answer)
        self._emit(self._completed(request_id, answer))
        return True

    def end_all(self, about: str | None = None) -> None:
        for request_id, (_, subject) in list(self._open.items()):
            if about in (None, subject):
                self.answer(request_id, None)
