"""Runs a session's messages one at a time. Only a message starts a turn; a late reply never does.

A message is on record from before its `send` returns until its turn has ended. However a turn
ends, its history is whole and stored before anybody is told that it has. A turn that is set aside
has not ended: its record stays as a crash would leave it, for a resume to continue or to end.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from counterfoil.engine import StopReason
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import LedgerError
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.events import (
    Abort,
    AbortReason,
    QueueChanged,
    SessionError,
    SessionIdle,
)
from counterfoil.sessions.compaction import Compactor
from counterfoil.sessions.interrupted import InterruptedCalls
from counterfoil.sessions.model import ModelError
from counterfoil.sessions.prompts import Prompt, TurnEnding
from counterfoil.sessions.records import MessageEnded
from counterfoil.sessions.results import repair
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.turn import RoundLimitError, Turn

log = logging.getLogger(__name__)

MAX_QUEUED_MESSAGES = 1000

_ERROR_TYPES = {ModelError: "model", LedgerError: "ledger", RoundLimitError: "round_limit"}


class _Run:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.work = asyncio.create_task(turn.run())
        self.aborted: AbortReason | None = None
        self.ending: TurnEnding | None = None
        """Set once the ending is on its way to the ledger."""
        self.dropped: list[Prompt] = []
        self.over = asyncio.Event()


class Turns:
    def __init__(self, session: SessionState) -> None:
        self.queue: deque[Prompt] = deque()
        self.compactor = Compactor(session)
        self.are_set_aside = False
        """Nothing runs until the session has been read from the ledger again."""
        self._session = session
        self._run: _Run | None = None

    @property
    def busy(self) -> bool:
        return self._run is not None

    def join(self, prompt: Prompt) -> Prompt | None:
        """The message that this one repeats, if that has not ended."""
        running = [*self._run.turn.prompts, *self._run.dropped] if self._run else []
        earlier = next(filter(prompt.repeats, (*running, *self.queue)), None)
        if earlier is not None:
            earlier.params, earlier.is_inherited = prompt.params, False  # It has headers again.
            self.start()
        return earlier

    def enqueue(self, prompt: Prompt) -> None:
        if len(self.queue) >= MAX_QUEUED_MESSAGES:
            raise RequestError(f"{MAX_QUEUED_MESSAGES} messages are waiting. Wait, or abort.")
        self._session.record(prompt.accepted)
        self._insert(prompt)
        self._session.emit(QueueChanged())
        self.start()

    def remove(self, prompts: Iterable[Prompt]) -> None:
        """End waiting messages as aborted."""
        for prompt in list(prompts):
            self.queue.remove(prompt)
            self._session.record(MessageEnded(prompt.id, aborted=True))
            self._session.emit(QueueChanged())
            prompt.ended.set_result(TurnEnding(aborted=True))

    def restore(self) -> None:
        """Queue the messages that wait in a conversation which was just read. None starts yet."""
        self.set_aside("stop")
        for accepted in self._session.conversation.backlog.waiting.values():
            self._insert(Prompt.stored(self._session.id, accepted))

    def start(self, interrupted: InterruptedCalls | None = None) -> None:
        """Start the next turn, if none runs. With `interrupted`, continue the one on record."""
        session = self._session
        if self._run is not None or self.are_set_aside:
            return
        if interrupted is not None:
            running = session.conversation.backlog.running.values()
            prompts = [Prompt.stored(session.id, accepted) for accepted in running]
        elif self.queue:
            prompts = [self.queue.popleft()]
            session.emit(QueueChanged())
        else:
            return
        self._run = _Run(Turn(session, self.compactor, prompts, self._take_urgent, interrupted))
        mending = session.shared.background.start(self._mend_after(self._run))
        mending.add_done_callback(partial(self._end, self._run))

    def stop(self, reason: AbortReason, cause: StopReason) -> None:
        """End the turn and drop the waiting messages, at once and without any I/O."""
        if (run := self._run) is not None and not self.are_set_aside:
            for prompt in self.queue:
                self._session.record(MessageEnded(prompt.id, aborted=True))
            self._halt(run, reason, cause)

    def set_aside(self, cause: StopReason) -> None:
        """Stop working, and leave the turn and the waiting messages on record for a resume."""
        self.are_set_aside = True
        self._session.permissions.forget_all()
        if self._run is not None:
            self._halt(self._run, None, cause)
        while self.queue:
            self.queue.pop().ended.set_result(TurnEnding(aborted=True))

    async def stopped(self) -> None:
        """Wait until the turn that runs now is over, and the session has said so."""
        if self._run is not None:
            await self._run.over.wait()

    async def end_on_record(self, ending: TurnEnding) -> None:
        """Give each open call its result from the ledger, and end the messages of the turn."""
        session = self._session
        await repair(session.conversation, session.shared, session.emit)
        backlog = session.conversation.backlog
        if (ending.aborted or ending.error) and backlog.executed:
            # The user saw no answer and may ask again. The model's repeat must not run twice.
            await session.log.flush()
            await asyncio.gather(*map(session.shared.engine.note_missed, set(backlog.executed)))
        for accepted in list(backlog.running.values()):
            outcome = (ending.response, ending.error) if accepted.digest else ()
            session.record(MessageEnded(accepted.message_id, ending.aborted, *outcome))

    def _insert(self, prompt: Prompt) -> None:
        urgent = sum(each.is_urgent for each in self.queue)
        self.queue.insert(urgent if prompt.is_urgent else len(self.queue), prompt)

    def _take_urgent(self) -> list[Prompt]:
        return [self.queue.popleft() for _ in range(sum(each.is_urgent for each in self.queue))]

    def _halt(self, run: _Run, reason: AbortReason | None, cause: StopReason) -> None:
        run.aborted = run.aborted or reason
        run.dropped += self.queue
        self.queue.clear()
        run.work.cancel()
        run.turn.stop(cause)

    async def _mend_after(self, run: _Run) -> None:
        session = self._session
        await asyncio.wait([run.work])
        run.turn.stop("stop")
        if run.work.cancelled() and not run.aborted:  # It was set aside, or the loop is closing.
            self.set_aside("shutdown")
            return
        failure = None if run.work.cancelled() else run.work.exception()
        error = _describe(failure, run) if failure and not run.aborted else None
        run.ending = TurnEnding(bool(run.aborted), run.turn.response, error, cause=failure)
        for prompt in run.turn.unheard:
            session.record(MessageEnded(prompt.id, aborted=True))
        await self.end_on_record(run.ending)
        if run.aborted:
            session.emit(Abort(run.aborted))
        await session.log.flush()

    def _end(self, run: _Run, mending: asyncio.Task[None]) -> None:
        session, ending = self._session, run.ending or TurnEnding(aborted=True)
        ending.aborted |= bool(run.aborted)
        if mending.cancelled() or mending.exception():
            self.set_aside("shutdown")  # Nobody knows how much of the ending is stored.
        if not mending.cancelled() and (failure := mending.exception()) and not ending.aborted:
            ending.error = ending.error or _describe(failure, run)
            ending.cause = ending.cause or failure
        if ending.error is not None:
            ending.event_id = session.emit(ending.error).id
        if ending.aborted or not self.queue:
            idle = session.emit(SessionIdle(ending.aborted or None))
            ending.event_id = ending.event_id or idle.id
        for prompt in run.turn.prompts:
            prompt.ended.set_result(ending)
        for prompt in run.dropped:
            prompt.ended.set_result(replace(ending, aborted=ending.error is None, response=None))
        self._run = None
        run.over.set()
        self.start()


def _describe(failure: BaseException, run: _Run) -> SessionError:
    message_id = run.turn.prompts[-1].id
    if not isinstance(failure, CounterfoilError):
        log.error("A turn failed", exc_info=failure)
        text = f"An internal error ({type(failure).__name__}). The runtime's log has the details."
        return SessionError("internal", text, None, message_id)
    kind = next((n for error, n in _ERROR_TYPES.items() if isinstance(failure, error)), "session")
    status = failure.status_code if isinstance(failure, ModelError) else None
    return SessionError(kind, str(failure), status, message_id)
