"""Checks that each stored outcome follows from its stored evidence."""

from counterfoil.ledger.interface import History
from counterfoil.operations.evidence import Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply


def fault_in(history: History) -> str | None:
    stored, evidence = history.operation, history.evidence
    if len(evidence) != stored.sequence:
        return f"it has {len(evidence)} entries of evidence, and should have {stored.sequence}"
    if not evidence or evidence[0].kind is not Fact.REQUESTED:
        return "its evidence does not begin with the request"
    fixed = stored.id, stored.server, stored.tool, stored.principal, stored.scope, stored.effect
    replayed = Operation(*fixed, stored.created_at, Outcome.PENDING)
    for entry in evidence:
        apply(replayed, entry)
    if replayed.outcome is not stored.outcome:
        return f"it is stored as {stored.outcome}, but its evidence makes it {replayed.outcome}"
    return None
