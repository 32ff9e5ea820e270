"""The conditions of the rows in `dispatch.TABLE`. Each is a question about one `Situation`."""

from typing import Any, Literal, Protocol

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation, ReplyKind
from counterfoil.operations.policy import Effect, Treatment

# The first attempt and two resends.
MAX_ATTEMPTS = 3

StopReason = Literal["stop", "timeout", "disconnect", "dropped", "shutdown", "presumed"]
"""Why a caller stopped waiting. `dropped` is a closed HTTP stream, which may be reissued.

`presumed` is a reply so slow that a client which never says so may have stopped waiting.
"""


class Situation(Protocol):
    """What the owner of an operation knows without any I/O."""

    treatment: Treatment
    attempt_number: int  # of the attempt that was prepared last
    stop_reason: StopReason  # of the caller who left last
    reply_kind: ReplyKind | None
    others_check: Any  # None unless `CHECK_OTHERS` is under way
    has_to_read: bool  # Its recipe wants a read before the write, and that is yet to be made.

    @property
    def operation(self) -> Operation: ...
    @property
    def shared(self) -> bool:
        """Another process could have this server, and so a caller who joined the call."""

    def now(self) -> float: ...
    def has_callers(self) -> bool:
        """Somebody in this process has yet to be told. That includes a caller who timed out."""

    def is_connected(self) -> bool: ...
    def holds_lease(self) -> bool: ...
    def can_look_up(self) -> bool: ...
    def latest_treatment(self) -> Treatment:
        """By the server's latest list of tools."""


# Sending


def is_connected(s: Situation) -> bool:
    return s.is_connected()


def reads_first(s: Situation) -> bool:
    return s.has_to_read


def may_attempt(s: Situation) -> bool:
    """Nothing of this round has reached a server, and the call is still wanted."""
    operation = s.operation
    return (
        operation.outcome is Outcome.PENDING
        and not (operation.in_flight or operation.stopped or operation.superseded)
        and operation.awaiting is None
        and operation.exposed == operation.rounds
    )


def is_unwanted(s: Situation) -> bool:
    """While the intent was committed, Stop came, or another process settled or took over."""
    operation = s.operation
    return not (
        operation.outcome is Outcome.PENDING
        and operation.in_flight
        and operation.attempts == s.attempt_number
        and not (operation.stopped or operation.superseded)
    )


def hint_withdrawn(s: Situation) -> bool:
    """While a resend's intent was committed, the server listed the tool without its hint."""
    resending = s.operation.doubted and not s.operation.rounds
    return resending and s.treatment.on_servers_word and _effect_now(s) == "write"


def _effect_now(s: Situation) -> Effect:
    if not s.treatment.on_servers_word:
        return s.operation.effect
    # A key is of no use if the server now reads it from another argument.
    latest = s.latest_treatment()
    same_key = latest.policy.key_argument == s.treatment.policy.key_argument
    return latest.effect if same_key else "write"


def lease_lost(s: Situation) -> bool:
    """Others may have taken this process for dead, and told a caller that nothing was sent."""
    return s.operation.effect != "read" and not s.holds_lease()


# Replies


def has_result(s: Situation) -> bool:
    return s.reply_kind == "result"


def error_leaves_doubt(s: Situation) -> bool:
    """An error that did not make it `failed`, such as "cancelled" after a timeout."""
    is_error = s.reply_kind == "tool_error" or s.reply_kind == "rpc_error"
    return (
        is_error
        and s.operation.outcome is not Outcome.FAILED
        and s.has_callers()
        and not is_read(s)
    )


def task_started(s: Situation) -> bool:
    return s.reply_kind == "task" and is_pending(s)


# Resending


def may_resend(s: Situation) -> bool:
    """A caller waits, and a second copy does no harm.

    Only this and `repeats.may_resend_for_repeat` authorise a second attempt.
    """
    if not s.has_callers() or s.reply_kind is not None:
        return False
    return is_safe_to_resend(s.operation, _effect_now(s), s.treatment.policy.key_lifetime, s.now())


def is_worth_looking_up(s: Situation) -> bool:
    """A resend brings the tool's own reply, which is better than what a recipe can find."""
    return not is_read(s) and not (s.operation.way is not None and may_resend(s))


def may_resend_on_hint(s: Situation) -> bool:
    """The server may have come back as another version, so it must give its hint again."""
    return s.treatment.on_servers_word and may_resend(s)


def is_safe_to_resend(
    operation: Operation, effect: Effect, key_lifetime_s: float, now: float
) -> bool:
    """An attempt was lost. `effect` is the tool's class as it is judged now."""
    if operation.outcome is not Outcome.UNCONFIRMED or operation.in_flight:
        return False
    if operation.stopped or operation.superseded or operation.released:
        return False
    # A round of input is sent at most once, and a task is polled rather than started again.
    if operation.rounds or operation.task_id is not None or operation.exposed >= MAX_ATTEMPTS:
        return False
    if operation.effect == "keyed" and effect == "keyed":
        has_key = operation.destination_key is not None
        return has_key and now - operation.created_at < key_lifetime_s
    return operation.effect in ("read", "idempotent") and effect in ("read", "idempotent")


# Stop


def nobody_waits(s: Situation) -> bool:
    """In any process: the evidence counts every caller who came and has not left."""
    return not s.operation.waiting


def is_still_awaited(s: Situation) -> bool:
    """One caller's Stop changes nothing if another waits, or may wait, or the reply is here."""
    return not nobody_waits(s) or s.others_check is not None or s.reply_kind is not None


def detaches(s: Situation) -> bool:
    return s.treatment.policy.on_stop == "detach"


def cancels(s: Situation) -> bool:
    return s.operation.in_flight and not detaches(s)


def work_goes_on(s: Situation) -> bool:
    return not nobody_waits(s) or detaches(s)


def may_return(s: Situation) -> bool:
    """A closed HTTP stream may be a network drop, whose call is about to come again."""
    return s.stop_reason == "dropped"


def may_have_others(s: Situation) -> bool:
    return s.shared


def has_more_to_learn(s: Situation) -> bool:
    """After a cancellation: a lookup can be made, or a caller who timed out waits to be told."""
    return s.has_callers() or s.can_look_up()


def may_join(s: Situation) -> bool:
    """Whether an identical call can share this one's answer, without reading the ledger."""
    if s.operation.awaiting or s.others_check is not None:
        return False
    return is_pending(s) or s.has_callers()


def is_read(s: Situation) -> bool:
    return s.operation.effect == "read"


def is_pending(s: Situation) -> bool:
    return s.operation.outcome is Outcome.PENDING


def is_unconfirmed(s: Situation) -> bool:
    return s.operation.outcome is Outcome.UNCONFIRMED
