"""Operations as the page shows them: the public shape, and what a person can do about each."""

from typing import Any, Literal

import msgspec

from counterfoil.console.payloads import gist, indented
from counterfoil.ledger.interface import History
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.views import view_history, view_operation

Reason = Literal["contradicted", "approval", "held", "unconfirmed"]
Action = Literal["lookup", "resolve", "release", "approve", "deny", "stop"]

_GIST_CHARACTERS = 140


def reason_of(operation: Operation) -> Reason | None:
    """Why it needs a person. `held` is unconfirmed, with a caller who has asked again."""
    attention = view_operation(operation).attention if operation.needs_attention else None
    holding = operation.holds and operation.guarding and not operation.released
    return "held" if attention == "unconfirmed" and holding else attention


def actions_of(operation: Operation) -> list[Action]:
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


def reply_seconds(operation: Operation) -> float | None:
    return max(operation.outcome_at - operation.created_at, 0.0) if operation.answered else None


def view_row(history: History) -> dict[str, Any]:
    operation = history.operation
    return msgspec.structs.asdict(view_operation(operation)) | {
        "reason": reason_of(operation),
        "reply_seconds": reply_seconds(operation),
        "gist": gist(history.arguments, _GIST_CHARACTERS),
    }


def view_detail(history: History) -> dict[str, Any]:
    """Payloads go as text: a browser would round a large number if it parsed them."""
    operation = history.operation
    return view_row(history) | {
        "actions": actions_of(operation),
        "holds": operation.holds,
        "reply_kind": operation.reply,
        "arguments": indented(history.arguments),
        "reply": indented(history.reply),
        "evidence": view_history(history).evidence,
    }
