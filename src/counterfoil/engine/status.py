"""The status tool. A caller who pressed Stop gets no reply, and learns the outcome here."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.engine.decisions import OperationError
from counterfoil.engine.engine import Engine
from counterfoil.engine.server import Server
from counterfoil.ledger.interface import Query
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import REPLAY_WITHIN_S
from counterfoil.presentation.answers import Answer, Verdict
from counterfoil.presentation.results import text_for_model
from counterfoil.protocols.mcp.names import OPERATION_META
from counterfoil.sources.interface import Reply

# A model reads the list, so it is kept to what fits comfortably in its context.
_MAX_LISTED = 20
_QUOTED_CHARACTERS = 300


def status_definition(name: str) -> bytes:
    operation_id = {"type": "string", "description": "Leave out to list recent operations."}
    return rawjson.dumps(
        {
            "name": name,
            "description": (
                "Find out whether an earlier tool call took effect. Use it after a call was"
                " stopped, timed out or came back unconfirmed, before trying that call again."
            ),
            "inputSchema": {"type": "object", "properties": {"operation_id": operation_id}},
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }
    )


async def answer_status(
    engine: Engine, servers: list[Server], call: Call, *, other_servers: bool
) -> Answer:
    """A caller sees its own operations, and nothing of anybody else's.

    Those on `other_servers` may be another project's, so they come without arguments and reply.
    So do those of a tool that the caller may not call now.
    """
    principal = call.caller.principal
    scopes = {server.scope(principal) for server in servers}

    def is_shown(operation: Operation) -> bool:
        may_call = engine.rights(call.caller, operation.server).may_call
        return operation.scope in scopes and may_call(operation.tool)

    arguments = rawjson.loads(call.arguments or b"{}")
    wanted = arguments.get("operation_id") if isinstance(arguments, dict) else None
    if not wanted:
        recent = await recent_operations(engine, principal, scopes)
        if other_servers:
            anywhere = await recent_operations(engine, principal, [None])
            others = [each for each in anywhere if each.scope not in scopes and _is_open(each)]
            recent = (recent + others)[:_MAX_LISTED]
        reports = [
            await _report(engine, each, _QUOTED_CHARACTERS)
            if is_shown(each)
            else _brief(each, scopes)
            for each in recent
        ]
        text = "\n\n".join(report["summary"] for report in reports)
        return _result(
            text or "No recent call was stopped or is unsettled.", {"operations": reports}
        )
    history = await engine.history(str(wanted).strip())
    operation = history.operation if history else None
    if operation is None or not (
        operation.scope in scopes or (other_servers and operation.principal == principal)
    ):
        return _result(
            f"You have no operation {str(wanted)[:80]!r}. Leave out the id to list yours."
        )
    if operation.outcome is Outcome.UNCONFIRMED and is_shown(operation):
        with suppress(OperationError):
            await engine.look_up(operation.id)
    report = (
        await _report(engine, operation, None) if is_shown(operation) else _brief(operation, scopes)
    )
    meta = {"id": report["id"], "outcome": report["outcome"], "replayed": False}
    return _result(report["summary"], {"operations": [report]}, meta)


async def recent_operations(
    engine: Engine, principal: str, scopes: Iterable[str | None]
) -> list[Operation]:
    """The writes that are unsettled, and then those that were cut short. None is any scope."""
    since = first_id_at(time.time() - REPLAY_WITHIN_S)
    found: dict[str, Operation] = {}
    for scope in scopes:
        own = partial(Query, principal=principal, scope=scope)
        for query in (
            own(outcome=Outcome.UNCONFIRMED, needs_attention=True),
            own(outcome=Outcome.PENDING),
            own(interrupted=True, after_id=since),
        ):
            found |= {each.id: each for each in await engine.select(query) if each.effect != "read"}
    newest_first = sorted(found.values(), key=lambda operation: operation.id, reverse=True)
    return sorted(newest_first, key=lambda operation: operation.settled)[:_MAX_LISTED]


async def summarise(
    engine: Engine, operation: Operation, characters: int | None
) -> tuple[Operation, str]:
    """The operation as it is now, and that in words. `characters` limits what is quoted."""
    answer, history = await engine.recall(operation.id), await engine.history(operation.id)
    if answer is None or answer.operation is None or history is None:
        return operation, f"Operation {operation.id} is no longer recorded."
    operation, summary = answer.operation, text_for_model(answer)
    if answer.verdict is Verdict.REPLY:
        lead = "Executed" if operation.outcome is Outcome.EXECUTED else "Failed"
        reply = _shortened(summary, characters or len(summary))
        summary = f"{lead}: '{operation.tool}', operation {operation.id}, replied: {reply}"
    if history.arguments is not None:
        arguments = history.arguments.decode(errors="replace")
        summary += f"\nArguments: {_shortened(arguments, characters or _QUOTED_CHARACTERS)}"
    return operation, summary


def _is_open(operation: Operation) -> bool:
    is_recent = time.time() - operation.outcome_at < REPLAY_WITHIN_S
    return is_recent and not (operation.settled and operation.told)


async def _report(engine: Engine, operation: Operation, characters: int | None) -> dict[str, Any]:
    operation, summary = await summarise(engine, operation, characters)
    if operation.outcome is not Outcome.PENDING:
        engine.note_told(operation, "status tool")
    return _entry(operation, summary)


def _brief(operation: Operation, scopes: set[str]) -> dict[str, Any]:
    lead = f"{operation.outcome.replace('_', ' ').capitalize()}: '{operation.tool}'"
    where = f"'{operation.server}', operation {operation.id}"
    if operation.scope in scopes:
        return _entry(operation, f"{lead} on {where}. The access policy lets you see no more.")
    advice = "If you have that server, its status tool says more."
    return _entry(operation, f"{lead} on another server, {where}. {advice}")


def _entry(operation: Operation, summary: str) -> dict[str, Any]:
    return {
        "id": operation.id,
        "server": operation.server,
        "tool": operation.tool,
        "outcome": operation.outcome,
        "summary": summary,
    }


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}..."


def _result(text: str, structured: object = None, meta: object = None) -> Answer:
    """Asking is no operation of its own, so without one to speak of, it claims no outcome."""
    body = {
        "content": [{"type": "text", "text": text}],
        "structuredContent": structured,
        "isError": structured is None,
        "_meta": {OPERATION_META: meta or {"id": None, "outcome": None, "replayed": False}},
    }
    present = {name: value for name, value in body.items() if value is not None}
    reply = Reply("tool_error" if structured is None else "result", rawjson.dumps(present))
    return Answer(Verdict.REPLY, None, reply)
