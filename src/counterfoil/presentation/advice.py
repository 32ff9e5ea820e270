"""Words for a person who decides: what to know beforehand, and what follows from it."""

from counterfoil.ledger.interface import History
from counterfoil.operations.actions import Action, approval_has_expired, has_unused_approval
from counterfoil.operations.evidence import MEANINGS, Evidence, Fact, Outcome
from counterfoil.presentation.answers import reply_text
from counterfoil.sources.interface import Reply

_ASKS_AGAIN = "The same call will need approval again when it is next made."
_RUNS = "The same call will run when it is next made."
_METHODS = {
    "reply": "It read the tool's own reply.",
    "read_back": "It looked for a record that is like the call.",
    "before_after": "It compared a read from before the call with one from after it.",
    "stamp": "It looked for the operation's id, which it had put into the call.",
    "fence": "It asked for the call's key, and had it refused from then on.",
}


def outlook(history: History, now: float) -> str | None:
    """What becomes of the same call if it is made again, where a decision bears on that."""
    operation = history.operation
    if operation.sameness is None and (changed := _what_changed(history)):
        return (
            f"A repeat or a lookup was refused, since the server has changed ({changed})."
            " Say whether it is still the same destination."
        )
    if approval_has_expired(operation, now):
        what = "The approval" if operation.released else "The request for approval"
        return f"{what} has expired, a day after the call asked. {_ASKS_AGAIN}"
    if operation.awaiting == "approval" and operation.not_approved_by is not None:
        return f"The policy needs someone other than {operation.not_approved_by} to approve it."
    if operation.superseded or operation.awaiting == "approval":
        return None
    if has_unused_approval(operation):
        return "The call will run once, if it is made again within a day of when it asked."
    if operation.released and operation.key_digest is not None:
        return "A call with its key is still held, until this is resolved as not executed."
    undone = operation.outcome is Outcome.NOT_EXECUTED and not operation.contradicted
    if _needs_approval(history):
        return _ASKS_AGAIN if operation.released or undone else None
    return _RUNS if operation.released or (undone and operation.exposed) else None


def warnings_before(action: Action, history: History) -> list[str]:
    """What is particular to this call, which a person should read before they confirm."""
    warnings = []
    if history.arguments is None and action == "approve":
        warnings.append("Its arguments were too large to store. You cannot see what you approve.")
    elif history.arguments is None and action in ("resolve", "release", "correct"):
        warnings.append("Its arguments are not stored. You cannot see what the call was.")
    if action in ("same_destination", "new_destination"):
        warnings.append(f"What changed of '{history.operation.server}': {_what_changed(history)}.")
    outcome = history.operation.outcome
    if action == "correct" or (action == "release" and outcome is Outcome.EXECUTED):
        warnings.append(f"It is already recorded as {outcome.replace('_', ' ')}.")
    if action in ("release", "resolve", "correct") and _needs_approval(history):
        warnings.append("It ran on an approval. A repeat will need approval again.")
    return warnings


def recipe_grounds(history: History) -> dict[str, str]:
    """What a recipe last looked at and matched, by label, so that a person can check it."""
    numbered = reversed(list(enumerate(history.evidence, start=1)))
    for sequence, entry in numbered:
        if entry.recipe and entry.basis in _METHODS and entry.kind is not Fact.DISPATCHED:
            matched = history.payloads.get(sequence) if entry.basis != "reply" else None
            grounds = {
                "recipe": entry.recipe,
                "method": _METHODS[entry.basis],
                "saw": entry.detail or "the reply reports a failure",
                "matched": matched and reply_text(Reply("lookup", matched)),
            }
            return {label: words for label, words in grounds.items() if words}
    return {}


def words_for(evidence: Evidence) -> str:
    """A change of destination is stored as `told`, a kind that earlier releases can read."""
    if evidence.sameness is not None:
        which = "the same" if evidence.sameness == "same" else "a new"
        return f"a person said that the server leads to {which} destination"
    if evidence.destination is not None:
        return "was refused, since the server has changed"
    return MEANINGS[evidence.kind][1]


def _what_changed(history: History) -> str | None:
    refusals = (entry for entry in reversed(history.evidence) if entry.destination and entry.detail)
    return next((entry.detail for entry in refusals), None)


def _needs_approval(history: History) -> bool:
    return any(entry.kind in (Fact.APPROVAL_ASKED, Fact.APPROVED) for entry in history.evidence)
