"""The public view of an operation."""

from dataclasses import dataclass
from datetime import datetime

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.policy import Effect
from counterfoil.presentation.views import OperationView


@dataclass(frozen=True, kw_only=True, slots=True)
class Operation:
    """One intended effect, as it was known when this view was made."""

    id: str
    server: str
    tool: str
    outcome: Outcome
    effect: Effect
    created_at: datetime
    attempts: int
    destination_key: str | None
    """The key that the destination was given, to search for by hand."""
    needs_attention: bool
    """It is an unconfirmed write, waits for approval, or has evidence that contradicts it."""


def id_of(operation: Operation | str) -> str:
    return operation.id if isinstance(operation, Operation) else str(operation)


def operation_from(view: OperationView) -> Operation:
    return Operation(
        id=view.id,
        server=view.server,
        tool=view.tool,
        outcome=view.outcome,
        effect=view.effect,
        created_at=datetime.fromisoformat(view.created_at),
        attempts=view.attempts,
        destination_key=None if view.destination_key is None else str(view.destination_key),
        needs_attention=view.attention is not None,
    )
