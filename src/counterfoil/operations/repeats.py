"""What becomes of a call that has the key or the fingerprint of an earlier operation."""

from enum import Enum, auto

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.identity import Identity
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Effect, Policy, Treatment

# After a day, an identical call is more likely a new wish than a retry.
REPLAY_WITHIN_S = 24 * 3600.0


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


def is_compared(identity: Identity, effect: Effect, treatment: Treatment) -> bool:
    """Whether a call is matched with earlier ones by its fingerprint, for want of a key."""
    return (
        identity.key_digest is None
        and effect != "idempotent"
        and treatment.policy.on_repeat != "run"
        and not treatment.read_only_hint
    )


def is_same_call(earlier: Operation, identity: Identity) -> bool:
    return (earlier.content or earlier.fingerprint) == identity.content


def shares_answer(answers_on_arrival: int, answer_number: int) -> bool:
    """Two identical calls came together, and the first was answered while the second was judged.

    The second was made before anyone saw that answer, so it is no deliberate repeat of it.
    """
    return answer_number > answers_on_arrival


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


def warns_of_similar(earlier: Operation) -> bool:
    """Its caller may think that it failed, and say it again in other words."""
    if earlier.warned or earlier.released or earlier.superseded or earlier.key_digest:
        return False
    found_unheard = earlier.outcome is Outcome.EXECUTED and not (earlier.answered or earlier.told)
    is_write = earlier.effect in ("write", "keyed")
    return is_write and (earlier.outcome is Outcome.UNCONFIRMED or found_unheard)


def is_approved(earlier: Operation, identity: Identity, now: float) -> bool:
    """A person approved exactly this call within the last day, and it has not been run since."""
    return (
        earlier.outcome is Outcome.NOT_EXECUTED
        and earlier.released
        and not earlier.superseded
        and is_same_call(earlier, identity)
        and now - earlier.awaiting_since < REPLAY_WITHIN_S
    )


def may_continue(operation: Operation, round_number: int) -> bool:
    """The caller answers the tool's latest question, and nobody has sent that answer yet."""
    return (
        operation.awaiting == "input"
        and operation.rounds == round_number
        and not (operation.halted or operation.superseded)
    )
