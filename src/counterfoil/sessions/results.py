"""The one result of a tool call: made from the engine's answer, or repaired from the ledger."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import astuple

from counterfoil import rawjson
from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.pruning import pruned_before
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.ids import first_id_at
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.presentation.results import text_for_model
from counterfoil.protocols.copilot.events import (
    PermissionCompleted,
    Receipt,
    ToolComplete,
    ToolFailure,
    ToolOutput,
    ToolRevised,
    TurnEnd,
)
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.permissions import CANCELLED
from counterfoil.sessions.records import CallProgress
from counterfoil.sessions.shared import Shared
from counterfoil.sources.host import Thrown
from counterfoil.sources.host_answers import handler_error_of, refusal_of

Review = Callable[[str, Any, ToolComplete], Awaitable[ToolComplete]]
"""From a tool's name, its arguments and its result, to the result that the model is to get."""

_ANSWERED = (Verdict.REPLY, Verdict.REPLAYED, Verdict.SETTLED)
_NEVER_SENT = "the turn was interrupted. This call sent nothing, and changes no earlier call."
_IF_IT_THREW = (
    "\ncounterfoil: the call is unconfirmed and its repeat is held, since an exception may follow"
    " the effect. "
)


def not_run(tool_call_id: str, why: str, code: str = "not_executed") -> ToolComplete:
    return ToolComplete(tool_call_id, False, error=ToolFailure(f"Not executed: {why}", code))


def result_of(tool_call_id: str, answer: Answer, thrown: Thrown | None = None) -> ToolComplete:
    """What a host's handler has `thrown` is the error's message, which the model is not shown."""
    text = rawjson.whole_characters(text_for_model(answer))
    operation, reply = answer.operation, answer.reply
    receipt = None
    if operation is not None:
        receipt = Receipt(operation.id, operation.outcome.value, answer.replayed or None)
    answered = answer.verdict in _ANSWERED
    executed = operation is not None and operation.outcome is Outcome.EXECUTED
    succeeded = answered and (executed or (reply is not None and reply.kind == "result"))
    if succeeded:
        return ToolComplete(tool_call_id, True, ToolOutput(text), None, receipt)
    code = ((reply and refusal_of(reply)) or "failed") if answered else answer.verdict.value
    if answered and operation is not None and operation.outcome is Outcome.UNCONFIRMED:
        code = "unconfirmed"
    raised = (thrown and thrown.text) or (reply and handler_error_of(reply))
    if thrown and answer.verdict is Verdict.UNCONFIRMED:
        raised = f"{raised or text}{_IF_IT_THREW}{thrown.advice}"
    if raised:
        return ToolComplete(
            tool_call_id, False, ToolOutput(text), ToolFailure(raised, code), receipt
        )
    return ToolComplete(tool_call_id, False, None, ToolFailure(text, code), receipt)


async def repair(conversation: Conversation, shared: Shared, emit: Emit) -> None:
    """Close whatever an abort or a crash left open. Nothing is run."""
    for call in conversation.unanswered:
        if call.asked is not None and call.decision is None:
            emit(PermissionCompleted(call.asked.request_id, CANCELLED, call.id))
    for result in await _recall_all(shared, conversation.unanswered):
        emit(result)
    if conversation.open_turn is not None:
        emit(TurnEnd(conversation.open_turn))


async def revise(
    conversation: Conversation, shared: Shared, emit: Emit, review: Review | None = None
) -> None:
    """Replace each unsettled result that a late reply, a lookup or a person has overtaken.

    With `review`, no reply from the ledger reaches the model without passing through it.
    """
    unseen = [call for call in conversation.calls.values() if call.recalled] if review else []
    calls = list({call.id: call for call in (*unseen, *conversation.unsettled)}.values())
    for before, result in zip(calls, await _recall_all(shared, calls), strict=True):
        changed = result.error is None or result.error.code != before.code
        if result.counterfoil is None or not (changed or before.recalled):
            continue  # Without a receipt, it has been pruned.
        if review is not None:
            result.counterfoil.recalled = None
            result = await review(before.request.name, before.arguments, result)
        emit(ToolRevised(*astuple(result)))


async def _recall_all(shared: Shared, calls: list[CallProgress]) -> list[ToolComplete]:
    """Side by side, so that they share the ledger's commits."""
    return await asyncio.gather(*(_recall(shared, call) for call in calls))


async def _recall(shared: Shared, call: CallProgress) -> ToolComplete:
    engine, call_id, operation_id = shared.engine, call.id, call.operation_id
    try:
        answer = await engine.recall(operation_id) if operation_id else None
        if answer is None:
            return await if_pruned(shared, call) or not_run(call_id, _NEVER_SENT)
    except LedgerError:
        text = (
            "Unconfirmed: the call was interrupted, and its record cannot be read just now. It may"
            f" have taken effect. Do not repeat it. Operation {operation_id}."
        )
        failure = ToolFailure(text, "unconfirmed")
        return ToolComplete(call_id, False, None, failure, Receipt(operation_id, "unconfirmed"))
    if answer.operation is not None and answer.verdict is not Verdict.RUNNING:
        # Told, but not handed over: if the model calls again, it gets this reply and no rerun.
        engine.note_told(answer.operation, "session history")
    result = result_of(call_id, answer)
    if result.counterfoil is not None and answer.verdict in _ANSWERED:
        result.counterfoil.recalled = True
    return result


async def if_pruned(shared: Shared, call: CallProgress) -> ToolComplete | None:
    """No record means that nothing was sent, unless the record may have been pruned."""
    oldest_id = first_id_at(await pruned_before(shared.ledger))
    if call.operation_id is None or call.operation_id >= oldest_id:
        return None
    text = (
        "Unconfirmed: the call was interrupted, and the ledger keeps no records that old. It"
        " may have taken effect. Check before you repeat it."
    )
    return ToolComplete(call.id, False, error=ToolFailure(text, "unconfirmed"))
