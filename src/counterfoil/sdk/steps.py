"""A step of an agent framework's run. When the run is resumed, the step gets its first answer.

A step is not a caller's key. It only finds its own earlier operation: the call of a new step is
compared with earlier calls, and held, like any other.
"""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

from counterfoil import rawjson
from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.pruning import STEP_NOTES
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer, Verdict


def note_of(step: str, principal: str, tool: str, arguments: bytes) -> str:
    """The name of the ledger's note that holds the id of a step's operation."""
    named = rawjson.dumps([step, principal, tool]) + rawjson.canonical(arguments)
    return STEP_NOTES + hashlib.sha256(named).hexdigest()[:32]


async def once_for_step(
    engine: Engine, note: str, run: Callable[[str], Awaitable[Answer]]
) -> Answer:
    """`run` makes the call, with the id to use if it starts an operation."""
    try:
        earlier = await engine.ledger.note(note)
        if earlier is not None and (first := await _first_answer(engine, earlier)) is not None:
            return first
        operation_id = engine.new_operation_id()
        await engine.ledger.set_note(note, operation_id)
    except LedgerError as error:
        return answers.unjudged(error)
    answer = await run(operation_id)
    if answer.operation is not None and answer.operation.id != operation_id:
        with suppress(LedgerError):  # It joined an identical call, or got that one's answer.
            await engine.ledger.set_note(note, answer.operation.id)
    return answer


async def _first_answer(engine: Engine, operation_id: str) -> Answer | None:
    """None if the call is to be made: it had no effect, or it still runs and can be joined."""
    answer = await engine.recall(operation_id)
    if answer is not None and answer.verdict is Verdict.UNCONFIRMED:
        with suppress(OperationError):  # Most tools have no lookup.
            await engine.look_up(operation_id)
        answer = await engine.recall(operation_id)
    if answer is None or (operation := answer.operation) is None:
        return None
    may_repeat = operation.released or operation.effect == "idempotent"
    if answer.verdict in (Verdict.NOT_EXECUTED, Verdict.RUNNING) or (
        answer.verdict is Verdict.UNCONFIRMED and may_repeat
    ):
        return None
    engine.note_told(operation, "the resumed step", with_reply=answer.verdict is Verdict.REPLY)
    return answer
