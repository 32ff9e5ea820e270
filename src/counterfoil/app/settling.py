"""Does one thing to many operations, for the console and the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from counterfoil.engine import Engine, OperationError
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import Query
from counterfoil.operations.actions import Decision
from counterfoil.operations.evidence import Outcome


async def settle(
    engine: Engine, decision: Decision, seen: Mapping[str, Outcome], files: Sequence[Path] = ()
) -> dict[str, CounterfoilError]:
    """`seen` has, by id, the outcome that the person was shown. One that has changed is left.

    Gives the reason, by id, for each operation that was left as it is.
    """
    errors: dict[str, CounterfoilError] = {}
    if decision.action == "lookup":
        from counterfoil.app.lookups import look_up

        found = await engine.select(Query(ids=tuple(seen), limit=len(seen)))
        for operation_id in seen.keys() - {operation.id for operation in found}:
            errors[operation_id] = OperationError(f"Operation {operation_id} has been pruned.")
        return errors | await look_up(engine, found, files)
    for operation_id, outcome in seen.items():
        try:
            await engine.decide(operation_id, replace(decision, seen=outcome))
        except OperationError as error:
            errors[operation_id] = error
    return errors
