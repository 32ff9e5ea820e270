"""The one view of an operation and its evidence, from which every door shows it.

Scripts rely on its JSON: a field may be added, and is never renamed or removed. Every field is
always present. The stored records are free to change behind it.
"""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from counterfoil.ledger.interface import History
from counterfoil.operations.actions import Attention, actions_of, approval_has_expired, attention_of
from counterfoil.operations.evidence import MEANINGS, Evidence, Fact, Lane, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.policy import Effect
from counterfoil.presentation.advice import outlook, recipe_grounds, warnings_before, words_for
from counterfoil.presentation.payloads import gist, indented

Reason = Literal["contradicted", "approval", "held", "unconfirmed"]
_GIST_CHARACTERS = 140


class OperationView(msgspec.Struct, frozen=True):
    id: str
    server: str
    tool: str
    outcome: Outcome
    attention: Attention | None
    """Why it needs a person, if it does."""
    effect: Effect
    principal: str
    created_at: str
    outcome_at: str
    attempts: int
    stopped: bool
    released: bool
    destination_key: str | int | None
    follows: str | None
    trace_id: str


class EvidenceView(msgspec.Struct, frozen=True):
    sequence: int
    at: str
    lane: Lane
    kind: Fact
    text: str
    """The kind in words, for people. It may be reworded."""
    outcome: Outcome | None
    detail: str | None
    by: str | None
    request_id: str | int | None
    protocol_version: str | None
    task_id: str | None
    recipe: str | None
    basis: str | None
    """What the recipe went by."""


class HistoryView(OperationView, frozen=True):
    """Arguments and reply are the stored JSON, digit for digit, or null if none is stored."""

    arguments: msgspec.Raw | None
    reply: msgspec.Raw | None
    evidence: list[EvidenceView]


def view_operation(operation: Operation) -> OperationView:
    return OperationView(
        id=operation.id,
        server=operation.server,
        tool=operation.tool,
        outcome=operation.outcome,
        attention=attention_of(operation),
        effect=operation.effect,
        principal=operation.principal,
        created_at=timestamp(operation.created_at),
        outcome_at=timestamp(operation.outcome_at or operation.created_at),
        attempts=operation.attempts,
        stopped=operation.stopped,
        released=operation.released,
        destination_key=operation.destination_key,
        follows=operation.follows,
        trace_id=operation.trace_id,
    )


def view_history(history: History) -> HistoryView:
    """Write it with `rawjson.dumps`, which copies the payloads as they are."""
    return HistoryView(
        **msgspec.structs.asdict(view_operation(history.operation)),
        arguments=_payload(history.arguments),
        reply=_payload(history.reply),
        evidence=[_view_evidence(*entry) for entry in enumerate(history.evidence, start=1)],
    )


def view_row(history: History, now: float) -> dict[str, Any]:
    """The view, with what a person needs to pick it from a list and decide on it."""
    operation = history.operation
    actions = actions_of(operation, history.evidence, now)
    return msgspec.structs.asdict(view_operation(operation)) | {
        "reason": reason_of(operation),
        "expired": approval_has_expired(operation, now),
        "reply_seconds": reply_seconds(operation),
        "gist": gist(history.arguments, _GIST_CHARACTERS),
        "actions": actions,
        "warnings": {action: warnings_before(action, history) for action in actions},
        "outlook": outlook(history, now),
    }


def view_detail(history: History, now: float) -> dict[str, Any]:
    """Payloads go as text: a browser would round a large number if it parsed them."""
    return view_row(history, now) | {
        "twice": history.operation.twice,
        "grounds": recipe_grounds(history),
        "reply_kind": history.operation.reply,
        "arguments": indented(history.arguments),
        "reply": indented(history.reply),
        "evidence": view_history(history).evidence,
    }


def reason_of(operation: Operation) -> Reason | None:
    """Why it needs a person. `held` is unconfirmed, with a caller who has asked again."""
    attention = attention_of(operation)
    holding = operation.holds and operation.guarding and not operation.released
    return "held" if attention == "unconfirmed" and holding else attention


def reply_seconds(operation: Operation) -> float | None:
    return max(operation.outcome_at - operation.created_at, 0.0) if operation.answered else None


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _view_evidence(sequence: int, evidence: Evidence) -> EvidenceView:
    return EvidenceView(
        sequence=sequence,
        at=timestamp(evidence.at),
        lane=MEANINGS[evidence.kind][0],
        kind=evidence.kind,
        text=words_for(evidence),
        outcome=evidence.outcome,
        detail=evidence.detail,
        by=evidence.by,
        request_id=evidence.request_id,
        protocol_version=evidence.protocol_version,
        task_id=evidence.task_id,
        recipe=evidence.recipe,
        basis=evidence.basis,
    )


def _payload(stored: bytes | None) -> msgspec.Raw | None:
    # In valid JSON a raw line break can only be space between tokens, and JSON Lines allows none.
    return msgspec.Raw(stored.translate(None, b"\r\n")) if stored else None
