"""Why an operation needs a person, what a person may do to it, and the evidence that this leaves.

`refusal` says what is allowed, and every door's decision goes through it. `actions_of` is the
part of that which is worth offering.
"""

from collections.abc import Sequence
from typing import Literal, get_args

import msgspec

from counterfoil.operations.access import may_be_same_person
from counterfoil.operations.evidence import Evidence, Fact, Outcome, storable
from counterfoil.operations.lookups import may_search
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import REPLAY_WITHIN_S

# In the order in which they are offered.
Action = Literal[
    "lookup",
    "resolve",
    "release",
    "approve",
    "deny",
    "stop",
    "correct",
    "same_destination",
    "new_destination",
]
Attention = Literal["unconfirmed", "approval", "contradicted"]

_PROOFS = (Fact.REPLIED, Fact.FOUND, Fact.FENCED)
_JUDGEMENTS = (Fact.RESOLVED, Fact.ASSUMED_ABSENT)
# A recipe that goes by these has no key to find, and may take someone else's record for ours.
_BY_LIKENESS = ("reply", "read_back", "before_after")


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """What a person wants done to one operation. A lookup is none: the destination decides."""

    action: Action
    by: str
    outcome: Outcome | None = None
    """What they found, to resolve or correct it."""
    why: str = ""
    always: bool = False
    seen: Outcome | None = None
    """The outcome that they were shown. With it, only what is still on offer is done."""


def attention_of(operation: Operation) -> Attention | None:
    if not operation.needs_attention:
        return None
    if operation.contradicted:
        return "contradicted"
    return "approval" if operation.awaiting == "approval" else "unconfirmed"


def has_unused_approval(operation: Operation) -> bool:
    """A person has approved it, and the call has not been made again since."""
    return operation.released and not (operation.attempts or operation.superseded)


def approval_has_expired(operation: Operation, now: float) -> bool:
    """It was asked for over a day ago. Whether it was given or not, it lets nothing run."""
    open_request = operation.awaiting == "approval" or has_unused_approval(operation)
    return open_request and now - operation.awaiting_since >= REPLAY_WITHIN_S


def actions_of(operation: Operation, evidence: Sequence[Evidence], now: float) -> list[Action]:
    """The one to try first comes first."""
    in_doubt = operation.needs_attention or operation.outcome is Outcome.FAILED
    can_ask = (operation.has_lookup and not operation.key_passed_on) or operation.task_id
    may_hold = operation.needs_attention or not operation.answered
    was_sent = operation.attempts > 0
    of_use = {
        "lookup": was_sent and in_doubt and (can_ask or may_search(operation)),
        "resolve": was_sent,
        "release": was_sent and may_hold and not operation.released,
        "stop": not operation.halted,
        "same_destination": operation.sameness is None,
        "new_destination": operation.sameness is None,
    }
    return [
        action
        for action in get_args(Action)
        if of_use.get(action, True) and not _obstacle(action, operation, evidence, now)
    ]


def refusal(
    decision: Decision, operation: Operation, evidence: Sequence[Evidence], now: float
) -> str | None:
    """Why the decision cannot be recorded, in a sentence for the person. None if it can."""
    if decision.action in ("resolve", "correct"):
        if decision.outcome not in (Outcome.EXECUTED, Outcome.NOT_EXECUTED):
            return "An operation is resolved as executed or as not_executed."
        if not decision.why.strip():
            return "Say why: the reason is kept as the evidence for this outcome."
    if decision.always and operation.awaiting == "approval":
        return "An approval is for one call. Change the policy instead."
    action = _meant(decision, operation)
    obstacle = _obstacle(action, operation, evidence, now, always=decision.always)
    asker = operation.not_approved_by
    if action == "approve" and not obstacle and asker and is_own(decision.by, operation, asker):
        obstacle = (
            f"was asked for by {asker}. The policy needs someone else to approve it, by name."
        )
    if action == "correct" and decision.outcome is operation.outcome:
        obstacle = f"is already settled as {operation.outcome}."
    if decision.seen is not None and (
        decision.seen is not operation.outcome
        or not (obstacle or action in actions_of(operation, evidence, now))
    ):
        obstacle = "has changed, so nothing was done. Look at it again."
    return obstacle and f"Operation {operation.id} {obstacle}"


def is_own(approver: str, operation: Operation, asker: str) -> bool:
    """The `asker` differs from the principal for the local user, who is known by a login name."""
    return any(may_be_same_person(approver, name) for name in (asker, operation.principal))


def evidence_of(decision: Decision, operation: Operation, now: float) -> Evidence:
    """The record of a decision that has no `refusal`."""
    by = storable(decision.by)
    match _meant(decision, operation):
        case "resolve" | "correct":
            why = storable(decision.why)
            return Evidence(Fact.RESOLVED, now, outcome=decision.outcome, detail=why, by=by)
        case "release":
            return Evidence(Fact.RELEASED, now, detail="always" if decision.always else None, by=by)
        case "approve":
            return Evidence(Fact.APPROVED, now, by=by)
        case "deny":
            return Evidence(Fact.UNSENT, now, detail="a person declined it", by=by)
        case "stop":
            return Evidence(Fact.HALTED, now, by=by)
        case "same_destination" | "new_destination" as action:
            evidence = Evidence(Fact.TOLD, now, destination=operation.refused_for, by=by)
            evidence.sameness = "same" if action == "same_destination" else "new"
            return evidence
        case "lookup":
            raise ValueError("a lookup is no decision")


def _meant(decision: Decision, operation: Operation) -> Action:
    """A program's `release` also approves, and its `resolve` also corrects."""
    if decision.seen is None:
        if decision.action == "release" and operation.awaiting == "approval":
            return "approve"
        if decision.action == "resolve" and operation.settled and not _is_open(operation):
            return "correct"
    return decision.action


def _obstacle(
    action: Action,
    operation: Operation,
    evidence: Sequence[Evidence],
    now: float,
    *,
    always: bool = False,
) -> str | None:
    running = operation.outcome is Outcome.PENDING
    match action:
        case "approve" | "deny" if operation.awaiting != "approval":
            return "does not wait for approval."
        case "approve" if approval_has_expired(operation, now):
            return "asked over a day ago, and has expired. If it is made again, it will ask again."
        case "same_destination" | "new_destination" if operation.refused_for is None:
            return "has had no repeat or lookup refused for a change of destination."
        case "stop" if not running:
            return f"is {operation.outcome}, not running."
        case "resolve" | "correct" if running:
            return "is still running. Wait for it, or stop it first."
        case "resolve" if not _is_open(operation):
            return f"is already settled as {operation.outcome}."
        case "correct" if _is_open(operation):
            return "is not settled, so there is nothing to correct. Look at it again."
        case "correct" if not _rests_on_judgement(evidence):
            return f"is already settled as {operation.outcome}."
        case "release" if running or not operation.guarding:
            return f"is {operation.outcome} and holds back no call."
        case "release" if operation.key_digest is not None and not always:
            return (
                "has a key, and a release does not let a call with that key run again. If it did"
                " not take effect, resolve it as not_executed. Otherwise use a new key."
            )
    return None


def _is_open(operation: Operation) -> bool:
    return operation.needs_attention or operation.outcome in (Outcome.UNCONFIRMED, Outcome.FAILED)


def _rests_on_judgement(evidence: Sequence[Evidence]) -> bool:
    """A person, an assumption or a match may be wrong. A reply, a found key or a fence is not."""
    grounds = [entry for entry in evidence if entry.kind in (*_PROOFS, *_JUDGEMENTS)]
    return any(last.kind in _JUDGEMENTS or last.basis in _BY_LIKENESS for last in grounds[-1:])
