"""A call that cannot simply start: it repeats an operation, continues one, or needs approval."""

import asyncio
from collections.abc import Callable

from counterfoil.engine.asking import Asking
from counterfoil.engine.execution import Execution, Executions
from counterfoil.engine.finding import find_by_other_digests, find_by_own_digests
from counterfoil.engine.journal import Record
from counterfoil.engine.payloads import say_if_redacted
from counterfoil.engine.recovery import Recovery
from counterfoil.engine.rounds import Round, can_take, read_round
from counterfoil.engine.similar import may_be_similar, warn_if_similar
from counterfoil.engine.starting import Start
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.conditions import StopReason, may_join
from counterfoil.operations.evidence import Fact, Outcome
from counterfoil.operations.lookups import seconds_to_settle
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import (
    Step,
    is_same_call,
    judge_elsewhere,
    judge_keyed_repeat,
    judge_repeat,
    may_continue,
    may_resend_for_repeat,
)
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import SourceError

_FIRST_POLL_S, _LONGEST_POLL_S = 0.005, 0.1
# A live owner notes within milliseconds that it handed a reply over. This is how long it may take.
_HAND_OVER_POLLS = 10
# The call has already waited for a commit to fail.
_READING_S = 2.0


class Repeat:
    """Reads the ledger and takes one step, until the call is answered or has its own execution."""

    def __init__(
        self,
        executions: Executions,
        recovery: Recovery,
        waiter: Waiter,
        failure: LedgerError | None,
    ) -> None:
        """With a `failure`, the ledger could not be written, and the call is only answered."""
        self._executions = executions
        self._recovery = recovery
        self._core = executions.core
        self._waiter = waiter
        self._policy = waiter.treatment.policy
        self._round: Round | None = read_round(waiter.call.extra)
        self._keyed = False
        self._looked_up: set[str] = set()
        self._person = Asking(waiter)
        self._overtaken = self._refreshed = False
        self._polls = 0
        self._joined: Record | None = None
        self._seen: Operation | None = None
        self._unrecorded_id, waiter.operation_id = waiter.operation_id if failure else None, None
        self._task = self._core.background.start(self._run(failure))
        waiter.on_stop = self._stop

    @property
    def _bound(self) -> bool:
        """The call belongs to one certain operation, whatever a new call would be told."""
        return self._keyed or self._overtaken or self._joined is not None

    def _stop(self, waiter: Waiter, reason: StopReason) -> None:
        self._task.cancel()
        if self._joined is not None:
            waiter.leave(self._joined, reason)

    async def _run(self, failure: LedgerError | None) -> None:
        try:
            try:
                while failure is None and not await self._step():
                    pass
            except LedgerError as error:
                failure = error
            if failure is not None:
                await self._answer_by_reading(failure)
        except Exception as error:
            cause = failure or error
            earlier = self._joined.operation if self._joined else self._seen
            if earlier is None or earlier.outcome is Outcome.NOT_EXECUTED:
                self._waiter.answer(answers.unjudged(cause))
            else:
                self._waiter.answer(answers.describe(earlier, None, cause, repeat=True))
            if not isinstance(error, LedgerError | SourceError | TimeoutError):
                raise

    async def _step(self) -> bool:
        """True once the call is dealt with."""
        waiter = self._waiter
        await self._core.journal.flush()
        if waiter.digests_may_change:
            await self._read_verdicts()
        earlier = await self._find()
        if self._round is not None and not (earlier and self._is_same_call(earlier)):
            why = "The requestState belongs to no such call. Make the call again without it."
            waiter.answer(answers.invalid(why))
            return True
        if earlier is None:
            warned = may_be_similar(waiter) and await warn_if_similar(waiter)
            return warned or await self._start(None)
        if not self._is_here(earlier):
            return await self._meet_other_destination(earlier)
        if self._keyed and not self._is_same_call(earlier):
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
        if step is Step.RESEND:
            return await self._resend(earlier)
        if step is Step.RUN:
            return await self._run_anew(earlier)
        if not self._bound and await self._yields(earlier, step):
            return False
        await self._tell(earlier, step)
        return True

    async def _find(self) -> Operation | None:
        ledger, waiter = self._core.ledger, self._waiter
        self._keyed = waiter.identity.key_digest is not None or self._round is not None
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
        own = await find_by_own_digests(waiter)
        if own is not None and self._judge(own) is not Step.RUN:
            return own
        # Whichever of the others stands in the call's way comes first.
        others, keyed = await find_by_other_digests(waiter), self._keyed
        for earlier, identity in others:
            self._keyed = identity.key_digest is not None
            if self._judge(earlier) is not Step.RUN:
                return earlier
        self._keyed = keyed
        followed = (
            earlier
            for earlier, identity in others
            if self._is_here(earlier) and (identity.key_digest is not None) == keyed
        )
        return own or next(followed, None)

    def _judge(self, earlier: Operation) -> Step:
        waiter, policy = self._waiter, self._policy
        now, here = self._core.clock.now_for(earlier.outcome_at), self._is_here(earlier)
        looked_up = earlier.id in self._looked_up or not here
        if self._bound:
            step = judge_keyed_repeat(earlier, looked_up=looked_up)
        else:
            step = judge_repeat(earlier, policy, now, looked_up=looked_up)
        if not here:
            destination = waiter.destination or ""
            return judge_elsewhere(earlier, step, destination, policy, now, keyed=self._bound)
        # A key says "this very operation". Without one, the hold must be over first.
        wanted = self._keyed and step is Step.HOLD if self._bound else step is Step.RUN
        if wanted and self._joined is None and self._round is None:
            identities, now = waiter.identities, self._core.now()
            if may_resend_for_repeat(earlier, identities, waiter.effect, policy, now):
                return Step.RESEND
        return step

    def _is_here(self, earlier: Operation) -> bool:
        return self._core.destinations.sameness(self._waiter.server, earlier) == "same"

    def _is_same_call(self, earlier: Operation) -> bool:
        return is_same_call(earlier, self._waiter.identities)

    async def _read_verdicts(self) -> None:
        """A person may have decided about a destination a moment ago, in another process."""
        self._refreshed = True
        await self._core.destinations.refresh()
        self._waiter.identify()

    async def _meet_other_destination(self, earlier: Operation) -> bool:
        waiter, destinations = self._waiter, self._core.destinations
        if not self._refreshed:
            await self._read_verdicts()
            return False
        if self._judge(earlier) is Step.RUN:
            return await self._run_anew(earlier)
        record = Record(earlier)
        question = destinations.ask_about(waiter.server, record)
        await self._core.journal.saved(record)
        waiter.answer(answers.other_destination(earlier, question))
        return True

    async def _run_anew(self, earlier: Operation) -> bool:
        """An answer to a question belongs to its operation, so it can start no other."""
        if self._round is None:
            return await self._start(earlier)
        await self._tell(earlier, Step.RUN)
        return True

    async def _start(self, earlier: Operation | None) -> bool:
        def may_run(latest: Operation) -> bool:
            return self._judge(latest) is Step.RUN

        start = Start(self._executions, self._waiter, self._person, may_run, keyed=self._keyed)
        return await start.after(earlier, overtaken=self._overtaken)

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

    async def _answer_by_reading(self, failure: LedgerError) -> None:
        """A ledger that is locked or full can still say whether the call repeats another."""
        waiter = self._waiter
        async with asyncio.timeout(_READING_S):
            earlier = await self._find()
            # A commit that failed may have landed, so what is found may be this very call.
            if earlier is None or earlier.id == self._unrecorded_id:
                waiter.answer(answers.unsent(failure))
            elif not self._is_here(earlier) or (self._keyed and not self._is_same_call(earlier)):
                waiter.answer(answers.unjudged(failure))
            elif (step := self._judge(earlier)) in (Step.REPLAY, Step.TELL, Step.HOLD):
                await self._tell(earlier, step)
            elif step is Step.RUN:
                waiter.answer(answers.unsent(failure))
            else:
                waiter.answer(answers.describe(earlier, None, failure, repeat=True))

    async def _tell(self, earlier: Operation, step: Step) -> None:
        policy, now, keyed = self._policy, self._core.clock.now_for(earlier.outcome_at), self._keyed
        reply = await self._core.stored_reply(earlier)
        if step is Step.REPLAY and reply is not None:
            answer = say_if_redacted(answers.replayed(earlier, reply, policy, now, keyed=keyed))
        elif step is Step.REPLAY or step is Step.TELL:
            answer = answers.settled_earlier(earlier, reply, policy, now, keyed=keyed)
        elif self._bound:
            wait_s = seconds_to_settle(earlier, policy, now)
            answer = answers.describe(earlier, reply, repeat=True, settles_in_s=wait_s)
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

    # Sending the same operation again

    def _answers_question(self, earlier: Operation) -> bool:
        if self._round is not None:
            return may_continue(earlier, self._round.number)
        # A server that gave no state of its own gets none back from some callers.
        answered = "inputResponses" in self._waiter.call.extra and self._is_same_call(earlier)
        return answered and self._joined is None and may_continue(earlier, earlier.rounds)

    async def _continue(self, earlier: Operation) -> bool:
        """Send the next round of input."""
        return await self._resume(earlier, lambda latest: may_continue(latest, earlier.rounds))

    async def _resend(self, earlier: Operation) -> bool:
        if earlier.id in self._executions.by_id:  # Its Stop or its loss is still being dealt with.
            await self._pause()
            return False

        def may_resend(latest: Operation) -> bool:
            return latest.attempts == earlier.attempts and self._judge(latest) is Step.RESEND

        return await self._resume(earlier, may_resend, for_repeat=True)

    async def _resume(
        self, earlier: Operation, allowed: Callable[[Operation], bool], *, for_repeat: bool = False
    ) -> bool:
        waiter = self._waiter
        await waiter.server.source.connect(waiter.call.caller)
        extra = waiter.call.extra if self._round is None else self._round.extra
        execution = Execution(self._executions, waiter, Record(earlier), extra)
        evidence = [waiter.arrival(Fact.JOINED), execution.prepare()]
        evidence[1].for_repeat = for_repeat
        # From here Stop must not interrupt: the execution records it, once the attempt is claimed.
        waiter.on_stop = None
        record = await self._core.journal.amend(
            earlier.id, lambda latest: evidence if allowed(latest) else []
        )
        if record is None:
            waiter.on_stop = self._stop
            return not waiter.is_waiting
        waiter.counted, waiter.operation_id = True, earlier.id
        execution.resume(record)
        return True
