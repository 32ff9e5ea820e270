"""A call that cannot simply start: it repeats an operation, continues one, or needs approval."""

import asyncio
from contextlib import suppress

from counterfoil.engine.asking import Asking
from counterfoil.engine.execution import Execution, Executions
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.recovery import Recovery
from counterfoil.engine.rounds import Round, can_take, read_round
from counterfoil.engine.similar import may_be_similar, warn_if_similar
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.conditions import StopReason, may_join
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import (
    Step,
    is_approved,
    is_same_call,
    judge_keyed_repeat,
    judge_repeat,
    may_continue,
)
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import SourceError

_FIRST_POLL_S, _LONGEST_POLL_S = 0.005, 0.1
# A live owner notes within milliseconds that it handed a reply over. This is how long it may take.
_HAND_OVER_POLLS = 10


class Repeat:
    """Reads the ledger and takes one step, until the call is answered or has its own execution."""

    def __init__(self, executions: Executions, recovery: Recovery, waiter: Waiter) -> None:
        self._executions = executions
        self._recovery = recovery
        self._core = executions.core
        self._waiter = waiter
        self._policy = waiter.treatment.policy
        self._round: Round | None = read_round(waiter.call.extra)
        self._keyed = waiter.identity.key_digest is not None or self._round is not None
        self._looked_up: set[str] = set()
        self._person = Asking(waiter)
        self._overtaken = False
        self._polls = 0
        self._joined: Record | None = None
        self._seen: Operation | None = None
        self._task = self._core.background.start(self._run())
        waiter.on_stop = self._stop

    @property
    def _bound(self) -> bool:
        """The call belongs to one certain operation, whatever a new call would be told."""
        return self._keyed or self._overtaken or self._joined is not None

    def _stop(self, waiter: Waiter, reason: StopReason) -> None:
        self._task.cancel()
        if self._joined is not None:
            waiter.leave(self._joined, reason)

    async def _run(self) -> None:
        try:
            while not await self._step():
                pass
        except Exception as error:
            earlier = self._joined.operation if self._joined else self._seen
            if earlier is None or earlier.outcome is Outcome.NOT_EXECUTED:
                self._waiter.answer(answers.unjudged(error))
            else:
                self._waiter.answer(answers.describe(earlier, None, error, repeat=True))
            if not isinstance(error, LedgerError | SourceError):
                raise

    async def _step(self) -> bool:
        """True once the call is dealt with."""
        waiter = self._waiter
        await self._core.journal.flush()
        earlier = await self._find()
        if self._round is not None and (
            earlier is None or not is_same_call(earlier, self._waiter.identity)
        ):
            why = "The requestState belongs to no such call. Make the call again without it."
            waiter.answer(answers.invalid(why))
            return True
        if earlier is None:
            warned = may_be_similar(waiter) and await warn_if_similar(waiter)
            return warned or await self._start(None)
        if self._keyed and not is_same_call(earlier, self._waiter.identity):
            waiter.answer(answers.key_conflict(earlier))
            return True
        self._seen = earlier
        if self._answers_question(earlier):
            return await self._continue(earlier)
        step = self._judge(earlier)
        if step is Step.JOIN:
            return await self._join(earlier)
        if step is Step.LOOK_UP:
            self._looked_up.add(earlier.id)
            await self._executions.lookups.look_up(earlier.id, waiter.server, waiter.call.caller)
            return False
        if step is Step.RUN and self._round is None:
            return await self._start(earlier)
        if not self._bound and await self._yields(earlier, step):
            return False
        await self._tell(earlier, step)
        return True

    async def _find(self) -> Operation | None:
        ledger, waiter = self._core.ledger, self._waiter
        if self._joined is not None:
            joined = await ledger.get(self._joined.operation.id)
            if joined is not None and joined.outcome is not Outcome.NOT_EXECUTED:
                return joined
            waiter.leave(self._joined, "it did not execute, so the call starts anew")
            self._joined = None
        if (answered := waiter.answered_meanwhile()) is not None:
            self._overtaken = True
            return await ledger.get(answered)
        if self._round is not None:
            return await ledger.get(self._round.operation_id)
        identity = waiter.identity
        if identity.key_digest is not None:
            earlier = await ledger.by_key(identity.key_digest)
            if earlier is None and identity.has_two_keys:
                second = identity.fingerprint
                return await ledger.by_guard(second) or await ledger.by_key(second)
            return earlier
        earlier = await ledger.by_guard(identity.fingerprint)
        # A call that is never held still looks for the approval of its like.
        if earlier is None or waiter.matches_earlier or earlier.outcome is Outcome.NOT_EXECUTED:
            return earlier
        return None

    def _judge(self, earlier: Operation) -> Step:
        looked_up = earlier.id in self._looked_up
        if self._bound:
            return judge_keyed_repeat(earlier, looked_up=looked_up)
        return judge_repeat(earlier, self._policy, self._core.now(), looked_up=looked_up)

    # Answering from the record

    async def _yields(self, earlier: Operation, step: Step) -> bool:
        """Whether the earlier operation may stand aside after all, so that we should look again."""
        core = self._core
        if step is Step.REPLAY:
            owner = earlier.owner or ""
            handing_over = (
                earlier.waiting and not earlier.handed_over and owner != core.ledger.owner
            )
            if (
                handing_over
                and self._polls < _HAND_OVER_POLLS
                and await core.ledger.is_alive(owner)
            ):
                await self._pause()
                return True
            return False
        # A release is for doubt, not for an effect that is known.
        return step is Step.HOLD and await self._person.releases(earlier)

    async def _tell(self, earlier: Operation, step: Step) -> None:
        policy, now, keyed = self._policy, self._core.now(), self._keyed
        reply = await self._core.stored_reply(earlier)
        if step is Step.REPLAY and reply is not None:
            answer = answers.replayed(earlier, reply, policy, now, keyed=keyed)
        elif step is Step.REPLAY or step is Step.TELL:
            answer = answers.settled_earlier(earlier, reply, policy, now, keyed=keyed)
        elif self._bound:
            answer = answers.describe(earlier, reply, repeat=True)
        else:
            answer = answers.held(earlier, policy, now, reply)
        self._waiter.answer(answer, Record(earlier))

    # Joining

    async def _join(self, earlier: Operation) -> bool:
        waiter = self._waiter
        execution = self._executions.by_id.get(earlier.id)
        if execution is not None and execution.others_check is not None:
            await asyncio.wait([execution.others_check])
            return False
        if execution is not None and may_join(execution) and self._joined is None:
            execution.join(waiter)
            return True
        if execution is None:
            # Our own execution may have ended since the ledger was read.
            ended_here = earlier.owner == self._core.ledger.owner and earlier.awaiting != "input"
            if await self._recovery.recover(earlier.id) or ended_here:
                return False
        elif execution.record.operation.outcome is not Outcome.PENDING:
            return False
        if earlier.awaiting == "input" or earlier.awaiting == "task":
            reply = await self._core.stored_reply(earlier)
            if reply is not None and (reply.kind != "task" or can_take(waiter.call, reply.body)):
                self._waiter.answer(
                    Answer(Verdict.REPLY, earlier, reply, replayed=True), Record(earlier)
                )
                return True
        if self._joined is None:
            self._joined = Record(earlier)
            waiter.arrive(self._joined, Fact.JOINED)
            self._core.journal.save(self._joined)
            waiter.start_timeout(self._time_out)
        await self._pause()
        return False

    def _time_out(self, _: Waiter) -> None:
        if self._joined is not None:
            self._stop(self._waiter, "timeout")
            self._waiter.answer(answers.describe(self._joined.operation, repeat=True), self._joined)

    async def _pause(self) -> None:
        self._polls += 1
        await asyncio.sleep(min(_FIRST_POLL_S * self._polls, _LONGEST_POLL_S))

    # The next round of input

    def _answers_question(self, earlier: Operation) -> bool:
        if self._round is not None:
            return may_continue(earlier, self._round.number)
        # A server that gave no state of its own gets none back from some callers.
        answered = "inputResponses" in self._waiter.call.extra and is_same_call(
            earlier, self._waiter.identity
        )
        return answered and self._joined is None and may_continue(earlier, earlier.rounds)

    async def _continue(self, earlier: Operation) -> bool:
        waiter = self._waiter
        await waiter.server.source.connect(waiter.call.caller)
        extra = waiter.call.extra if self._round is None else self._round.extra
        execution = Execution(self._executions, waiter, Record(earlier), extra)
        evidence = [waiter.arrival(Fact.JOINED), execution.prepare()]
        # From here Stop must not interrupt: the execution records it, once the round is claimed.
        waiter.on_stop = None
        record = await self._core.journal.amend(
            earlier.id, lambda latest: evidence if may_continue(latest, earlier.rounds) else []
        )
        if record is None:
            waiter.on_stop = self._stop
            return not waiter.is_waiting
        waiter.counted, waiter.operation_id = True, earlier.id
        execution.resume(record)
        return True

    # Starting anew

    async def _start(self, earlier: Operation | None) -> bool:
        waiter, core = self._waiter, self._core
        if self._policy.approve and waiter.approved_by is None:
            if earlier is not None and is_approved(earlier, waiter.identity, core.now()):
                if not await self._supersede(earlier):
                    return False
                waiter.approved_by = await self._approver_of(earlier)
            else:
                return await self._seek_approval(earlier)
        elif earlier is not None and not await self._supersede(earlier):
            return False
        if not self._overtaken and waiter.answered_meanwhile() is not None:
            return False
        Execution(self._executions, waiter, waiter.new_record(earlier), waiter.call.extra).begin()
        return True

    async def _supersede(self, earlier: Operation) -> bool:
        """Of the calls that may run in its place, one wins. The others then find the winner."""
        evidence = self._waiter.evidence(Fact.SUPERSEDED)
        evidence.outcome = Outcome.NOT_EXECUTED if self._keyed else None

        def decide(latest: Operation) -> list[Evidence]:
            unchanged = latest.superseded == earlier.superseded and not latest.key_passed_on
            return [evidence] if unchanged and self._judge(latest) is Step.RUN else []

        return await self._core.journal.amend(earlier.id, decide) is not None

    async def _approver_of(self, earlier: Operation) -> str:
        history = await self._core.ledger.history(earlier.id)
        people = [entry.by for entry in history.evidence if entry.by] if history else []
        return people[-1] if people else "a person"

    async def _seek_approval(self, earlier: Operation | None) -> bool:
        waiter, call = self._waiter, self._waiter.call
        choice = await self._person.approves()
        if choice == "once":
            waiter.approved_by = call.caller.principal
            return False
        if earlier is not None:
            if (
                choice is None
                and earlier.awaiting == "approval"
                and is_same_call(earlier, self._waiter.identity)
            ):
                self._waiter.answer(answers.describe(earlier, repeat=True), Record(earlier))
                return True
            if not await self._supersede(earlier):
                return False
        record = waiter.new_record(earlier)
        cause = None if choice is None else SourceError("a person declined it")
        kind = Fact.APPROVAL_ASKED if cause is None else Fact.UNSENT
        record.add(Evidence(kind, self._core.now(), detail=str(cause) if cause else None))
        with suppress(TakenError):
            await self._core.journal.saved(record)
            waiter.answer(answers.describe(record.operation, None, cause), record)
            return True
        waiter.counted = False
        return False
