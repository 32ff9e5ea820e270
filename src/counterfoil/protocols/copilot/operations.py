"""Our own methods, by which a host sees and settles operations."""

from typing import Literal

from counterfoil.protocols.copilot.base import Message

OutcomeName = Literal["pending", "executed", "failed", "not_executed", "unconfirmed"]


class OperationSummary(Message):
    """The fields of `counterfoil ops list --json`."""

    id: str
    server: str
    tool: str
    outcome: OutcomeName
    attention: Literal["unconfirmed", "approval", "contradicted"] | None
    effect: str
    principal: str
    created_at: str
    outcome_at: str
    attempts: int
    stopped: bool
    released: bool
    destination_key: str | int | None
    follows: str | None
    trace_id: str


class EvidenceEntry(Message):
    sequence: int
    at: str
    lane: Literal["caller", "worker", "destination"]
    kind: str
    text: str
    outcome: OutcomeName | None
    detail: str | None
    by: str | None
    request_id: str | int | None
    protocol_version: str | None
    task_id: str | None
    recipe: str | None = None
    basis: str | None = None


class ListOperationsParams(Message):
    session_id: str | None = None
    """Only the operations of this session's tool calls."""
    outcome: OutcomeName | None = None
    before_id: str | None = None
    """Continues after the last id of the page before."""
    limit: int | None = None


class OperationList(Message):
    operations: list[OperationSummary]
    """Newest first."""


class OperationParams(Message):
    operation_id: str


class ResolveParams(OperationParams):
    outcome: Literal["executed", "not_executed"]
    why: str
    by: str | None = None


class ReleaseParams(OperationParams):
    by: str | None = None
    always: bool | None = None


class OperationReport(Message):
    operation: OperationSummary
    evidence: list[EvidenceEntry]
