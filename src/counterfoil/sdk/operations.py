"""Reading and settling the operations in the ledger."""

import builtins
import getpass
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias

from counterfoil import rawjson
from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.interface import History, Query
from counterfoil.operations import operation as stored
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.policy_reader import suggest
from counterfoil.presentation.views import view_history, view_operation
from counterfoil.sdk.home_loop import HomeLoop
from counterfoil.sdk.operation import Operation, id_of, operation_from
from counterfoil.sources.function_context import UsageError

Resolution: TypeAlias = Literal["executed", "not_executed", Outcome.EXECUTED, Outcome.NOT_EXECUTED]


class Operations:
    """Each method takes an operation or its id, and raises `OperationError` if it cannot act.

    Those of `Tools.for_user` reach that user's operations and no others.
    """

    def __init__(self, engine: Engine, home: HomeLoop, user: str | None) -> None:
        self._engine = engine
        self._home = home
        self._user = user

    async def list(
        self,
        *,
        outcome: Outcome | str | None = None,
        server: str | None = None,
        tool: str | None = None,
        before: Operation | str | None = None,
        limit: int = 100,
    ) -> builtins.list[Operation]:
        """Newest first. `before` continues after the last one of the page before."""
        if not isinstance(limit, int) or not 0 < limit < 2**31:
            raise UsageError("limit must be a whole number, at least 1.")
        query = Query(
            outcome=None if outcome is None else _read_outcome(outcome),
            server=server,
            tool=tool,
            principal=self._user,
            before_id=None if before is None else id_of(before),
            limit=limit,
        )
        found = await self._home.run(self._engine.select(query))
        return [operation_from(view_operation(operation)) for operation in found]

    async def get(self, operation: Operation | str) -> Operation:
        history = await self._home.run(self._history(operation))
        return operation_from(view_operation(history.operation))

    async def history(self, operation: Operation | str) -> dict[str, Any]:
        """Its arguments, reply and evidence, as `counterfoil ops show --json` prints them."""
        history = await self._home.run(self._history(operation))
        shown: dict[str, Any] = rawjson.loads(rawjson.dumps(view_history(history)))
        return shown

    async def lookup(self, operation: Operation | str) -> Operation:
        """Ask the destination now, and return what is known then."""
        return await self._home.run(self._act(operation, self._engine.look_up))

    async def resolve(
        self, operation: Operation | str, outcome: Resolution, *, why: str, by: str | None = None
    ) -> Operation:
        """Record what a person found out about an unconfirmed or failed operation."""
        if not isinstance(why, str):
            raise UsageError("why takes a text: what the person found, and where.")
        found, person = _read_outcome(outcome), self._person(by)
        return await self._home.run(
            self._act(operation, lambda id: self._engine.resolve(id, found, by=person, why=why))
        )

    async def release(self, operation: Operation | str, *, by: str | None = None) -> Operation:
        """Let the next repeat of it run, or approve it if it waits for approval."""
        person = self._person(by)
        return await self._home.run(
            self._act(operation, lambda id: self._engine.release(id, by=person))
        )

    async def _act(
        self, operation: Operation | str, act: Callable[[str], Awaitable[stored.Operation]]
    ) -> Operation:
        history = await self._history(operation)
        return operation_from(view_operation(await act(history.operation.id)))

    async def _history(self, operation: Operation | str) -> History:
        history = await self._engine.history(id_of(operation))
        if history is None or self._user not in (None, history.operation.principal):
            raise OperationError(f"There is no operation {id_of(operation)!r}.")
        return history

    def _person(self, by: str | None) -> str:
        try:
            return by or self._user or getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            return "unknown"


def _read_outcome(outcome: str) -> Outcome:
    try:
        return Outcome(outcome)
    except ValueError:
        raise UsageError(
            f"No outcome is {outcome!r}; {suggest(str(outcome), [*Outcome])}"
        ) from None
