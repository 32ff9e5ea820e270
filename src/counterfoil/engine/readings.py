"""Adds a reply to the evidence, as what it says and not only as what its `isError` says."""

from counterfoil.engine.guides import Guide
from counterfoil.engine.journal import Record
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.evidence import Evidence, Fact, Outcome, Reading
from counterfoil.operations.operation import ReplyKind
from counterfoil.recipes.any_server import may_report_failure
from counterfoil.sources.interface import Reply


def record_reply(first: Waiter, record: Record, reply: Reply, payload: bytes | None) -> ReplyKind:
    """Returns the kind of reply that it turned out to be."""
    evidence, call = reply.as_evidence(first.core.now()), first.call
    is_plain = reply.kind == "result" and not first.treatment.has_recipe
    if first.effect == "read" or (is_plain and not may_report_failure(reply.body)):
        record.add(evidence, payload)
        return reply.kind
    guide = first.server.guide(call.tool, call.caller)
    reading = guide.read(reply, call.arguments)
    record.add(as_read(evidence, reading, guide), payload)
    if reading == "succeeded":
        detail = "the error came after the effect"
        found = Evidence(
            Fact.FOUND, evidence.at, detail=detail, basis="reply", recipe=evidence.recipe
        )
        record.add(found, None if evidence.rpc_error else payload)
    if record.operation.outcome is Outcome.UNCONFIRMED:
        first.core.note_doubt(record.operation)
    return "tool_error" if evidence.unflagged else reply.kind


def as_read(evidence: Evidence, reading: Reading | None, guide: Guide) -> Evidence:
    """A reply's evidence, corrected by what a recipe read in it."""
    if reading is not None:
        evidence.unflagged, evidence.kind = evidence.kind is Fact.REPLIED, Fact.ERRORED
        evidence.doubtful, evidence.basis = reading != "failed", "reply"
        evidence.detail = "it leaves the effect open" if reading == "unknown" else None
        if guide.recipe is not None and guide.treatment.has_recipe:
            evidence.recipe = guide.recipe.name
    return evidence
