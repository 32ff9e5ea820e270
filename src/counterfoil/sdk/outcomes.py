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
    Verdict.RUNNING: errors.UnconfirmedError,
    Verdict.HELD: errors.HeldError,
    Verdict.KEY_CONFLICT: errors.KeyConflictError,
}
_AFTER_AN_ERROR: dict[type[errors.CallError], type[errors.CallError]] = {
    errors.UnconfirmedError: errors.DoubtfulError,
    errors.HeldError: errors.HeldAfterError,
    errors.ExecutedWithoutReplyError: errors.ExecutedAfterError,
    errors.NotExecutedError: errors.NotExecutedAfterError,
}
_FAILED_IN_ITS_BODY = "Failed: the reply says so, although it is not marked as an error."


def result_of(answer: Answer, operations: Operations) -> ToolResult:
    """Raises unless the answer is the tool's own successful reply."""
    if answer.operation is None or answer.verdict is Verdict.REFUSED:
        raise errors.RefusedError(answer.text) from answer.cause
    operation, reply = operation_from(view_operation(answer.operation)), answer.reply
    result = None if reply is None else _read_reply(reply, answer, operation)
    # A reply with no `isError` is returned whatever it says, and so is its repeat under a key.
    unheld = answer.verdict not in (Verdict.HELD, Verdict.KEY_CONFLICT)
    if result is not None and reply is not None and reply.kind == "result" and unheld:
        return result
    kind, said = _kind_of(answer, operation.outcome), answer.text
    if answer.operation.doubtful_error:
        kind = _AFTER_AN_ERROR.get(kind, kind)
    if kind is errors.FailedError and reply is not None:
        said = f"Failed: '{operation.tool}' answered: {reply_text(reply)}"
    elif answer.verdict in (Verdict.REPLY, Verdict.REPLAYED) and reply is not None:
        said = f"{said} '{operation.tool}' answered: {reply_text(reply)}"
    error = kind(said, operation, operations)
    is_found = reply is not None and reply.kind == "lookup"
    if isinstance(error, errors.ExecutedWithoutReplyError):
        error.found = result if is_found else None
    if isinstance(error, errors.FailedError):
        own = answer.error or (None if is_found else reply)
        error.result = None if own is None else _read_reply(own, answer, operation)
    raise error from _cause_of(answer)


def _kind_of(answer: Answer, outcome: Outcome) -> type[errors.CallError]:
    passed_on = answer.verdict in (Verdict.REPLY, Verdict.REPLAYED)
    if answer.verdict is Verdict.UNCONFIRMED or (passed_on and outcome is Outcome.UNCONFIRMED):
        return errors.HeldError if answer.replayed else errors.UnconfirmedError
    if answer.verdict is Verdict.SETTLED and outcome is Outcome.EXECUTED:
        return errors.ExecutedWithoutReplyError
    return _ERRORS.get(answer.verdict, errors.FailedError)


def _read_reply(reply: Reply, answer: Answer, operation: Operation) -> ToolResult:
    """The tool has run, so no shape of reply may make this fail."""
    try:
        body = rawjson.loads(reply.body)
    except ValueError:
        body = reply.body.decode(errors="replace")
    fields = body if isinstance(body, dict) and reply.kind != "rpc_error" else None
    content = fields.get("content") if fields else None
    blocks = content if isinstance(content, list) else []
    unmarked_failure = reply.kind == "result" and operation.outcome is Outcome.FAILED
    return ToolResult(
        operation=operation,
        content=[block for block in blocks if isinstance(block, dict)],
        data=body if fields is None else fields.get("structuredContent"),
        replayed=answer.replayed,
        recorded=answer.recorded,
        notice=answer.text or (_FAILED_IN_ITS_BODY if unmarked_failure else ""),
    )


def _cause_of(answer: Answer) -> BaseException | None:
    """A function's author wants the exception that it raised, not our wrapper of it."""
    if isinstance(answer.cause, FunctionError):
        return answer.cause.__cause__ or answer.cause
    return answer.cause
