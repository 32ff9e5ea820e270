"""Drives one operation from its intent to its answer, in the process that owns it.

It turns what happens into the events of `operations/dispatch.py`, and performs the actions that
come back. A call that goes well runs on callbacks alone; tasks are for when something goes wrong.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import InitVar, dataclass, field
from functools import partial
from typing import Any

from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.payloads import reply_to_store
from counterfoil.engine.readings import record_reply
from counterfoil.engine.reads import Reader
from counterfoil.engine.rounds import can_take, mark_question
from counterfoil.engine.search_plan import SearchPlan
from counterfoil.engine.server import Server
from counterfoil.engine.tracing import Tracer
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations import dispatch
from counterfoil.operations.conditions import StopReason, is_worth_looking_up
from counterfoil.operations.dispatch import Action, Event, Phase, next_move, waits_for_disk
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.identity import with_key
from counterfoil.operations.lookups import seconds_to_settle
from counterfoil.operations.operation import Operation, ReplyKind
from counterfoil.operations.policy import Treatment
from counterfoil.presentation import answers
from counterfoil.rawjson import Raw
from counterfoil.sources.base import UnsendableAttempt
from counterfoil.sources.interface import (
    Attempt,
    Caller,
    Channel,
    InconclusiveError,
    Reply,
    SourceError,
    StartedTask,
    ToolRequest,
)

REISSUE_GRACE_S = 2.0
# How long work that nobody waits for may run, and a cancelled call is listened to.
LISTEN_S = 3600.0
# Most servers never answer a cancelled call, so only the latest are listened to.
MAX_LISTENING = 1000
# Stop asks the ledger whether another process waits too, and must not hang if it is down.
_CHECK_OTHERS_S = 0.5
# A server that repeats its reply without end must not grow the operation without end.
_MAX_REPLIES = 8

Cause = BaseException | None


@dataclass
class Executions:
    """The operations that one engine works on."""

    core: Core
    lookups: Lookups
    tracer: Tracer | None
    judge_as_repeat: Callable[[Waiter, Cause], None]
    by_id: "dict[str, Execution]" = field(default_factory=dict)
    by_claim: "dict[str, Execution]" = field(default_factory=dict)
    """By fingerprint and by key digest."""
    listening: "dict[Execution, None]" = field(default_factory=dict)
    """Those whose cancelled attempt may yet be answered, oldest first."""


@dataclass(slots=True, eq=False, repr=False)
class Execution:
    """It is the `Situation` that the table asks about, and the `Listener` of its attempts."""

    _all: Executions
    first: Waiter
    record: Record
    extra: InitVar[Mapping[str, Raw]]
    server: Server = field(init=False)
    treatment: Treatment = field(init=False)
    now: Callable[[], float] = field(init=False)
    _core: Core = field(init=False)
    _waiters: list[Waiter] = field(init=False)
    _request: ToolRequest = field(init=False)
    phase: Phase = Phase.NEW
    attempt_number: int = 0
    stop_reason: StopReason = "stop"
    reply_kind: ReplyKind | None = None
    others_check: asyncio.Task[None] | None = None
    has_to_read: bool = False
    _plan: SearchPlan | None = None
    _attempt: Attempt | None = None
    _reply: Reply | None = None
    _found: Reply | None = None
    _cause: Cause = None
    _timer: asyncio.TimerHandle | None = None
    _replies: int = 0
    _retried: bool = False

    def __post_init__(self, extra: Mapping[str, Raw]) -> None:
        first, self._core, self.now = self.first, self._all.core, self._all.core.now
        self.server, self.treatment, self._waiters = first.server, first.treatment, [first]
        call, operation = first.call, self.record.operation
        arguments, key = call.arguments, operation.destination_key
        key_argument = self.treatment.policy.key_argument
        if key is not None and key_argument is not None and first.identity.given_key is None:
            arguments = with_key(arguments, key_argument, key)
        if self.treatment.has_recipe and operation.effect != "read":
            self._plan = SearchPlan(self.server.guide(call.tool, call.caller), call, operation)
            arguments, self.has_to_read = self._plan.stamp(arguments), self._plan.reads_first
        self._request = ToolRequest(call.tool, arguments, extra, call.caller, operation.id, key)
        self._request.key_digest = operation.key_digest or ""

    def _on(self, event: Event, cause: Cause = None) -> None:
        move = next_move(self.phase, event, self)
        if move is None:
            return
        self.phase = move.to or self.phase
        if cause is None and move.cause is not None:
            cause = (LedgerError if move.cause is dispatch.LEASE_LOST else SourceError)(move.cause)
        for action in move.actions:
            _PERFORM[action](self, cause)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._core.background.start(work)

    # The situation

    @property
    def operation(self) -> Operation:
        return self.record.operation

    @property
    def shared(self) -> bool:
        return self.server.shared

    def has_callers(self) -> bool:
        return bool(self._waiters)

    def is_connected(self) -> bool:
        return self.first.unreachable is None and self.server.source.is_ready(self._request.caller)

    def holds_lease(self) -> bool:
        return self._core.ledger.holds(self.record.operation.owner or "")

    def latest_treatment(self) -> Treatment:
        return self.server.treatment(self._request.name, self._request.caller)

    def can_look_up(self) -> bool:
        return self._all.lookups.is_possible(self.operation, self.server, self._request.caller)

    # Events from callers and the engine

    def begin(self) -> None:
        self._register()
        self._on(Event.BEGUN)

    def resume(self, record: Record) -> None:
        """Go on with a stored operation. The record holds the intent from `prepare` durably."""
        self.record, self.phase = record, Phase.RECORDING
        self.attempt_number = record.operation.attempts
        self._register()
        if (reason := self.first.stop_reason) is not None:
            self._leave(self.first, reason)
        self._on(Event.INTENT_RECORDED)

    def join(self, waiter: Waiter) -> None:
        waiter.arrive(self.record, Fact.JOINED)
        waiter.on_stop = self._leave
        self._waiters.append(waiter)
        self._core.journal.save_soon(self.record)
        self._on(Event.JOINED)
        waiter.start_timeout(self._time_out)

    def react_to_others(self) -> None:
        """The record has just been read from the ledger again."""
        event = dispatch.event_from_others(self.operation, has_timer=self._timer is not None)
        if event is Event.HALTED:
            self._cause = SourceError("an operator stopped the call")
            for waiter in self._waiters:
                waiter.leave(self.record, "stop")
        if event is not None:
            self._stopped("stop", event)

    def shut_down(self) -> None:
        cause = SourceError("counterfoil shut down before the call ended")
        self._cause, self.stop_reason = self._cause or cause, "shutdown"
        self._on(Event.SHUT_DOWN, cause)
        self._stop_listening()

    def _leave(self, waiter: Waiter, reason: StopReason) -> None:
        self._waiters.remove(waiter)
        if waiter.counted:
            waiter.leave(self.record, reason)
            self._stopped(reason)

    def _time_out(self, waiter: Waiter) -> None:
        """Like Stop, but this caller is still there to be told."""
        if waiter in self._waiters and self._reply is None:
            waiter.leave(self.record, "timeout")
            timeout_s = waiter.treatment.policy.timeout
            self._cause = TimeoutError(f"no reply came within the timeout of {timeout_s:g} s")
            self._on(Event.TIMED_OUT)
            self._stopped("timeout")

    def _stopped(self, reason: StopReason, event: Event = Event.LEFT) -> None:
        self.stop_reason = reason
        self._on(event, self._cause)

    # Events from the source

    @property
    def channel(self) -> Channel | None:
        return self._waiters[0].call.channel if self._waiters else None

    def replied(self, reply: Reply) -> None:
        if reply.awaited:
            self._note_awaited_task(reply)
            return
        self._replies += 1
        if self._replies > _MAX_REPLIES:
            return
        self._attempt = None
        operation, payload = self.record.operation, None
        if operation.effect != "read":
            if reply.kind == "input_required":
                question = mark_question(reply.body, operation.id, operation.rounds + 1)
                reply = Reply(reply.kind, question, secrets=reply.secrets)
            payload = reply_to_store(reply, self.treatment.policy, self._request.arguments or b"{}")
        kind = record_reply(self.first, self.record, reply, payload)
        if self._reply is None or self._reply.kind == "task":
            self._reply, self.reply_kind = reply, kind
            self._on(Event.REPLIED)
        else:  # A second reply is only evidence.
            self._commit()

    def _note_awaited_task(self, task: Reply) -> None:
        """If the attempt is lost from here, the task is polled. A read is simply made again."""
        if self._attempt is not None and self.operation.effect != "read":
            evidence = task.as_evidence(self.now())
            evidence.request_id = self._attempt.request_id
            self.record.add(evidence)
            self._commit()

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self._withdraw(cause)
        if retry and not self._retried:
            self._retried, self._cause = True, cause
            self._on(Event.REFUSED_FOR_NOW, cause)
        else:
            self._reply = reply  # The server's own refusal, to pass on.
            self._on(Event.REFUSED, cause)

    def lost(self, cause: SourceError) -> None:
        self._attempt = None
        self._note_lost(cause)
        self._on(Event.LOST)

    def ended(self) -> None:
        self._attempt = None
        self._note(Fact.WORKER_ENDED, None)
        self._on(Event.LOST)

    # Actions: recording and sending

    async def _connect(self) -> None:
        try:
            if self.first.unreachable is not None:
                raise self.first.unreachable
            await self.server.source.connect(self._request.caller)
        except Exception as error:
            self._on(Event.UNREACHABLE, as_source_error(error))
        else:
            self._on(Event.CONNECTED, self._cause)

    async def _read_before(self) -> None:
        self.has_to_read = False
        if self._plan is not None:
            caller, tracer = self._request.caller, self._all.tracer
            await self._plan.read_before(Reader(self.server, self.operation, caller, tracer))
        self._on(Event.READ_ENDED)

    def _add_intent(self, _: Cause) -> None:
        intent = self.prepare()
        self.record.add(intent, None if self._plan is None else self._plan.note_on(intent))

    def prepare(self) -> Evidence:
        """Make an attempt ready, and return its intent."""
        operation, core = self.record.operation, self._core
        try:
            if (tracer := self._all.tracer) is None:
                attempt = self.server.source.prepare(self._request, self)
            else:
                attempt = tracer.prepare(self.first, operation, self._request, self)
            request_id, version = attempt.request_id, attempt.protocol_version
        except Exception as error:
            attempt = UnsendableAttempt(self, as_source_error(error))
            request_id, version = attempt.request_id, None
        self._attempt, self.attempt_number = attempt, operation.attempts + 1
        if operation.doubted:  # A resend starts afresh: the loss before it is no longer the cause.
            self._cause = None
        return Evidence(Fact.DISPATCHED, core.now(), request_id, version, core.ledger.owner)

    def _commit_then(self, event: Event, failed: Event | None = None) -> None:
        if waits_for_disk(self.record.operation, event):
            self._core.journal.save(self.record, partial(self._committed, event, failed or event))
        else:
            self._core.journal.save_soon(self.record)
            self._on(event)

    def _committed(self, event: Event, failed: Event, error: Exception | None) -> None:
        if error is not None:
            self._on(Event.TAKEN if isinstance(error, TakenError) else failed, error)
        elif failed is Event.CREATION_FAILED and self.first.digests_may_change:
            self._start(self._confirm_claim())
        else:
            self._on(event)

    async def _confirm_claim(self) -> None:
        """After a verdict others claim other digests, and see only claims stored before it."""
        claimed = self.first.identity
        try:
            await self._core.destinations.refresh()
            self.first.identify()
            if self.first.identity != claimed:
                raise LedgerError("A person has just decided about this destination. Call again.")
        except Exception as error:
            self._on(Event.CREATION_FAILED, error)
        else:
            self._on(Event.INTENT_RECORDED)

    def _commit(self, _: Cause = None) -> None:
        self._core.journal.save(self.record)

    def _send(self, _: Cause) -> None:
        if self.treatment.policy.timeout is not None:
            for waiter in self._waiters:
                waiter.start_timeout(self._time_out)
        try:
            if self._attempt is not None:
                self._attempt.send()
        except Exception as error:  # A bug in the source, perhaps after the call has left.
            self.lost(as_source_error(error))

    def _withdraw(self, cause: Cause) -> None:
        if self._attempt is not None:
            self._note(Fact.UNSENT, cause, self._attempt.request_id)
            self._attempt = None

    def _note_unsent(self, cause: Cause) -> None:
        self._cause = cause
        self._note(Fact.UNSENT, cause)

    def _note_lost(self, cause: Cause) -> None:
        self._cause = self._cause or cause
        self._note(Fact.LOST, cause)

    def _note(self, kind: Fact, cause: object, request_id: str | int | None = None) -> None:
        detail = None if cause is None else storable(str(cause))
        evidence = Evidence(kind, self.now(), request_id, detail=detail)
        evidence.inconclusive = isinstance(cause, InconclusiveError)
        self.record.add(evidence)
        self._core.journal.save_soon(self.record)
        if self.operation.outcome is Outcome.UNCONFIRMED:
            self._core.note_doubt(self.operation)

    # Actions: stopping

    def _detach(self, _: Cause) -> None:
        async def look_up() -> None:
            with suppress(LedgerError):
                await self._look_up()

        self._set_timer(LISTEN_S, partial(self._stopped, "timeout", Event.DETACHED_TOO_LONG))
        self._start(look_up())

    def _check_others(self, _: Cause) -> None:
        async def check(reason: StopReason) -> None:
            with suppress(LedgerError, TimeoutError):
                async with asyncio.timeout(_CHECK_OTHERS_S):
                    await self._core.journal.refresh_if_changed(self.record)
            self.others_check = None
            self._stopped(reason, Event.OTHERS_CHECKED)

        self.others_check = self._start(check(self.stop_reason))

    def _cancel(self, _: Cause) -> None:
        self._note(Fact.CANCEL_SENT, self.stop_reason)
        listening = self._all.listening
        listening[self] = None
        self._set_timer(LISTEN_S, self._stop_listening)
        if len(listening) > MAX_LISTENING:
            next(iter(listening))._stop_listening()
        if self._attempt is not None:
            self._attempt.cancel(self.stop_reason)
        self._on(Event.CANCELLED)

    def _stop_listening(self, _: Cause = None) -> None:
        self._all.listening.pop(self, None)
        self._clear_timer()
        attempt, self._attempt = self._attempt, None
        if attempt is not None:
            attempt.abandon()

    def _set_timer(self, delay_s: float, then: Callable[[], None]) -> None:
        self._clear_timer()
        self._timer = self._core.loop.call_later(delay_s, then)

    def _clear_timer(self, _: Cause = None) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    # Actions: reconciling

    async def _reconcile(
        self, then: Event, step: Callable[..., Awaitable[None]], *given: Any
    ) -> None:
        try:
            await step(*given)
        except LedgerError:  # The journal has logged it, and keeps the evidence for later.
            then = Event.RECONCILING_FAILED
        except Exception as error:
            failure, then = as_source_error(error), Event.RECONCILING_FAILED
            self._cause = self._cause or failure
        self._on(then)

    async def _look_up(self) -> None:
        lookups = self._all.lookups
        if is_worth_looking_up(self):
            asked = await lookups.settle(self.record, self.server, self._request.caller)
            if asked and self._waiters and self.operation.reply == "lookup":
                self._found = await self._core.stored_reply(self.operation)

    async def _reconnect(self, how: Callable[[Caller], Awaitable[object]]) -> None:
        await how(self._request.caller)
        if self.operation.effect != "read":
            await self._core.journal.refresh(self.record)

    @property
    def awaits_task(self) -> bool:
        return self.phase is not Phase.DONE and self.operation.awaiting == "task"

    async def _follow_task(self) -> None:
        try:
            while self.awaits_task:
                await asyncio.sleep(await self.poll_task())
        except Exception as error:
            if self.awaits_task:
                self.lost(as_source_error(error))
        self._on(Event.TASK_SETTLED)

    async def poll_task(self) -> float:
        """The seconds until the next poll. Of two polls that see the end, the first reports it."""
        reply = self._reply or Reply("task", b"")
        task = StartedTask(reply.task_id or "", self.operation.id, reply.task_created)
        polled = await self.server.source.poll_task(task, self._request.caller)
        if not isinstance(polled, Reply):
            return polled
        if self.awaits_task:
            self.replied(polled)
        return 0

    # Actions: answering

    def _register(self) -> None:
        operation, executions = self.record.operation, self._all
        executions.by_id[operation.id] = self
        for claim in (operation.fingerprint, operation.key_digest):
            if claim:
                executions.by_claim[claim] = self
        self.first.on_stop = self._leave

    def _retire(self, _: Cause) -> None:
        operation, executions = self.record.operation, self._all
        if self._attempt is None and self._timer is not None:
            self._stop_listening()
        if executions.by_id.get(operation.id) is not self:
            return
        del executions.by_id[operation.id]
        for claim in (operation.fingerprint, operation.key_digest):
            if claim and executions.by_claim.get(claim) is self:
                del executions.by_claim[claim]
        if operation.outcome is Outcome.UNCONFIRMED:
            executions.lookups.pursue(operation, self.server, self._request.caller)

    def _take_waiters(self) -> list[Waiter]:
        waiters, self._waiters = self._waiters, []
        return waiters

    def _answer(self, error: Cause) -> None:
        if (reply := self._reply) is None:
            return
        for waiter in self._take_waiters():
            repeat = waiter is not self.first
            if repeat and reply.kind == "task" and not can_take(waiter.call, reply.body):
                waiter.leave(self.record, "it waits for the task's result instead")
                self._all.judge_as_repeat(waiter, None)
            else:
                unrecorded = error if isinstance(error, LedgerError) else None
                waiter.pass_on(reply, self.record, unrecorded, repeat=repeat)

    def _describe(self, waiters: list[Waiter]) -> None:
        wait_s = seconds_to_settle(self.operation, self.treatment.policy, self.now())
        for waiter in waiters:
            reply, repeat = self._found or self._reply, waiter is not self.first
            answer = answers.describe(
                self.operation, reply, self._cause, repeat=repeat, settles_in_s=wait_s
            )
            if self._reply is not None and waiter.counted:
                answer = answers.beside_doubtful(self._reply, answer, wait_s)
            if answer.reply is not None and self._has_unrecorded_reply():
                answer.mark_unrecorded(self.operation.id)
            waiter.answer(answer, self.record)

    def _has_unrecorded_reply(self) -> bool:
        return self.operation.effect != "read" and self.record.saved < self.operation.reply_sequence

    def _describe_to_timed_out(self, _: Cause) -> None:
        timed_out = [waiter for waiter in self._waiters if not waiter.counted]
        self._waiters = [waiter for waiter in self._waiters if waiter.counted]
        self._describe(timed_out)

    def _judge_as_repeats(self, error: Cause) -> None:
        self._attempt = None
        for waiter in self._take_waiters():
            waiter.counted = False
            self._all.judge_as_repeat(waiter, error)


_PERFORM: dict[Action, Callable[[Execution, Cause], object]] = {
    Action.CONNECT: lambda it, _: it._start(it._connect()),
    Action.READ_BEFORE: lambda it, _: it._start(it._read_before()),
    Action.PREPARE: Execution._add_intent,
    Action.CREATE: lambda it, _: it._commit_then(Event.INTENT_RECORDED, Event.CREATION_FAILED),
    Action.COMMIT_INTENT: lambda it, _: it._commit_then(Event.INTENT_RECORDED, Event.INTENT_FAILED),
    Action.SEND: Execution._send,
    Action.COMMIT_REPLY: lambda it, _: it._commit_then(Event.REPLY_RECORDED),
    Action.WITHDRAW: Execution._withdraw,
    Action.NOTE_UNSENT: Execution._note_unsent,
    Action.NOTE_LOST: Execution._note_lost,
    Action.COMMIT_UNSENT: lambda it, _: it._commit_then(Event.UNSENT_RECORDED),
    Action.COMMIT: Execution._commit,
    Action.AWAIT_RETURN: lambda it, _: it._set_timer(
        REISSUE_GRACE_S, partial(it._stopped, "disconnect")
    ),
    Action.DETACH: Execution._detach,
    Action.CLEAR_TIMER: Execution._clear_timer,
    Action.CHECK_OTHERS: Execution._check_others,
    Action.CANCEL: Execution._cancel,
    Action.STOP_LISTENING: Execution._stop_listening,
    Action.LOOK_UP: lambda it, _: it._start(it._reconcile(Event.LOOKED_UP, it._look_up)),
    Action.RECONNECT: lambda it, _: it._start(
        it._reconcile(Event.RECONNECTED, it._reconnect, it.server.source.connect)
    ),
    Action.REDISCOVER: lambda it, _: it._start(
        it._reconcile(Event.RECONNECTED, it._reconnect, it.server.source.discover)
    ),
    Action.FOLLOW_TASK: lambda it, _: it._start(it._follow_task()),
    Action.RETIRE: Execution._retire,
    Action.ANSWER: Execution._answer,
    Action.DESCRIBE: lambda it, _: it._describe(it._take_waiters()),
    Action.DESCRIBE_TO_TIMED_OUT: Execution._describe_to_timed_out,
    Action.JUDGE_AS_REPEATS: Execution._judge_as_repeats,
}
