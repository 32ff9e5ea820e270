"""What to do next: with a call that repeats an operation, a lost attempt, or an empty lookup."""

from enum import Enum, auto

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Effect, Policy

# After a day, an identical call is more likely a new wish than a retry.
REPLAY_WITHIN_S = 24 * 3600.0

# The first attempt and two resends.
MAX_ATTEMPTS = 3


class Step(Enum):
    """What happens to a call that matches an earlier operation."""

    JOIN = auto()
    LOOK_UP = auto()
    REPLAY = auto()
    """Give the recorded reply."""
    TELL = auto()
    """Say that it was executed; there is no reply to give."""
    HOLD = auto()
    RUN = auto()


def classify(policy: Policy, *, trusted: bool, read_only: bool, idempotent: bool) -> Effect:
    """The operator's word decides the class. A server's hints count only when it is trusted."""
    if policy.effect is not None:
        return policy.effect
    if trusted and read_only:
        return "read"
    return "idempotent" if trusted and idempotent else "write"


def judge_keyed_repeat(earlier: Operation, *, looked_up: bool) -> Step:
    """The caller named the operation by its key. Time never turns that into a new operation."""
    if earlier.outcome is Outcome.PENDING:
        return Step.JOIN
    if earlier.outcome is Outcome.NOT_EXECUTED and not earlier.contradicted:
        return Step.RUN
    if earlier.outcome is Outcome.EXECUTED or earlier.outcome is Outcome.FAILED:
        return Step.REPLAY if earlier.answered else Step.TELL
    if earlier.outcome is Outcome.UNCONFIRMED and not looked_up:
        return Step.LOOK_UP
    return Step.HOLD


def judge_repeat(earlier: Operation, policy: Policy, now: float, *, looked_up: bool) -> Step:
    """The call has no key, and the same fingerprint as `earlier`."""
    if earlier.outcome is Outcome.PENDING:
        return Step.JOIN
    if earlier.outcome is Outcome.UNCONFIRMED and not looked_up:
        return Step.LOOK_UP
    if earlier.released or earlier.awaiting == "approval" or not earlier.guarding:
        return Step.RUN
    age = now - earlier.outcome_at
    if earlier.answered and not earlier.contradicted:
        return _judge_answered(earlier, policy, age, looked_up=looked_up)
    if policy.on_repeat == "warn":
        may_run = earlier.holds > 0
    else:
        may_run = earlier.told and age >= policy.hold
    if earlier.outcome is Outcome.EXECUTED and not earlier.contradicted:
        return Step.RUN if may_run or age >= max(policy.hold, REPLAY_WITHIN_S) else Step.TELL
    return Step.RUN if may_run else Step.HOLD


def _judge_answered(earlier: Operation, policy: Policy, age: float, *, looked_up: bool) -> Step:
    if not earlier.handed_over and age < REPLAY_WITHIN_S:
        return Step.REPLAY
    if earlier.outcome is Outcome.FAILED and earlier.has_lookup and not looked_up:
        return Step.LOOK_UP
    if policy.repeat_window is not None and age < policy.repeat_window:
        return Step.REPLAY
    return Step.RUN


def may_dispatch(operation: Operation) -> bool:
    """Nothing of this operation has reached a server, and it is still wanted."""
    return (
        operation.outcome is Outcome.PENDING
        and not (operation.in_flight or operation.stopped or operation.superseded)
        and operation.awaiting is None
        and operation.exposed == operation.rounds
    )


def may_send(operation: Operation, attempt: int) -> bool:
    """The last check, once the intent of that attempt is durable and all else recorded is known."""
    return (
        operation.outcome is Outcome.PENDING
        and operation.in_flight
        and operation.attempts == attempt
        and not (operation.stopped or operation.superseded)
    )


def is_approved(earlier: Operation, content: str, now: float) -> bool:
    """A person approved exactly this call within the last day, and it has not been run since."""
    return (
        earlier.outcome is Outcome.NOT_EXECUTED
        and earlier.released
        and not earlier.superseded
        and (earlier.content or earlier.fingerprint) == content
        and now - earlier.awaiting_since < REPLAY_WITHIN_S
    )


def may_resend(operation: Operation, effect: Effect, policy: Policy, now: float) -> bool:
    """An attempt was lost. `effect` is the tool's class as judged after the reconnect."""
    if operation.outcome is not Outcome.UNCONFIRMED or operation.in_flight:
        return False
    if operation.stopped or operation.superseded or operation.released:
        return False
    # A round of input is sent at most once, and a task is polled rather than started again.
    if operation.rounds or operation.task_id is not None or operation.exposed >= MAX_ATTEMPTS:
        return False
    if operation.effect == "keyed" and effect == "keyed":
        has_key = operation.destination_key is not None
        return has_key and now - operation.created_at < policy.key_lifetime
    return operation.effect in ("read", "idempotent") and effect in ("read", "idempotent")


def may_continue(operation: Operation, round_number: int) -> bool:
    """The caller answers the tool's latest question, and nobody has sent that answer yet."""
    return (
        operation.awaiting == "input"
        and operation.rounds == round_number
        and not (operation.halted or operation.superseded)
    )


def may_look_up(operation: Operation, policy: Policy) -> bool:
    """A lookup that fences is a write, so it waits until no attempt is wanted any more."""
    if policy.lookup is None or operation.destination_key is None or not operation.exposed:
        return False
    if operation.key_passed_on:  # What a lookup finds may be the work of the next operation.
        return False
    return policy.lookup.final is None or operation.outcome is not Outcome.PENDING


def may_assume_absent(operation: Operation, policy: Policy, asked_at: float) -> bool:
    """An empty lookup that began at `asked_at` is final on the operator's word.

    The time runs from when the operation left `pending`, which is never before its last send or
    the end of its owner's lease.
    """
    return (
        policy.settle_after is not None
        and operation.outcome in (Outcome.UNCONFIRMED, Outcome.FAILED)
        and asked_at - operation.outcome_at >= policy.settle_after
    )
