"""Runs a session's messages one at a time. Only a message starts a turn; a late reply never does.

However a turn ends, its history is whole and stored before anybody is told that it has.
"""

import asyncio
import logging
from collections import deque
from functools import partial

from counterfoil.engine import StopReason
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.events import Abort, AbortReason, SessionError, SessionIdle
from counterfoil.sessions.model import ModelError
from counterfoil.sessions.results import repair
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.turn import Prompt, RoundLimitError, Turn, TurnEnding

log = logging.getLogger(__name__)

MAX_QUEUED_MESSAGES = 1000

_ERROR_TYPES = {ModelError: "model", LedgerError: "ledger", RoundLimitError: "round_limit"}


class _Run:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.work = asyncio.create_task(turn.run())
        self.aborted: AbortReason | None = None
        self.dropped: list[Prompt] = []
        self.over = asyncio.Event()


class Turns:
    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._queue: deque[Prompt] = deque()
        self._run: _Run | None = None

    @property
    def busy(self) -> bool:
        return self._run is not None

    def enqueue(self, prompt: Prompt) -> None:
        if len(self._queue) >= MAX_QUEUED_MESSAGES:
            raise RequestError(f"{MAX_QUEUED_MESSAGES} messages are waiting. Wait, or abort.")
        place = len(self._queue)
        if _is_urgent(prompt):
            place = sum(map(_is_urgent, self._queue))
        self._queue.insert(place, prompt)
        if self._run is None:
            self._start()

    def stop(self, reason: AbortReason, cause: StopReason) -> None:
        """End the turn and drop the waiting messages, at once and without any I/O."""
        if (run := self._run) is not None:
            run.aborted = run.aborted or reason
            run.dropped += self._queue
            self._queue.clear()
            run.work.cancel()
            run.turn.stop(cause)

    async def abort(self, reason: AbortReason, cause: StopReason) -> None:
        """Stop, and wait until the session has said so."""
        self.stop(reason, cause)
        if self._run is not None:
            await self._run.over.wait()

    def _start(self) -> None:
        self._run = _Run(Turn(self._session, self._queue.popleft(), self._take_urgent))
        mending = self._session.shared.background.start(self._mend_after(self._run))
        mending.add_done_callback(partial(self._end, self._run))

    def _take_urgent(self) -> list[Prompt]:
        return [self._queue.popleft() for _ in range(sum(map(_is_urgent, self._queue)))]

    async def _mend_after(self, run: _Run) -> None:
        session = self._session
        await asyncio.wait([run.work])
        run.turn.stop("stop")
        await repair(session.conversation, session.shared, session.emit)
        if run.aborted:
            session.emit(Abort(run.aborted))
        await session.log.flush()

    def _end(self, run: _Run, mending: asyncio.Task[None]) -> None:
        if mending.cancelled():  # The loop is shutting down. The next resume does the mending.
            self.stop("remote_command", "shutdown")
        ended = [task for task in (run.work, mending) if task.done() and not task.cancelled()]
        failure = next(filter(None, (task.exception() for task in ended)), None)
        session, ending = self._session, TurnEnding(bool(run.aborted), run.turn.response)
        if failure is not None and not run.aborted:
            ending.error = _describe(failure, run.turn.prompts[-1].id)
            ending.event_id = session.emit(ending.error).id
        if run.aborted or not self._queue:
            idle = session.emit(SessionIdle(ending.aborted or None))
            ending.event_id = ending.event_id or idle.id
        for prompt in run.turn.prompts:
            prompt.ended.set_result(ending)
        for prompt in run.dropped:
            prompt.ended.set_result(TurnEnding(aborted=True, event_id=ending.event_id))
        self._run = None
        run.over.set()
        if self._queue:
            self._start()


def _is_urgent(prompt: Prompt) -> bool:
    return prompt.params.mode == "immediate"


def _describe(failure: BaseException, message_id: str) -> SessionError:
    if not isinstance(failure, CounterfoilError):
        log.error("A turn failed", exc_info=failure)
        text = f"An internal error ({type(failure).__name__}). The runtime's log has the details."
        return SessionError("internal", text, None, message_id)
    status = failure.status_code if isinstance(failure, ModelError) else None
    return SessionError(
        _ERROR_TYPES.get(type(failure), "session"), str(failure), status, message_id
    )
