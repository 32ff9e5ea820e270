"""What becomes of a call that has the key or the fingerprint of an earlier operation."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.identity import Identity, matches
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
    RESEND = auto()
    """Send the same operation again, with the key that its destination knows it by."""
    REFUSE = auto()
    """The earlier operation may have gone to another destination."""
    RUN = auto()


def is_compared(identity: Identity, effect: Effect, treatment: Treatment) -> bool:
    """Whether a call is matched with earlier ones by its fingerprint, for want of a key."""
    return (
        identity.key_digest is None
        and effect != "idempotent"
        and treatment.policy.on_repeat != "run"
        and not treatment.read_only_hint
    )


def is_same_call(earlier: Operation, identities: Iterable[Identity]) -> bool:
    content = earlier.content or earlier.fingerprint
    return any(matches(content, identity.content) for identity in identities)


def has_same_arguments(earlier: Operation, identities: Sequence[Identity]) -> bool:
    """With the key argument, which is no part of a call's content, yet reaches the tool."""
    identity = identities[0]
    # Under a former policy, the content may lack an argument that was then the key.
    if not is_same_call(earlier, (e for e in identities if e.given_key == identity.given_key)):
        return False
    if identity.given_key is not None:
        return identity.given_key == earlier.destination_key
    if earlier.destination_key is None:
        return True
    return not earlier.has_two_keys and earlier.key_digest in (None, identity.key_digest)


def is_recorded_under(earlier: Operation, identity: Identity) -> bool:
    """Whether the ledger would find it by this identity's key, or else by its fingerprint."""
    key = None if earlier.key_passed_on else earlier.key_digest
    if identity.key_digest is not None and not identity.has_two_keys:
        return key == identity.key_digest
    if identity.has_two_keys and key in (identity.key_digest, identity.fingerprint):
        return True
    return earlier.guarding and matches(earlier.fingerprint, identity.fingerprint)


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
    if warns_once(earlier, policy):
        may_run = earlier.holds > 0 or (earlier.inconclusive and earlier.told)
    else:
        may_run = earlier.told and age >= policy.hold
    if earlier.outcome is Outcome.EXECUTED and not earlier.contradicted:
        return Step.RUN if may_run or age >= max(policy.hold, REPLAY_WITHIN_S) else Step.TELL
    return Step.RUN if may_run else Step.HOLD


def warns_once(earlier: Operation, policy: Policy) -> bool:
    """Its repeat is not held for a time, but runs once its caller has heard why it should not."""
    return policy.on_repeat == "warn" or (earlier.inconclusive and not earlier.contradicted)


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
    if earlier.inconclusive and earlier.told:
        return False
    found_unheard = earlier.outcome is Outcome.EXECUTED and not (earlier.answered or earlier.told)
    is_write = earlier.effect in ("write", "keyed")
    return is_write and (earlier.outcome is Outcome.UNCONFIRMED or found_unheard)


def judge_elsewhere(
    earlier: Operation, step: Step, destination: str, policy: Policy, now: float, *, keyed: bool
) -> Step:
    """`earlier` may have gone to another destination. `step` is what it would mean otherwise.

    Its record can be neither given nor ignored. Without a key, that ends as a hold does.
    """
    waited = earlier.refused_for == destination and now - earlier.outcome_at >= policy.hold
    outwaited = waited and not keyed and earlier.outcome is not Outcome.PENDING
    return Step.RUN if step is Step.RUN or outwaited else Step.REFUSE


def may_resend_for_repeat(
    earlier: Operation, identities: Sequence[Identity], effect: Effect, policy: Policy, now: float
) -> bool:
    """The destination ignores a key that it has seen, so a second copy settles the doubt."""
    return (
        earlier.outcome is Outcome.UNCONFIRMED
        and earlier.effect == effect == "keyed"
        and earlier.destination_key is not None
        and now - earlier.created_at < policy.key_lifetime
        and has_same_arguments(earlier, identities)
        and not (earlier.superseded or earlier.rounds or earlier.task_id or policy.approve)
        and (earlier.released or not earlier.halted)
    )


def inherits_key(earlier: Operation, identity: Identity, effect: Effect) -> bool:
    """If the earlier attempt lands after all, the same key lets the destination see one call."""
    if earlier.fenced or earlier.destination_key is None:
        return False
    in_doubt = earlier.outcome is Outcome.UNCONFIRMED
    # An approval may stand between the operation in doubt and the one that repeats it.
    carried = earlier.outcome is Outcome.NOT_EXECUTED and not earlier.attempts
    return identity.key_digest is not None or (effect == "keyed" and (in_doubt or carried))


def is_approved(earlier: Operation, now: float) -> bool:
    """A person approved it within the last day, and it has not been run since."""
    return (
        earlier.outcome is Outcome.NOT_EXECUTED
        and earlier.released
        and not earlier.superseded
        and now - earlier.awaiting_since < REPLAY_WITHIN_S
    )


def may_continue(operation: Operation, round_number: int) -> bool:
    """The caller answers the tool's latest question, and nobody has sent that answer yet."""
    return (
        operation.awaiting == "input"
        and operation.rounds == round_number
        and not (operation.halted or operation.superseded)
    )
