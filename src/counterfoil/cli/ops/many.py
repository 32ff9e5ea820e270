"""A decision or a lookup for many operations: they are listed, and their count confirms it."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.app.settling import settle
from counterfoil.cli.exits import Exit
from counterfoil.cli.inert import inert
from counterfoil.cli.ops.display import row_of, show_rows
from counterfoil.cli.terminal import plain, show
from counterfoil.engine import Engine, OperationError
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import History, Query
from counterfoil.ledger.reading import each_history, each_operation
from counterfoil.operations.actions import Action, Decision, actions_of
from counterfoil.operations.evidence import Outcome
from counterfoil.presentation.advice import warnings_before
from counterfoil.presentation.views import view_operation

_Plan = dict[Action, dict[str, Outcome]]
"""By what is to be done: the operations' ids, and the outcomes that the person was shown."""


async def settle_many(
    engine: Engine,
    query: Query,
    decision: Decision,
    files: Sequence[Path],
    *,
    count: int | None,
    as_json: bool,
) -> None:
    plan = await _plan(engine, query, decision, listed=not as_json)
    ids = tuple(operation_id for seen in plan.values() for operation_id in seen)
    _confirm(decision, len(ids), count)
    errors: dict[str, CounterfoilError] = {}
    for action, seen in plan.items():
        errors |= await settle(engine, replace(decision, action=action), seen, files)
    after = [operation async for operation in each_operation(engine.ledger, Query(ids=ids))]
    if as_json:
        click.echo(rawjson.dumps([view_operation(operation) for operation in after]))
    elif ids:
        outcomes = Counter(operation.outcome for operation in after)
        now = ", ".join(f"{number} {outcome}" for outcome, number in outcomes.items())
        learned = f" They are now: {now}." if decision.action in ("lookup", "resolve") else ""
        show(plain(f"Done for {len(ids) - len(errors)} of {len(ids)}.{learned}"))
    else:
        show(plain(f"There is nothing to {_verb(decision)} among those operations."))
    for message in dict.fromkeys(map(str, errors.values())):
        click.echo(f"Error: {inert(message)}", err=True)
    if errors:
        sys.exit(Exit.FAILED)
    if decision.action == "lookup" and not all(operation.settled for operation in after):
        sys.exit(Exit.UNSETTLED)


async def _plan(engine: Engine, query: Query, decision: Decision, *, listed: bool) -> _Plan:
    if query.ids is None and query.outcome is None:
        # `resolve --server desk` must not reach calls that failed, or were settled, months ago.
        running = replace(query, outcome=Outcome.PENDING)
        query = running if decision.action == "stop" else replace(query, needs_attention=True)
    plan: _Plan = defaultdict(dict)
    rows, warnings = [], Counter[str]()
    async for history in each_history(engine.ledger, query):
        operation, action = history.operation, _action_for(history, decision)
        if action is not None:
            plan[action][operation.id] = operation.outcome
            rows.append(row_of(history))
            warnings.update(warnings_before(action, history))
        elif query.ids is not None:
            raise OperationError(
                f"Nothing was done: you cannot {_verb(decision)} {operation.id}."
                " `counterfoil ops show` says what can be done with it."
            )
    if listed and rows:
        show_rows(rows)
    for warning, number in warnings.items():
        click.echo(f"For {number} of them: {warning}", err=True)
    return plan


def _action_for(history: History, decision: Decision) -> Action | None:
    offered = actions_of(history.operation, history.evidence, time.time())
    if decision.action == "resolve" and "correct" in offered:
        return None if decision.outcome is history.operation.outcome else "correct"
    return decision.action if decision.action in offered else None


def _confirm(decision: Decision, number: int, count: int | None) -> None:
    if count is None and number:
        question = f"To {_verb(decision)} these {number}"
        if not sys.stdin.isatty():
            raise OperationError(f"Nothing was done. {question}, add --count {number}.")
        count = click.prompt(f"{question}, type their number", type=int, err=True)
    if count is not None and count != number:
        raise OperationError(f"Nothing was done: there are {number} of them, not {count}.")


def _verb(decision: Decision) -> str:
    return "look up" if decision.action == "lookup" else decision.action
