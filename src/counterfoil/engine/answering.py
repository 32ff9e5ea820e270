"""Takes a call through every round of its tool's questions, for a door that answers them itself."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.engine.decisions import OperationError
from counterfoil.engine.engine import Engine
from counterfoil.ledger.interface import LedgerError
from counterfoil.operations.operation import Operation
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.sources.interface import SourceError

# More than any person would sit through; it ends a server that never stops asking.
MAX_ROUNDS = 100
# A round with no question means "ask me again", which should not be done at full speed.
_EMPTY_ROUND_PAUSE_S = 0.25

Respond = Callable[[str, str, bytes], Awaitable[bytes]]
"""From a server's name, and the method and parameters of its question, to the result."""


async def through_rounds(
    engine: Engine, first: Call, submit: Callable[[Call], Awaitable[Answer]], respond: Respond
) -> Answer:
    call = first
    while True:
        answer = await submit(call)
        operation, reply = answer.operation, answer.reply
        if answer.verdict is not Verdict.REPLY or operation is None or reply is None:
            return answer
        if reply.kind == "task":
            return answers.describe(operation)
        if reply.kind != "input_required":
            return answer
        try:
            extra = {**first.extra, **await _next_round(operation, reply.body, respond)}
        except SourceError as error:
            return await _give_up(engine, operation, first.caller.principal, error)
        call = replace(first, extra=extra, operation_id=None)


async def _next_round(
    operation: Operation, question: bytes, respond: Respond
) -> dict[str, rawjson.Raw]:
    if operation.rounds > MAX_ROUNDS:
        raise SourceError(f"the tool asked for input more than {MAX_ROUNDS} times")
    asked, responses = rawjson.loads(question), {}
    try:
        for name, request in (asked.get("inputRequests") or {}).items():
            params = rawjson.dumps(request.get("params") or {})
            responses[name] = rawjson.Raw(
                await respond(operation.server, request["method"], params)
            )
    except SourceError:
        raise
    except Exception as error:
        raise SourceError(f"answering the tool's question raised {type(error).__name__}") from error
    extra = {"requestState": rawjson.Raw(rawjson.dumps(asked["requestState"]))}
    if responses:
        extra["inputResponses"] = rawjson.Raw(rawjson.dumps(responses))
    else:
        await asyncio.sleep(_EMPTY_ROUND_PAUSE_S)
    return extra


async def _give_up(engine: Engine, operation: Operation, by: str, cause: SourceError) -> Answer:
    """A question is no proof that nothing ran, so the evidence decides what the outcome is."""
    with suppress(OperationError, LedgerError):
        await engine.halt(operation.id, by=by)
        if (known := await engine.recall(operation.id)) and known.operation:
            operation = known.operation
    return answers.describe(operation, None, cause)
