"""Our own methods, by which a host sees and settles operations."""

from typing import Literal

from counterfoil.protocols.copilot.base import Message

OutcomeName = Literal["pending", "executed", "failed", "not_executed", "unconfirmed"]


class OperationSummary(Message):
    id: str
    server: str
    tool: str
    effect: str
    outcome: OutcomeName
    created_at: str
    needs_attention: bool
    released: bool


class EvidenceEntry(Message):
    kind: str
    at: str
    detail: str | None = None
    by: str | None = None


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
