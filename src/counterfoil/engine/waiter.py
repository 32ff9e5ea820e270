"""One caller's wait for one call, and what the call is once policy has been applied to it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.engine.core import Core
from counterfoil.engine.journal import Record
from counterfoil.engine.payloads import to_store
from counterfoil.engine.server import Server
from counterfoil.operations.access import Rights
from counterfoil.operations.conditions import StopReason
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.identity import Comparison, Identity, identify, other_identities
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Effect, Treatment
from counterfoil.operations.repeats import (
    Step,
    inherits_key,
    is_compared,
    judge_repeat,
    shares_answer,
)
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import Reply, SourceError

log = logging.getLogger(__name__)

_NO_IDENTITY = Identity("", "")
_MAX_NAME_CHARACTERS = 1024


@dataclass(slots=True, eq=False, repr=False)
class Waiter:
    """It ends once, by `answer` or by `stop`. Whoever works on the call sets `on_stop`."""

    core: Core
    server: Server
    call: Call
    _deliver: Callable[[Answer], None] | None
    waiting: "set[Waiter]"
    effect: Effect = field(init=False)
    scope: str = field(init=False)
    treatment: Treatment = field(init=False)
    identity: Identity = field(init=False)
    matches_earlier: bool = False
    """Without a key, it is compared with earlier calls."""
    destination: str | None = None
    other_identities: Sequence[Identity] = ()
    """Its digests by the settings and policies of before."""
    on_stop: Callable[["Waiter", StopReason], None] | None = None
    operation_id: str | None = None
    stop_reason: StopReason | None = None
    submitted: bool = False
    """The door has this waiter in hand."""
    counted: bool = False
    """Its operation counts it among those who wait."""
    approved_by: str | None = None
    principals_calls: "set[Waiter] | None" = None
    """Its principal's calls in flight, where those are limited."""
    unreachable: SourceError | None = None
    digests_may_change: bool = False
    _timer: asyncio.TimerHandle | None = None
    _told: Record | None = None
    _undelivered: Evidence | None = None
    _on_timeout: Callable[["Waiter"], None] = field(init=False)
    _answers_before: int = field(init=False)

    def __post_init__(self) -> None:
        self._answers_before = self.core.answers_given
        self.waiting.add(self)

    @property
    def is_waiting(self) -> bool:
        return self._deliver is not None

    @property
    def rights(self) -> Rights:
        return self.core.rights(self.call.caller, self.server.name)

    @property
    def is_denied(self) -> bool:
        return self.core.access is not None and not self.rights.may_call(self.call.tool)

    def stop(self, reason: StopReason = "stop") -> None:
        """The caller no longer waits. After the answer, it means that the answer did not arrive."""
        if self._deliver is not None:
            on_stop, self.stop_reason = self.on_stop, reason
            self._end()
            if on_stop is not None:
                on_stop(self, reason)
        elif self._told is not None:
            record, self._told = self._told, None
            if self._undelivered is not None:
                self._undelivered = None
                self.leave(record, reason)
            record.add(self.evidence(Fact.MISSED, reason))
            missed, fingerprint = self.core.missed, record.operation.fingerprint
            missed.add(fingerprint)
            self.core.journal.save(
                record, lambda error: None if error else missed.discard(fingerprint)
            )

    def delivered(self) -> None:
        """The answer has left this process. Recording that sooner would lose it in a crash."""
        told, record, self._undelivered = self._undelivered, self._told, None
        if told is not None and record is not None:
            operation = record.operation
            if told.with_reply and operation.fingerprint and self._may_be_shared(told, operation):
                self.core.note_answered(self._known_as(self.identity), operation.id)
            record.add(told)
            # Another process waits a moment for a counted caller's hand-over, but not for a replay.
            journal = self.core.journal
            (journal.save_soon if told.ends_wait else journal.save)(record)

    def _may_be_shared(self, told: Evidence, operation: Operation) -> bool:
        """A key replays an operation of any age. A twin without it shares only what it was owed."""
        if not operation.settled or told.ends_wait or self.matches_earlier:
            return operation.settled
        now = self.core.clock.now_for(operation.outcome_at)
        return judge_repeat(operation, self.treatment.policy, now, looked_up=True) is Step.REPLAY

    def answer(self, answer: Answer, record: Record | None = None) -> None:
        """Hand over the answer, and note on the record that it was."""
        deliver = self._deliver
        if deliver is None:
            return
        if not self.submitted:
            self.on_stop = None
            self.core.loop.call_soon(self.answer, answer, record)
            return
        self._end()
        if record is not None:
            verdict = answer.verdict
            told = Evidence(
                Fact.HELD if verdict is Verdict.HELD else Fact.TOLD,
                self.core.now(),
                self._request_id(),
                outcome=record.operation.outcome,
                detail=None if verdict is Verdict.REPLY else verdict.value,
                ends_wait=self.counted,
                with_reply=verdict is Verdict.REPLY or verdict is Verdict.REPLAYED,
            )
            if verdict is Verdict.SETTLED and answer.replayed:
                # This is all that there is to give, and the repeat did not run.
                told.kind, told.with_reply = Fact.HELD, True
            self._told, self._undelivered = record, told
            if not self.call.confirms_delivery:
                self.delivered()
            answer.has_output_schema = self.treatment.has_output_schema
        try:
            deliver(answer)
        except Exception:
            log.exception("An answer could not be delivered")
            self.stop("disconnect")

    def pass_on(
        self, reply: Reply, record: Record, unrecorded: Exception | None, *, repeat: bool
    ) -> None:
        """Answer with a reply that has just come. A `repeat` is a call that joined another."""
        operation, server = record.operation, self.server
        answer = Answer(Verdict.REPLY, operation, reply, replayed=repeat, recorded=not unrecorded)
        if reply.kind != "input_required" and reply.kind != "task":
            if repeat:
                policy, keyed = self.treatment.policy, self.identity.key_digest is not None
                answer = answers.replayed(operation, reply, policy, self.core.now(), keyed=keyed)
            if unrecorded is not None:
                answer.cause = unrecorded
                answer.mark_unrecorded(operation.id)
            # An error object has no place for the notice, which then waits for the next result.
            if reply.kind != "rpc_error" and server.source.take_restart_notice(self.call.caller):
                answer.add_note(answers.RESTARTED.format(server=server.name))
        self.answer(answer, record)

    def start_timeout(self, then: Callable[["Waiter"], None]) -> None:
        """The time runs on if the call is resent, or passes from one operation to another."""
        self._on_timeout, timeout_s = then, self.treatment.policy.timeout
        if timeout_s is not None and self._timer is None:
            self._timer = self.core.loop.call_later(timeout_s, self._time_out)

    def _time_out(self) -> None:
        self._timer = None
        self._on_timeout(self)

    def answered_meanwhile(self) -> str | None:
        """The operation of an identical call that was answered after this one came."""
        # A verdict on the destination may have changed its digests since the other was answered.
        for identity in self.identities if self.matches_earlier else ():
            number, operation_id = self.core.latest_answers.get(self._known_as(identity), (0, ""))
            is_whole = identity.key_digest is None and not identity.is_narrowed_as_before
            if is_whole and shares_answer(self._answers_before, number):
                return operation_id
        return None

    def _known_as(self, identity: Identity) -> tuple[str | None, ...]:
        return self.scope, self.destination, identity.fingerprint

    def plan(self) -> None:
        """Apply policy to the call. Raises ValueError if the call makes no sense."""
        call = self.call
        for name in (call.tool, call.caller.principal):
            if len(name) > _MAX_NAME_CHARACTERS or not name.isprintable():
                raise ValueError(
                    f"a name must be up to {_MAX_NAME_CHARACTERS} printable characters"
                )
        treatment = self.server.treatment(call.tool, call.caller)
        if self.core.access and self.rights.needs_approval(call.tool):
            treatment = replace(treatment, policy=replace(treatment.policy, approve=True))
        self.treatment = treatment
        self.scope = self.server.scope(call.caller.principal)
        policy, effect = treatment.policy, treatment.effect
        if policy.effect_when:
            values = rawjson.loads(call.arguments or b"{}")
            rules = policy.effect_when if isinstance(values, dict) else ()
            effect = next((rule.effect for rule in rules if rule.applies_to(values)), effect)
        if effect == "read" and policy.approve:
            effect = "idempotent"  # The approver must see the arguments, and a read stores none.
        self.effect = effect
        self.identity, self.matches_earlier = _NO_IDENTITY, False

    def identify(self, comparison: Comparison | None = None) -> None:
        """Make a write's digests. Raises ValueError if its arguments or its key are unusable."""
        call, treatment = self.call, self.treatment
        comparison = comparison or self.core.destinations.comparison(
            self.server, call.tool, call.caller, treatment.policy
        )
        own, self.destination = comparison.own, comparison.destination
        self.digests_may_change = comparison.may_change
        self.identity = identity = identify(
            own.scope, call.tool, call.arguments, call.key, own.policy, own.veil
        )
        self.matches_earlier = is_compared(identity, self.effect, treatment)
        if comparison.former or identity.given_key is not None:
            self.other_identities = other_identities(
                identity, comparison, call.tool, call.arguments, call.key
            )

    @property
    def identities(self) -> list[Identity]:
        return [self.identity, *self.other_identities]

    def new_record(self, earlier: Operation | None = None) -> Record:
        """Start this call's own operation, in memory. `earlier` is the one that it follows."""
        call, identity, policy = self.call, self.identity, self.treatment.policy
        now = self.core.now()
        operation = Operation(
            call.operation_id or operation_id_at(now),
            self.server.name,
            call.tool,
            call.caller.principal,
            self.scope,
            self.effect,
            now,
            Outcome.PENDING,
            identity.fingerprint,
            None if identity.content is identity.fingerprint else identity.content,
            identity.key_digest,
            caller_trace_id=call.trace_id,
            has_repeat_window=policy.repeat_window is not None,
            destination=self.destination,
            outcome_at=now,
            owner=self.core.ledger.owner,
            exclusive=self.matches_earlier,
        )
        reads = self.effect == "read"
        if earlier is not None:
            operation.follows = earlier.id
        if policy.key_argument is not None and not reads:
            operation.destination_key = self._destination_key(operation, earlier)
            operation.has_lookup = policy.lookup is not None
            if identity.has_two_keys:
                operation.has_two_keys = operation.exclusive = True
        record = Record(operation, decision=not reads)
        stored = None if reads else to_store(call.arguments or b"{}", policy.redact)
        self.arrive(record, Fact.REQUESTED, stored)
        if self.approved_by is not None:
            record.add(Evidence(Fact.APPROVED, now, by=self.approved_by))
        return record

    def arrive(self, record: Record, kind: Fact, payload: bytes | None = None) -> None:
        record.add(self.arrival(kind), payload)
        self.counted, self.operation_id = True, record.operation.id

    def arrival(self, kind: Fact) -> Evidence:
        call = self.call
        version = call.caller.protocol_version
        return Evidence(kind, self.core.now(), self._request_id(), version, trace_id=call.trace_id)

    def leave(self, record: Record, reason: str) -> None:
        """Note that this caller stopped waiting, if the operation still counts it."""
        if self.counted:
            self.counted = False
            record.add(self.evidence(Fact.STOPPED, reason))
            self.core.journal.save_soon(record)

    def evidence(self, kind: Fact, detail: str | None = None) -> Evidence:
        return Evidence(kind, self.core.now(), self._request_id(), detail=detail)

    def _destination_key(self, operation: Operation, earlier: Operation | None) -> str | int:
        if self.identity.given_key is not None:
            return self.identity.given_key
        if earlier is not None and inherits_key(earlier, self.identity, self.effect):
            return earlier.destination_key or operation.id
        return operation.id

    def _request_id(self) -> str | int | None:
        request_id = self.call.request_id
        if request_id is None or (type(request_id) is int and request_id.bit_length() < 128):
            return request_id
        return storable(str(request_id))

    def _end(self) -> None:
        self._deliver = self.on_stop = None
        self.waiting.discard(self)
        if self.principals_calls is not None:
            self.principals_calls.discard(self)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
