"""One operation from its intent to its answer, in the process that owns it.

Nothing is sent but by `_send`, and for anything but a read that runs only once the attempt's intent
is durable. A call that goes well runs on callbacks alone; tasks are for when something goes wrong.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from counterfoil.engine import answers
from counterfoil.engine.calls import Answer, StopReason, Verdict
from counterfoil.engine.core import Core
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.payloads import to_store
from counterfoil.engine.rounds import mark_question
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.decisions import may_dispatch, may_resend, may_send
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.identity import with_key
from counterfoil.operations.policy import Effect
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Attempt, Channel, Reply, SourceError, ToolRequest

# A closed HTTP stream may be a network drop whose call is about to come again.
REISSUE_GRACE_S = 2.0
# How long work that nobody waits for may run, and a cancelled call is listened to.
LISTEN_S = 3600.0
# Most servers never answer a cancelled call, so only the latest are listened to.
MAX_LISTENING = 1000
# Stop asks the ledger whether another process waits too, and must not hang if it is down.
_STOP_CHECK_S = 0.5
_MAX_REPLIES = 8


class Flights:
    """The flights of one engine."""

    def __init__(self, core: Core, lookups: Lookups, on_taken: Callable[[Waiter], None]) -> None:
        self.core = core
        self.lookups = lookups
        self.on_taken = on_taken
        """Takes over a call whose key or fingerprint turns out to have an operation already."""
        self.by_id: dict[str, Flight] = {}
        self.by_claim: dict[str, Flight] = {}
        """By fingerprint and by key digest."""
        self.listening: dict[Flight, None] = {}


class Flight:
    """It is also the `Listener` of its attempts, of which at most one is open."""

    __slots__ = (
        "_attempt",
        "_cause",
        "_core",
        "_first",
        "_flights",
        "_number",
        "_replies",
        "_reply",
        "_request",
        "_retried",
        "_sent",
        "_timer",
        "_waiters",
        "record",
        "stopping",
    )

    def __init__(
        self, flights: Flights, first: Waiter, record: Record, extra: Mapping[str, Raw]
    ) -> None:
        self._flights = flights
        self._core = flights.core
        self._first = first
        self._waiters = [first]
        self.record = record
        self.stopping: asyncio.Task[None] | None = None
        """Set while Stop decides whether to cancel."""
        call, operation = first.call, record.operation
        arguments, key = call.arguments, operation.destination_key
        key_argument = first.treatment.policy.key_argument
        if key is not None and key_argument is not None and first.identity.given_key is None:
            arguments = with_key(arguments, key_argument, key)
        self._request = ToolRequest(call.tool, arguments, extra, call.caller, operation.id, key)
        self._attempt: Attempt | None = None
        self._sent = self._retried = False
        self._number = self._replies = 0
        self._reply: Reply | None = None
        self._cause: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def first(self) -> Waiter:
        return self._first

    @property
    def channel(self) -> Channel | None:
        return self._waiters[0].call.channel if self._waiters else None

    @property
    def joinable(self) -> bool:
        operation = self.record.operation
        if self.stopping is not None or operation.awaiting is not None:
            return False
        return operation.outcome is Outcome.PENDING or bool(self._waiters)

    @property
    def _active(self) -> bool:
        return self._flights.by_id.get(self._request.operation_id) is self

    @property
    def _detaches(self) -> bool:
        return self._first.treatment.policy.on_stop == "detach"

    # Starting

    def begin(self) -> None:
        """Start a new operation."""
        first = self._first
        self._register()
        if first.unreachable is None and first.server.source.is_ready(first.call.caller):
            self.record.add(self.prepare())
        if first.effect == "read":
            self._core.journal.save_soon(self.record)
            self._created(None)
        else:
            self._core.journal.save(self.record, self._created)

    def resume(self, record: Record) -> None:
        """Send the next round, whose `prepare` evidence the record holds durably."""
        self.record, self._number = record, record.operation.attempts
        self._register()
        if (reason := self._first.stop_reason) is not None:
            self._leave(self._first, reason)
        self._send()

    def prepare(self) -> Evidence:
        if (tracer := self._core.tracer) is None:
            attempt = self._first.server.source.prepare(self._request, self)
        else:
            attempt = tracer.prepare(self._first, self.record.operation, self._request, self)
        self._attempt = attempt
        self._sent, self._number = False, self.record.operation.attempts + 1
        now, owner = self._core.now(), self._core.ledger.owner
        return Evidence(Fact.DISPATCHED, now, attempt.request_id, attempt.protocol_version, owner)

    def join(self, waiter: Waiter) -> None:
        waiter.arrive(self.record, Fact.JOINED)
        waiter.on_stop = self._leave
        self._waiters.append(waiter)
        self._core.journal.save_soon(self.record)
        self._set_timer(None)
        self._start_timeout(waiter)

    def _register(self) -> None:
        operation, flights = self.record.operation, self._flights
        flights.by_id[operation.id] = self
        if operation.fingerprint:
            flights.by_claim[operation.fingerprint] = self
        if operation.key_digest is not None:
            flights.by_claim[operation.key_digest] = self
        self._first.on_stop = self._leave

    def _created(self, error: Exception | None) -> None:
        if error is None:
            if self._attempt is not None:
                self._send()
            elif self._active:
                self._core.spawn(self._dispatch())
        elif isinstance(error, TakenError):
            waiters, self._waiters, self._attempt = self._waiters, [], None
            self._retire()
            for waiter in waiters:
                waiter.counted, waiter.operation_id = False, None
                self._flights.on_taken(waiter)
        else:
            # The commit may have landed, so it is followed by the truth: nothing was sent.
            self._withdraw(error)
            self._note(Fact.UNSENT, error)
            waiters, self._waiters = self._waiters, []
            self._retire()
            for waiter in waiters:
                waiter.answer(answers.refused(error, error))

    async def _dispatch(self) -> None:
        """Connect, then make the attempt that has not left yet."""
        try:
            if (unreachable := self._first.unreachable) is not None:
                raise unreachable
            await self._first.server.source.connect(self._request.caller)
        except SourceError as error:
            self._end_unsent(error)
            return
        if self._active and may_dispatch(self.record.operation):
            self._attempt_durably()
        else:
            self._end_unsent(self._cause or SourceError("the call was stopped before it was sent"))

    def _attempt_durably(self) -> None:
        self.record.add(self.prepare())
        self._commit(self._send)

    def _send(self, error: Exception | None = None) -> None:
        attempt, operation = self._attempt, self.record.operation
        if attempt is None:
            return
        if error is None and not may_send(operation, self._number):
            error = SourceError("the call was stopped before it was sent")
        leased = operation.effect == "read" or self._core.ledger.holds(operation.owner or "")
        if error is None and not leased:
            error = LedgerError("This process lost its lease on the ledger before sending.")
        if error is not None:
            self._withdraw(error)
            self._end_unsent(error)
            return
        self._sent = True
        if self._first.treatment.policy.timeout is not None:
            for waiter in self._waiters:
                self._start_timeout(waiter)
        attempt.send()

    # What the source reports

    def replied(self, reply: Reply) -> None:
        self._replies += 1
        if self._replies > _MAX_REPLIES:
            return
        self._attempt, self._sent = None, False
        operation, payload = self.record.operation, None
        if operation.effect != "read":
            if reply.kind == "input_required":
                question = mark_question(reply.body, operation.id, operation.rounds + 1)
                reply = Reply(reply.kind, question)
            redact = self._first.treatment.policy.redact
            payload = to_store(reply.body, redact, self._request.arguments)
        self.record.add(reply.as_evidence(self._core.now()), payload)
        if self._reply is None or self._reply.kind == "task":
            self._reply = reply
            self._commit(self._hand_over)
        else:
            self._core.journal.save(self.record)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self._withdraw(cause)
        if retry and not self._retried and self._active:
            self._retried, self._cause = True, cause
            self._core.spawn(self._dispatch())
        else:
            self._reply = reply
            self._end_unsent(cause)

    def lost(self, cause: SourceError) -> None:
        self._gone(Fact.LOST, cause)

    def ended(self) -> None:
        self._gone(Fact.WORKER_ENDED, None)

    def _gone(self, kind: Fact, cause: SourceError | None) -> None:
        self._attempt, self._sent = None, False
        self._cause = self._cause or cause
        wanted = self.record.operation.in_flight or self.record.operation.awaiting == "task"
        self._note(kind, cause)
        if wanted and self._active:
            self._core.spawn(self._reconcile())
        else:
            self._stop_listening()

    # Answering

    def _hand_over(self, error: Exception | None) -> None:
        reply, operation = self._reply, self.record.operation
        if reply is None:
            return
        in_doubt = reply.is_error and operation.outcome is not Outcome.FAILED
        if in_doubt and self._waiters and operation.effect != "read":
            self._core.spawn(self._reconcile())
            return
        waiters, self._waiters = self._waiters, []
        if reply.kind == "task" and operation.outcome is Outcome.PENDING and self._active:
            self._core.spawn(self._follow_task(reply.task_id or ""))
        else:
            self._retire()
        for waiter in waiters:
            waiter.answer(self._answer_with(reply, waiter, error), self.record)

    def _answer_with(self, reply: Reply, waiter: Waiter, error: Exception | None) -> Answer:
        operation, server = self.record.operation, waiter.server
        if reply.kind in ("input_required", "task"):
            return Answer(Verdict.REPLY, operation, reply, replayed=waiter is not self._first)
        if waiter is self._first:
            answer = Answer(Verdict.REPLY, operation, reply)
        else:
            policy, keyed = waiter.treatment.policy, waiter.identity.key_digest is not None
            answer = answers.replayed(operation, reply, policy, self._core.now(), keyed=keyed)
        if error is not None:
            answer.recorded, answer.cause = False, error
            answer.text = f"{answer.text} {answers.UNRECORDED.format(id=operation.id)}".lstrip()
        if server.source.take_restart_notice(waiter.call.caller):
            answer.text = f"{answer.text} {answers.RESTARTED.format(server=server.name)}".lstrip()
        return answer

    def _conclude(self, error: Exception | None = None, found: Reply | None = None) -> None:
        """Tell whoever still waits where the operation stands."""
        waiters, self._waiters = self._waiters, []
        self._retire()
        for waiter in waiters:
            self._describe_to(waiter, found or self._reply)

    def _describe_to(self, waiter: Waiter, reply: Reply | None) -> None:
        repeat = waiter is not self._first
        answer = answers.describe(self.record.operation, reply, self._cause, repeat=repeat)
        waiter.answer(answer, self.record)

    def _end_unsent(self, cause: BaseException) -> None:
        if self._active or self.record.operation.outcome is Outcome.UNCONFIRMED:
            self._cause = cause
            self._note(Fact.UNSENT, cause)
            self._commit(self._conclude)

    # When no reply comes

    async def _reconcile(self) -> None:
        """Ask the destination first. Send again only if that settles nothing and it is allowed."""
        found = None
        with suppress(LedgerError, SourceError):
            if self._first.effect != "read":
                found = await self._look_up()
            if self._reply is None and self._may_resend(self._first.effect):
                effect = await self._effect_after_reconnecting()
                if self._first.effect != "read":
                    await self._core.journal.refresh(self.record)
                if self._may_resend(effect):
                    self._cause = None
                    self._attempt_durably()
                    return
        if self._reply is None or self._reply.kind != "result":
            self._conclude(found=found)

    def _may_resend(self, effect: Effect) -> bool:
        policy, now = self._first.treatment.policy, self._core.now()
        wanted = self._active and bool(self._waiters) and self._attempt is None
        return wanted and may_resend(self.record.operation, effect, policy, now)

    async def _effect_after_reconnecting(self) -> Effect:
        first, caller = self._first, self._request.caller
        if not first.treatment.on_servers_word:
            await first.server.source.connect(caller)
            return first.effect
        tools = await first.server.source.discover(caller)
        latest = first.server.treatment_of(first.call.tool, tools.get(first.call.tool))
        same_key = latest.policy.key_argument == first.treatment.policy.key_argument
        return latest.effect if same_key else "write"

    async def _look_up(self) -> Reply | None:
        """Returns what the lookup found, if it found the effect."""
        core, server, caller = self._core, self._first.server, self._request.caller
        await core.journal.saved(self.record)
        if not self._flights.lookups.is_possible(self.record.operation, server, caller):
            return None
        await self._flights.lookups.look_up(self._request.operation_id, server, caller)
        await core.journal.refresh(self.record)
        if self._waiters and self.record.operation.reply == "lookup":
            history = await core.ledger.history(self._request.operation_id)
            if history is not None and history.reply is not None:
                return Reply("lookup", history.reply)
        return None

    async def _follow_task(self, task_id: str) -> None:
        try:
            while self._active and self.record.operation.awaiting == "task":
                polled = await self._first.server.source.poll_task(task_id, self._request.caller)
                if isinstance(polled, Reply):
                    self.replied(polled)
                    return
                await asyncio.sleep(polled)
        except SourceError as error:
            self.lost(error)
        self._retire()

    # Stop

    def _leave(self, waiter: Waiter, reason: StopReason) -> None:
        self._waiters.remove(waiter)
        if waiter.counted:
            waiter.leave(self.record, reason)
            self._after_leaving(reason)

    def _start_timeout(self, waiter: Waiter) -> None:
        timeout_s = waiter.treatment.policy.timeout
        if timeout_s is not None and waiter.timer is None:
            waiter.timer = self._core.loop.call_later(timeout_s, self._time_out, waiter, timeout_s)

    def _time_out(self, waiter: Waiter, timeout_s: float) -> None:
        """Like Stop, but this caller is still there to be told."""
        if waiter not in self._waiters or self._reply is not None:
            return
        waiter.leave(self.record, "timeout")
        self._cause = TimeoutError(f"no reply came within the timeout of {timeout_s:g} s")
        if self.record.operation.waiting or self._detaches:
            self._waiters.remove(waiter)
            self._describe_to(waiter, None)
        self._after_leaving("timeout")

    def _after_leaving(self, reason: StopReason) -> None:
        operation = self.record.operation
        if operation.waiting or self._reply is not None or self.stopping is not None:
            return
        if not self._sent:
            # A prepared attempt is withdrawn by `_send`, and a lost one is being reconciled.
            if self._attempt is None and operation.outcome is Outcome.PENDING:
                self._end_unsent(self._cause or SourceError("it was stopped before it was sent"))
        elif operation.effect == "read":
            self._cancel(reason)
        elif self._detaches:
            self._set_timer(LISTEN_S, self._cancel, "timeout")
            self._core.spawn(self._look_up_detached())
        elif reason == "dropped":
            self._set_timer(REISSUE_GRACE_S, self._after_leaving, "disconnect")
        elif self._first.server.shared:
            self.stopping = self._core.spawn(self._cancel_unless_joined_elsewhere(reason))
        else:
            self._cancel(reason)

    async def _look_up_detached(self) -> None:
        with suppress(LedgerError):
            await self._look_up()

    async def _cancel_unless_joined_elsewhere(self, reason: StopReason) -> None:
        """A read of the ledger tells, so the usual Stop does not wait for a commit."""
        saved = self.record.saved
        with suppress(LedgerError, TimeoutError):
            async with asyncio.timeout(_STOP_CHECK_S):
                stored = await self._core.ledger.get(self._request.operation_id)
                if stored is not None and stored.sequence != saved:
                    await self._core.journal.refresh(self.record)
        self.stopping = None
        if not self.record.operation.waiting:
            self._cancel(reason)
        elif self._reply is None:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                self._describe_to(waiter, None)

    def _cancel(self, reason: str) -> None:
        attempt = self._attempt
        if attempt is None or not self._sent or not self.record.operation.in_flight:
            return
        self._note(Fact.CANCEL_SENT, reason)
        self._listen_on()
        attempt.cancel(reason)
        server, caller = self._first.server, self._request.caller
        if self._waiters or self._flights.lookups.is_possible(
            self.record.operation, server, caller
        ):
            self._core.spawn(self._reconcile())
        else:
            self._core.journal.save(self.record)
            self._retire()

    def react_to_others(self) -> None:
        """Act on what was just read from the ledger: a halt, or the last other waiter's Stop."""
        operation = self.record.operation
        if operation.halted:
            self._cause = SourceError("an operator stopped the call")
            for waiter in self._waiters:
                waiter.leave(self.record, "stop")
            if self._sent:
                self._cancel("stop")
            elif operation.awaiting == "task":
                self.lost(self._cause)
            else:
                self._after_leaving("stop")
        elif operation.waiting:
            self._set_timer(None)
        elif operation.stopped and self._timer is None:
            self._after_leaving("stop")

    def shut_down(self) -> None:
        """The engine is closing: record what is unfinished, and tell whoever waits."""
        cause = SourceError("counterfoil shut down before the call ended")
        attempt, operation = self._attempt, self.record.operation
        if self._reply is not None and self._reply.kind == "result":
            self._hand_over(None)
        elif attempt is not None and not self._sent:
            self._withdraw(cause)
        elif attempt is not None and operation.in_flight and not self._detaches:
            self._note(Fact.CANCEL_SENT, "shutdown")
            attempt.cancel("shutdown")
        if self._active and self.record.operation.outcome is Outcome.PENDING:
            self._note(Fact.LOST if self.record.operation.exposed else Fact.UNSENT, cause)
        self._cause = self._cause or cause
        self._conclude()
        self._stop_listening()

    # Bookkeeping

    def _commit(self, then: Callable[[Exception | None], None]) -> None:
        if self._first.effect == "read":
            self._core.journal.save_soon(self.record)
            then(None)
        else:
            self._core.journal.save(self.record, then)

    def _note(self, kind: Fact, cause: object, request_id: str | int | None = None) -> None:
        detail = None if cause is None else storable(str(cause))
        self.record.add(Evidence(kind, self._core.now(), request_id, detail=detail))
        self._core.journal.save_soon(self.record)

    def _withdraw(self, cause: BaseException) -> None:
        """The open attempt is certain not to have run."""
        if self._attempt is not None:
            self._note(Fact.UNSENT, cause, self._attempt.request_id)
            self._attempt, self._sent = None, False

    def _set_timer(
        self, delay_s: float | None, then: Callable[..., None] | None = None, *arguments: object
    ) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if delay_s is not None and then is not None:
            self._timer = self._core.loop.call_later(delay_s, then, *arguments)

    def _listen_on(self) -> None:
        listening = self._flights.listening
        listening[self] = None
        self._set_timer(LISTEN_S, self._stop_listening)
        if len(listening) > MAX_LISTENING:
            next(iter(listening))._stop_listening()

    def _stop_listening(self) -> None:
        self._flights.listening.pop(self, None)
        self._set_timer(None)
        attempt, self._attempt, self._sent = self._attempt, None, False
        if attempt is not None:
            attempt.abandon()

    def _retire(self) -> None:
        """No caller is served from here any more. A cancelled attempt is still listened to."""
        flights, operation = self._flights, self.record.operation
        if self._attempt is None and self._timer is not None:
            self._stop_listening()
        if not self._active:
            return
        del flights.by_id[operation.id]
        for claim in (operation.fingerprint, operation.key_digest):
            if claim and flights.by_claim.get(claim) is self:
                del flights.by_claim[claim]
        if operation.outcome is Outcome.UNCONFIRMED:
            flights.lookups.pursue(operation, self._first.server, self._request.caller)
