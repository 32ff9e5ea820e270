"""Why an operation needs a person, and what a person may do to it."""

from typing import Literal

from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation

Action = Literal["lookup", "resolve", "release", "approve", "deny", "stop"]
Attention = Literal["unconfirmed", "approval", "contradicted"]


def attention_of(operation: Operation) -> Attention | None:
    if not operation.needs_attention:
        return None
    if operation.contradicted:
        return "contradicted"
    return "approval" if operation.awaiting == "approval" else "unconfirmed"


def actions_of(operation: Operation) -> list[Action]:
    """The one to try first comes first."""
    if operation.awaiting == "approval":
        return ["approve", "deny"]
    if operation.outcome is Outcome.PENDING:
        return [] if operation.halted else ["stop"]
    actions: list[Action] = []
    if operation.needs_attention or operation.outcome is Outcome.FAILED:
        if (operation.has_lookup and not operation.key_passed_on) or operation.task_id:
            actions.append("lookup")
        actions.append("resolve")
    # A release does nothing for a call that names the operation by its key.
    may_hold = operation.needs_attention or not operation.answered
    if may_hold and operation.guarding and not (operation.released or operation.key_digest):
        actions.append("release")
    return actions
