"""The status tool. A caller who pressed Stop gets no reply, and learns the outcome here."""

import time
from contextlib import suppress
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
from counterfoil.presentation.results import OPERATION_META, text_for_model
from counterfoil.sources.interface import Reply

# A model reads the list, so it is kept to what fits comfortably in its context.
_MAX_LISTED = 20
_MAX_QUOTED_CHARACTERS = 300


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


async def answer_status(engine: Engine, servers: list[Server], call: Call) -> Answer:
    """A caller sees its own operations on these servers, and nothing of anybody else's."""
    principal = call.caller.principal
    scopes = {server.scope(principal) for server in servers}
    arguments = rawjson.loads(call.arguments or b"{}")
    wanted = arguments.get("operation_id") if isinstance(arguments, dict) else None
    if not wanted:
        reports = [await _report(engine, each) for each in await _recent(engine, principal, scopes)]
        text = "\n\n".join(report["summary"] for report in reports)
        return _result(
            text or "No recent call was stopped or is unsettled.", {"operations": reports}
        )
    history = await engine.history(str(wanted).strip())
    if history is None or history.operation.scope not in scopes:
        return _result(
            f"You have no operation {str(wanted)[:80]!r}. Leave out the id to list yours."
        )
    if history.operation.outcome is Outcome.UNCONFIRMED:
        with suppress(OperationError):
            await engine.look_up(history.operation.id)
    report = await _report(engine, history.operation, whole=True)
    meta = {"id": report["id"], "outcome": report["outcome"], "replayed": False}
    return _result(report["summary"], {"operations": [report]}, meta)


async def _recent(engine: Engine, principal: str, scopes: set[str]) -> list[Operation]:
    since = first_id_at(time.time() - REPLAY_WITHIN_S)
    found: dict[str, Operation] = {}
    for scope in scopes:
        for query in (
            Query(outcome=Outcome.UNCONFIRMED, needs_attention=True, scope=scope),
            Query(outcome=Outcome.PENDING, scope=scope),
            Query(interrupted=True, principal=principal, scope=scope, after_id=since),
        ):
            found |= {each.id: each for each in await engine.select(query) if each.effect != "read"}
    newest_first = sorted(found.values(), key=lambda operation: operation.id, reverse=True)
    return sorted(newest_first, key=lambda operation: operation.settled)[:_MAX_LISTED]


async def _report(engine: Engine, operation: Operation, *, whole: bool = False) -> dict[str, Any]:
    answer, history = await engine.recall(operation.id), await engine.history(operation.id)
    summary = f"Operation {operation.id} is no longer recorded."
    if answer is not None and answer.operation is not None and history is not None:
        operation, summary = answer.operation, text_for_model(answer)
        if answer.verdict is Verdict.REPLY:
            lead = "Executed" if operation.outcome is Outcome.EXECUTED else "Failed"
            reply = summary if whole else _shortened(summary)
            summary = f"{lead}: '{operation.tool}', operation {operation.id}, replied: {reply}"
        if history.arguments is not None:
            summary += f"\nArguments: {_shortened(history.arguments.decode(errors='replace'))}"
    report = {
        "id": operation.id,
        "server": operation.server,
        "tool": operation.tool,
        "outcome": operation.outcome,
        "summary": summary,
    }
    if operation.outcome is not Outcome.PENDING:
        engine.note_told(operation, "status tool")
    return report


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else f"{text[:_MAX_QUOTED_CHARACTERS]}..."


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
