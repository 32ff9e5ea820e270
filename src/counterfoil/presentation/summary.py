"""What counterfoil did over a stretch of time, counted from the evidence."""

from itertools import pairwise
from typing import get_args

import msgspec

from counterfoil.ledger.interface import History
from counterfoil.operations.actions import Attention
from counterfoil.operations.evidence import Evidence, Fact, Outcome

_LOOKUP_PROOFS = (Fact.FOUND, Fact.FENCED, Fact.ASSUMED_ABSENT)
# A caller who is given the tool's own reply, or is refused, is not kept from a duplicate.
_ANSWERS_FROM_THE_RECORD = ("replayed", "settled", "unconfirmed")


class Tally(msgspec.Struct):
    """Its JSON is what `ops summary --json` prints: a field may be added, and is never renamed."""

    calls: int = 0
    """Operations that started. A repeat that did not run is none."""
    outcomes: dict[str, int] = msgspec.field(default_factory=lambda: dict.fromkeys(Outcome, 0))
    duplicates_prevented: int = 0
    """Repeats that were not sent, of writes that took effect or may have."""
    duplicates_in_doubt: int = 0
    """Those of them whose first call is not known to have taken effect."""
    settled_themselves: int = 0
    """Writes whose reply was lost or not awaited, and whose outcome was learned with no person."""
    settled_by_people: int = 0
    need_a_person: int = 0
    """However old they are."""
    attention: dict[str, int] = msgspec.field(
        default_factory=lambda: dict.fromkeys(get_args(Attention), 0)
    )

    def add(self, history: History) -> None:
        operation, kinds = history.operation, {entry.kind for entry in history.evidence}
        self.calls += 1
        self.outcomes[operation.outcome] += 1
        if operation.effect == "read" or not operation.exposed:
            return
        if operation.outcome in (Outcome.EXECUTED, Outcome.UNCONFIRMED, Outcome.PENDING):
            repeats = _unsent_repeats(history.evidence)
            self.duplicates_prevented += repeats
            self.duplicates_in_doubt += 0 if operation.settled else repeats
        was_in_doubt = operation.doubted or operation.stopped or kinds.intersection(_LOOKUP_PROOFS)
        is_known = operation.outcome in (Outcome.EXECUTED, Outcome.NOT_EXECUTED)
        if is_known and not operation.contradicted:
            if Fact.RESOLVED in kinds:
                self.settled_by_people += 1
            elif was_in_doubt:
                self.settled_themselves += 1


def _unsent_repeats(evidence: list[Evidence]) -> int:
    """A repeat either joins the call, or is answered from the record without being counted in."""
    # The answer to a tool's question joins its operation too, and is sent straight away.
    rounds = sum((a.kind, b.kind) == (Fact.JOINED, Fact.DISPATCHED) for a, b in pairwise(evidence))
    joined = sum(entry.kind is Fact.JOINED for entry in evidence)
    answered = sum(
        not entry.ends_wait
        and (
            entry.kind is Fact.HELD
            or (entry.kind is Fact.TOLD and entry.detail in _ANSWERS_FROM_THE_RECORD)
        )
        for entry in evidence
    )
    return joined - rounds + answered
