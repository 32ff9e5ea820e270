"""Turns the engine's answer into a result, or into the error that fits it."""

from counterfoil import rawjson
from counterfoil.operations.evidence import Outcome
from counterfoil.presentation.answers import Answer, Verdict, reply_text
from counterfoil.presentation.views import view_operation
from counterfoil.sdk import errors
from counterfoil.sdk.operation import Operation, operation_from
from counterfoil.sdk.operations import Operations
from counterfoil.sdk.results import ToolResult
from counterfoil.sources.function_context import FunctionError
from counterfoil.sources.interface import Reply

_ERRORS: dict[Verdict, type[errors.CallError]] = {
    Verdict.NOT_EXECUTED: errors.NotExecutedError,
    Verdict.UNCONFIRMED: errors.UnconfirmedError,
    Verdict.RUNNING: errors.UnconfirmedError,
    Verdict.HELD: errors.HeldError,
    Verdict.KEY_CONFLICT: errors.KeyConflictError,
}


def result_of(answer: Answer, operations: Operations) -> ToolResult:
    """Raises unless the answer is the tool's own successful reply."""
    if answer.operation is None or answer.verdict is Verdict.REFUSED:
        raise errors.RefusedError(answer.text) from answer.cause
    operation, reply = operation_from(view_operation(answer.operation)), answer.reply
    if answer.verdict in _ERRORS:
        unsent_repeat = answer.verdict is Verdict.UNCONFIRMED and answer.replayed
        kind = errors.HeldError if unsent_repeat else _ERRORS[answer.verdict]
        raise kind(answer.text, operation, operations) from _cause_of(answer)

    result = None if reply is None else _read_reply(reply, answer, operation)
    if answer.verdict is Verdict.SETTLED and operation.outcome is Outcome.EXECUTED:
        executed = errors.ExecutedWithoutReplyError(answer.text, operation, operations)
        executed.found = result if reply is not None and reply.kind == "lookup" else None
        raise executed from _cause_of(answer)
    if result is not None and reply is not None and reply.kind == "result":
        return result
    said = f"Failed: '{operation.tool}' answered: {reply_text(reply)}" if reply else answer.text
    failed = errors.FailedError(said, operation, operations)
    failed.result = result
    raise failed


def _read_reply(reply: Reply, answer: Answer, operation: Operation) -> ToolResult:
    """The tool has run, so no shape of reply may make this fail."""
    try:
        body = rawjson.loads(reply.body)
    except ValueError:
        body = reply.body.decode(errors="replace")
    fields = body if isinstance(body, dict) and reply.kind != "rpc_error" else None
    content = fields.get("content") if fields else None
    blocks = content if isinstance(content, list) else []
    return ToolResult(
        operation=operation,
        content=[block for block in blocks if isinstance(block, dict)],
        data=body if fields is None else fields.get("structuredContent"),
        replayed=answer.replayed,
        recorded=answer.recorded,
        notice=answer.text,
    )


def _cause_of(answer: Answer) -> BaseException | None:
    """A function's author wants the exception that it raised, not our wrapper of it."""
    if isinstance(answer.cause, FunctionError):
        return answer.cause.__cause__ or answer.cause
    return answer.cause
