"""What a person is asked in their client's dialog."""

from collections.abc import Sequence

from counterfoil.operations.evidence import MEANINGS, Evidence, Fact
from counterfoil.operations.operation import Operation
from counterfoil.presentation.answers import span

_CAUSES = (Fact.STOPPED, Fact.HALTED, Fact.LOST, Fact.OWNER_DIED, Fact.ERRORED, Fact.REPLIED)


def about_hold(held: Operation, evidence: Sequence[Evidence], arguments: str, now: float) -> str:
    return (
        f"A call to '{held.tool}' on '{held.server}', {span(max(0.0, now - held.created_at))} ago,"
        " may or may not have taken effect, and is now being repeated.\n"
        f"Arguments: {arguments}\n"
        f"Cause: {_cause(held, evidence)}.\n"
        f"Operation: {held.id}\n"
        "If it did take effect, running it again makes a duplicate."
    )


def _cause(held: Operation, evidence: Sequence[Evidence]) -> str:
    if held.contradicted:
        return "the evidence contradicts itself"
    for entry in evidence:
        if entry.kind in _CAUSES:
            lane, meaning = MEANINGS[entry.kind]
            cause = f"the caller {meaning}" if lane == "caller" else meaning
            return f"{cause} ({entry.detail})" if entry.detail else cause
    return "no reply came"
