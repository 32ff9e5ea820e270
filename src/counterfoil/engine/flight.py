"""One operation from its intent to its answer, in the process that owns it.

Nothing is sent but by `_send`, and for anything but a read that runs only once the attempt's intent
is durable. A call that goes well runs on callbacks alone; tasks are for when something goes wrong.
`stopping.py` takes over when a caller leaves, and `reconciling.py` when no reply comes.
"""

from collections.abc import Callable, Mapping

from counterfoil.engine.calls import StopReason
from counterfoil.engine.core import Core, as_source_error
from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.lookups import Lookups
from counterfoil.engine.payloads import reply_to_store
from counterfoil.engine.reconciling import is_still_vouched_for, reconcile
from counterfoil.engine.rounds import mark_question
from counterfoil.engine.stopping import Stopping
from counterfoil.engine.tasks import can_take, follow_task
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.decisions import may_dispatch, may_send
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.identity import with_key
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Attempt, Channel, Reply, SourceError, ToolRequest

# A server that repeats its reply without end must not grow the operation without end.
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
        self.listening: dict[Stopping, None] = {}
        """Cancelled attempts that may yet be answered, oldest first."""


class Flight:
    """It is also the `Listener` of its attempts, of which at most one is open."""

    __slots__ = (
        "_number",
        "_replies",
        "_retried",
        "_stopping",
        "attempt",
        "cause",
        "core",
        "first",
        "flights",
        "record",
        "reply",
        "request",
        "sent",
        "waiters",
    )

    def __init__(
        self, flights: Flights, first: Waiter, record: Record, extra: Mapping[str, Raw]
    ) -> None:
        self.flights = flights
        self.core = flights.core
        self.first = first
        self.waiters = [first]
        self.record = record
        call, operation = first.call, record.operation
        arguments, key = call.arguments, operation.destination_key
        key_argument = first.treatment.policy.key_argument
        if key is not None and key_argument is not None and first.identity.given_key is None:
            arguments = with_key(arguments, key_argument, key)
        self.request = ToolRequest(call.tool, arguments, extra, call.caller, operation.id, key)
        self.attempt: Attempt | None = None
        self.sent = self._retried = False
        self._number = self._replies = 0
        self.reply: Reply | None = None
        self.cause: BaseException | None = None
        self._stopping: Stopping | None = None

    @property
    def stopping(self) -> Stopping:
        if self._stopping is None:
            self._stopping = Stopping(self)
        return self._stopping

    @property
    def channel(self) -> Channel | None:
        return self.waiters[0].call.channel if self.waiters else None

    @property
    def joinable(self) -> bool:
        operation = self.record.operation
        if operation.awaiting or (self._stopping is not None and self._stopping.deciding):
            return False
        return operation.outcome is Outcome.PENDING or bool(self.waiters)

    @property
    def active(self) -> bool:
        return self.flights.by_id.get(self.request.operation_id) is self

    # Starting

    def begin(self) -> None:
        """Start a new operation."""
        first = self.first
        self._register()
        if first.unreachable is None and first.server.source.is_ready(first.call.caller):
            self.record.add(self.prepare())
        if first.effect == "read":
            self.core.journal.save_soon(self.record)
            self._created(None)
        else:
            self.core.journal.save(self.record, self._created)

    def resume(self, record: Record) -> None:
        """Send the next round, whose `prepare` evidence the record holds durably."""
        self.record, self._number = record, record.operation.attempts
        self._register()
        if (reason := self.first.stop_reason) is not None:
            self._leave(self.first, reason)
        self._send()

    def prepare(self) -> Evidence:
        if (tracer := self.core.tracer) is None:
            attempt = self.first.server.source.prepare(self.request, self)
        else:
            attempt = tracer.prepare(self.first, self.record.operation, self.request, self)
        self.attempt = attempt
        self.sent, self._number = False, self.record.operation.attempts + 1
        now, owner = self.core.now(), self.core.ledger.owner
        return Evidence(Fact.DISPATCHED, now, attempt.request_id, attempt.protocol_version, owner)

    def join(self, waiter: Waiter) -> None:
        waiter.arrive(self.record, Fact.JOINED)
        waiter.on_stop = self._leave
        self.waiters.append(waiter)
        self.core.journal.save_soon(self.record)
        self.stopping.joined(waiter)

    def _register(self) -> None:
        operation, flights = self.record.operation, self.flights
        flights.by_id[operation.id] = self
        if operation.fingerprint:
            flights.by_claim[operation.fingerprint] = self
        if operation.key_digest is not None:
            flights.by_claim[operation.key_digest] = self
        self.first.on_stop = self._leave

    def _created(self, error: Exception | None) -> None:
        if error is None:
            if self.attempt is not None:
                self._send()
            elif self.active:
                self.core.spawn(self._dispatch())
        elif isinstance(error, TakenError):
            waiters, self.waiters, self.attempt = self.waiters, [], None
            self.retire()
            for waiter in waiters:
                waiter.counted, waiter.operation_id = False, None
                self.flights.on_taken(waiter)
        else:
            # The commit may have landed, so it is followed by the truth: nothing was sent.
            self.withdraw(error)
            self.note(Fact.UNSENT, error)
            waiters, self.waiters = self.waiters, []
            self.retire()
            for waiter in waiters:
                waiter.answer(answers.unjudged(error))

    async def _dispatch(self) -> None:
        """Connect, then make the attempt that has not left yet."""
        try:
            if (unreachable := self.first.unreachable) is not None:
                raise unreachable
            await self.first.server.source.connect(self.request.caller)
        except Exception as error:
            self.end_unsent(as_source_error(error))
            return
        if self.active and may_dispatch(self.record.operation):
            self.attempt_durably()
        else:
            self.end_unsent(self.cause or SourceError("the call was stopped before it was sent"))

    def attempt_durably(self) -> None:
        self.record.add(self.prepare())
        self._commit(self._send)

    def _send(self, error: Exception | None = None) -> None:
        attempt, operation = self.attempt, self.record.operation
        if attempt is None:
            return
        if error is None and not may_send(operation, self._number):
            error = SourceError("the call was stopped before it was sent")
        if error is None and operation.doubted and not is_still_vouched_for(self):
            error = SourceError("the server no longer says that the call is safe to repeat")
        leased = operation.effect == "read" or self.core.ledger.holds(operation.owner or "")
        if error is None and not leased:
            error = LedgerError("This process lost its lease on the ledger before sending.")
        if error is not None:
            self.withdraw(error)
            self.end_unsent(error)
            return
        self.sent = True
        if self.first.treatment.policy.timeout is not None:
            for waiter in self.waiters:
                self.stopping.start_timeout(waiter)
        attempt.send()

    # What the source reports

    def replied(self, reply: Reply) -> None:
        if reply.awaited:
            self._note_task(reply)
            return
        self._replies += 1
        if self._replies > _MAX_REPLIES:
            return
        self.attempt, self.sent = None, False
        operation, payload = self.record.operation, None
        if operation.effect != "read":
            if reply.kind == "input_required":
                question = mark_question(reply.body, operation.id, operation.rounds + 1)
                reply = Reply(reply.kind, question, secrets=reply.secrets)
            payload = reply_to_store(
                reply, self.first.treatment.policy, self.request.arguments or b"{}"
            )
        self.record.add(reply.as_evidence(self.core.now()), payload)
        if self.reply is None or self.reply.kind == "task":
            self.reply = reply
            self._commit(self.hand_over)
        else:
            self.core.journal.save(self.record)

    def _note_task(self, task: Reply) -> None:
        """If the attempt is lost from here, the task is polled. A read is simply made again."""
        if self.attempt is not None and self.first.effect != "read":
            evidence = task.as_evidence(self.core.now())
            evidence.request_id = self.attempt.request_id
            self.record.add(evidence)
            self.core.journal.save(self.record)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self.withdraw(cause)
        if retry and not self._retried and self.active:
            self._retried, self.cause = True, cause
            self.core.spawn(self._dispatch())
        else:
            self.reply = reply
            self.end_unsent(cause)

    def lost(self, cause: SourceError) -> None:
        self._gone(Fact.LOST, cause)

    def ended(self) -> None:
        self._gone(Fact.WORKER_ENDED, None)

    def _gone(self, kind: Fact, cause: SourceError | None) -> None:
        self.attempt, self.sent = None, False
        self.cause = self.cause or cause
        wanted = self.record.operation.in_flight or self.record.operation.awaiting == "task"
        self.note(kind, cause)
        if wanted and self.active:
            self.core.spawn(reconcile(self))
        else:
            self.stopping.stop_listening()

    # Answering

    def hand_over(self, error: Exception | None) -> None:
        reply, operation = self.reply, self.record.operation
        if reply is None:
            return
        in_doubt = reply.is_error and operation.outcome is not Outcome.FAILED
        if in_doubt and self.waiters and operation.effect != "read":
            self.core.spawn(reconcile(self))
            return
        waiters, self.waiters = self.waiters, []
        if reply.kind == "task" and operation.outcome is Outcome.PENDING and self.active:
            self.core.spawn(follow_task(self))
            for waiter in waiters[:]:
                if waiter is not self.first and not can_take(waiter.call, reply):
                    waiters.remove(waiter)
                    waiter.leave(self.record, "it waits for the task's result instead")
                    self.flights.on_taken(waiter)
        else:
            self.retire()
        for waiter in waiters:
            waiter.answer(self._answer_with(reply, waiter, error), self.record)

    def _answer_with(self, reply: Reply, waiter: Waiter, error: Exception | None) -> Answer:
        operation, server = self.record.operation, waiter.server
        if reply.kind in ("input_required", "task"):
            return Answer(Verdict.REPLY, operation, reply, replayed=waiter is not self.first)
        if waiter is self.first:
            answer = Answer(Verdict.REPLY, operation, reply)
        else:
            policy, keyed = waiter.treatment.policy, waiter.identity.key_digest is not None
            answer = answers.replayed(operation, reply, policy, self.core.now(), keyed=keyed)
        if error is not None:
            answer.recorded, answer.cause = False, error
            answer.text = f"{answer.text} {answers.UNRECORDED.format(id=operation.id)}".lstrip()
        # An error object has no place for the notice, which then waits for the next result.
        if reply.kind != "rpc_error" and server.source.take_restart_notice(waiter.call.caller):
            answer.text = f"{answer.text} {answers.RESTARTED.format(server=server.name)}".lstrip()
        return answer

    def conclude(self, error: Exception | None = None, found: Reply | None = None) -> None:
        """Tell whoever still waits where the operation stands."""
        waiters, self.waiters = self.waiters, []
        self.retire()
        for waiter in waiters:
            self.describe_to(waiter, found or self.reply)

    def describe_to(self, waiter: Waiter, reply: Reply | None) -> None:
        repeat = waiter is not self.first
        answer = answers.describe(self.record.operation, reply, self.cause, repeat=repeat)
        waiter.answer(answer, self.record)

    def end_unsent(self, cause: BaseException) -> None:
        if self.active or self.record.operation.outcome is Outcome.UNCONFIRMED:
            self.cause = cause
            self.note(Fact.UNSENT, cause)
            self._commit(self.conclude)

    # Bookkeeping

    def _leave(self, waiter: Waiter, reason: StopReason) -> None:
        self.stopping.leave(waiter, reason)

    def _commit(self, then: Callable[[Exception | None], None]) -> None:
        if self.first.effect == "read":
            self.core.journal.save_soon(self.record)
            then(None)
        else:
            self.core.journal.save(self.record, then)

    def note(self, kind: Fact, cause: object, request_id: str | int | None = None) -> None:
        detail = None if cause is None else storable(str(cause))
        self.record.add(Evidence(kind, self.core.now(), request_id, detail=detail))
        self.core.journal.save_soon(self.record)

    def withdraw(self, cause: BaseException) -> None:
        """The open attempt is certain not to have run."""
        if self.attempt is not None:
            self.note(Fact.UNSENT, cause, self.attempt.request_id)
            self.attempt, self.sent = None, False

    def retire(self) -> None:
        """No caller is served from here any more. A cancelled attempt is still listened to."""
        flights, operation = self.flights, self.record.operation
        if self.attempt is None and self._stopping is not None:
            self._stopping.stop_listening()
        if not self.active:
            return
        del flights.by_id[operation.id]
        for claim in (operation.fingerprint, operation.key_digest):
            if claim and flights.by_claim.get(claim) is self:
                del flights.by_claim[claim]
        if operation.outcome is Outcome.UNCONFIRMED:
            flights.lookups.pursue(operation, self.first.server, self.request.caller)
