"""Warns a model, once, when its call looks like a write that may already have happened.

`Core.in_doubt` names the tools that may have such a write, so that other calls read nothing.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.engine.asking import standing_release
from counterfoil.engine.core import Core
from counterfoil.engine.payloads import to_store
from counterfoil.engine.waiter import Waiter
from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Evidence, Fact
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import REPLAY_WITHIN_S, warns_of_similar
from counterfoil.presentation import answers

# A call is compared with the latest of them.
_MAX_COMPARED = 20


def may_be_similar(waiter: Waiter) -> bool:
    return (
        (waiter.scope, waiter.call.tool) in waiter.core.in_doubt
        and waiter.matches_earlier
        and not waiter.call.by_program
    )


async def note_doubts(core: Core) -> None:
    """Learn of the writes that other processes and earlier runs have left in doubt."""
    for operation in filter(warns_of_similar, await _interrupted(core)):
        core.note_doubt(operation)


async def warn_if_similar(waiter: Waiter) -> bool:
    """True if the caller has been warned, and so answered."""
    from counterfoil.operations.similarity import is_similar

    core, call, place = waiter.core, waiter.call, (waiter.scope, waiter.call.tool)
    noted = core.in_doubt.get(place)
    await core.journal.flush()
    doubts = list(filter(warns_of_similar, await _interrupted(core, waiter)))
    if not doubts and core.in_doubt.get(place) is noted:
        core.in_doubt.pop(place, None)
    if not doubts or await core.ledger.note(standing_release(doubts[0])) is not None:
        return False
    ours = _compared(waiter, to_store(call.arguments or b"{}", waiter.treatment.policy.redact))
    warned = []
    for earlier in doubts[:_MAX_COMPARED]:
        history = await core.ledger.history(earlier.id)
        if history and is_similar(call.tool, _compared(waiter, history.arguments), ours):
            record = await core.journal.amend(earlier.id, partial(_warning, waiter))
            warned += [record.operation] if record is not None else []
    if warned:
        found = await core.stored_reply(warned[0])
        waiter.answer(answers.similar(warned[0], found, core.now()))
    return bool(warned)


def _warning(waiter: Waiter, earlier: Operation) -> list[Evidence]:
    evidence = waiter.evidence(Fact.TOLD, "a similar call was warned, and not sent")
    evidence.outcome, evidence.similar = earlier.outcome, True
    return [evidence] if warns_of_similar(earlier) else []


def _compared(waiter: Waiter, arguments: bytes | None) -> dict[str, Any]:
    values = rawjson.loads(arguments or b"{}")
    return {
        name: values[name] for name in waiter.treatment.policy.identity or values if name in values
    }


async def _interrupted(core: Core, like: Waiter | None = None) -> list[Operation]:
    query = Query(interrupted=True, after_id=first_id_at(core.now() - REPLAY_WITHIN_S))
    if like is not None:
        principal = like.call.caller.principal
        query = replace(query, principal=principal, scope=like.scope, tool=like.call.tool)
    return await core.ledger.select(query)
