"""Changes for a ledger, made without an engine."""

import time

from counterfoil.ledger.rows import change_for
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply

DONE = (Fact.REPLIED, Fact.TOLD)
LOST = (Fact.LOST,)


def started(*, at=None, payload=None, **fields):
    """The change that creates a dispatched operation."""
    at = at or time.time()
    names = {"server": "desk", "tool": "create", "principal": "local", "scope": "scope"}
    defaults = {**names, "effect": "write", "owner": "owner", "outcome": Outcome.PENDING}
    operation = Operation(id=operation_id_at(at), created_at=at, **{**defaults, **fields})
    return extend(operation, Fact.REQUESTED, Fact.DISPATCHED, payload=payload)


def extend(operation, *facts, payload=None):
    evidence = []
    for fact in facts:
        entry = Evidence(fact, operation.created_at)
        if fact is Fact.TOLD:
            entry.outcome, entry.with_reply = operation.outcome, True
        apply(operation, entry)
        evidence.append(entry)
    return change_for(operation, evidence, [] if payload is None else [(0, payload)])
