"""When to ask the destination what became of an operation, and what its answer proves."""

import re
from typing import Any, NamedTuple

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Lookup, Policy

# The waits double from the first to the longest. Thirty lookups span most of a day.
_FIRST_WAIT_S, _LONGEST_WAIT_S, _MAX_AUTOMATIC_LOOKUPS = 0.5, 3600.0, 30
# A proxy can answer 504 and the write still commit. Most give up on a request within a minute.
RECIPE_SETTLE_AFTER_S = 60.0
_DENIAL = re.compile(r"false|no|none|null|0|not.?found|missing|absent|unknown", re.IGNORECASE)


class UnreadableAnswerError(CounterfoilError):
    """A lookup's result says neither that the effect exists nor that it does not."""


class LookupResult(NamedTuple):
    evidence: Evidence
    payload: bytes | None = None
    is_complete: bool = False
    """It found nothing, and would have found the effect if that had been there."""


def can_look_up(operation: Operation, policy: Policy) -> bool:
    """By polling its task, by the tool's lookup, or by its recipe."""
    has_task = operation.task_id is not None and not operation.settled
    return has_task or may_look_up(operation, policy) or may_search(operation)


def may_search(operation: Operation) -> bool:
    """A recipe's reads are the weakest evidence, so they count only while there is no other.

    A reply or a person that settled the operation is not overruled by a record that looks like it.
    """
    return operation.way is not None and operation.outcome is Outcome.UNCONFIRMED


def may_have_interfered(other: Operation, ours: Operation, settle_after: float | None) -> bool:
    """Whether another write may have landed since our read before, and so pass for ours."""
    if not other.exposed or other.outcome is Outcome.NOT_EXECUTED:
        return other.contradicted > 0
    if other.outcome is Outcome.UNCONFIRMED:
        return other.outcome_at + max(settle_after or 0, RECIPE_SETTLE_AFTER_S) >= ours.created_at
    return other.outcome is Outcome.PENDING or other.outcome_at >= ours.created_at


def may_look_up(operation: Operation, policy: Policy) -> bool:
    """A lookup that fences is a write, so it waits until no attempt is wanted any more."""
    if policy.lookup is None or operation.destination_key is None or not operation.exposed:
        return False
    # It was `not_executed`, and its repeat went out under the same key. If a lookup now finds
    # that key, it has found the repeat's effect, and would wrongly credit this operation with it.
    if operation.key_passed_on:
        return False
    return policy.lookup.final is None or operation.outcome is not Outcome.PENDING


def is_assumed_absent(
    asked_of: Operation, operation: Operation, policy: Policy, asked_at: float
) -> bool:
    """An empty lookup is final on the operator's word. `asked_of` is the state when it began.

    The time runs from when the operation left `pending`, which is never before its last send or
    the end of its owner's lease.
    """
    return (
        policy.settle_after is not None
        and operation.attempts == asked_of.attempts
        and operation.task_id is None
        and operation.outcome in (Outcome.UNCONFIRMED, Outcome.FAILED)
        and asked_at - operation.outcome_at >= policy.settle_after
    )


def seconds_to_settle(operation: Operation, policy: Policy, now: float) -> float | None:
    """How long until a lookup can rule the call out. None if a repeat then is of no use, or unsafe.

    It is unsafe where it would run although the lookup has shown nothing.
    """
    may_rule_out = operation.has_lookup or (may_search(operation) and not operation.finds_only)
    if policy.settle_after is None or not may_rule_out:
        return None
    stays_held = policy.on_repeat == "hold" and policy.hold > policy.settle_after
    left_s = policy.settle_after - max(0.0, now - operation.outcome_at)
    return left_s if 0 < left_s < float("inf") and (stays_held or operation.key_digest) else None


def next_lookup_at(operation: Operation, policy: Policy) -> float | None:
    if operation.outcome is not Outcome.UNCONFIRMED:
        return None
    times = []
    if operation.looked_up_at < operation.outcome_at:
        times.append(operation.outcome_at)
    if operation.lookups < _MAX_AUTOMATIC_LOOKUPS:
        wait_s = min(_FIRST_WAIT_S * 2 ** max(operation.lookups - 1, 0), _LONGEST_WAIT_S)
        times.append(operation.looked_up_at + wait_s)
    if policy.settle_after is not None:
        final_at = operation.outcome_at + policy.settle_after
        if operation.looked_up_at < final_at < float("inf"):
            times.append(final_at)
    return min(times, default=None)


def read_answer(lookup: Lookup, body: bytes) -> Fact:
    """Finding nothing is no proof, since the write may commit a moment later. A fence is."""
    import jmespath

    try:
        result = rawjson.loads(body)
        found = jmespath.search(lookup.found, result)
        if found is None:  # With nulls made false, None means that the path leads nowhere.
            found = jmespath.search(lookup.found, _nulls_as_false(result))
        final = lookup.final is not None and jmespath.search(lookup.final, result) is True
    except (ValueError, TypeError, RecursionError):
        found, final = None, False
    if found is None:
        raise UnreadableAnswerError(
            f"'{lookup.found}' matches nothing in the result of '{lookup.tool}'"
        )
    if found and _is_mere_words(found, result):
        raise UnreadableAnswerError(
            f"'{lookup.found}' gives the words of '{lookup.tool}', which it has either way."
            " Compare them in the expression, so that it gives true or false"
        )
    if found:
        return Fact.FOUND
    return Fact.FENCED if final else Fact.NOT_FOUND


def _is_mere_words(found: object, result: Any) -> bool:
    """JMESPath takes "No such ticket" for true. An id or a record does show the effect."""
    if isinstance(found, str) and _DENIAL.fullmatch(found):
        return True
    content = result.get("content")
    blocks = [each for each in content if isinstance(each, dict)] if type(content) is list else []
    texts = [block.get("text") for block in blocks]
    return found in (blocks, texts, *blocks, *texts)


def _nulls_as_false(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: False if member is None else _nulls_as_false(member)
            for name, member in value.items()
        }
    return [_nulls_as_false(item) for item in value] if isinstance(value, list) else value
