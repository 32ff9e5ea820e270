"""What a call raises when it has no successful reply. The type says what to do next."""

from collections.abc import Coroutine
from typing import Any

from counterfoil.errors import CounterfoilError
from counterfoil.sdk.operation import Operation
from counterfoil.sdk.operations import Operations, Resolution
from counterfoil.sdk.results import ToolResult
from counterfoil.sources.function_context import UsageError


class RefusedError(CounterfoilError):
    """The call was turned away before it became an operation. Nothing was sent."""


class CallError(CounterfoilError):
    """The call has an operation, and no successful reply. `__cause__` says why, where known."""

    _operations: Operations | None = None
    _from_script = False

    def __init__(self, message: str, operation: Operation, operations: Operations) -> None:
        super().__init__(message)
        self.operation = operation
        self._operations = operations

    def lookup(self) -> Coroutine[Any, Any, Operation]:
        """Ask the destination now, and return what is known then."""
        return self._to_await("lookup").lookup(self.operation)

    def resolve(
        self, outcome: Resolution, *, why: str, by: str | None = None
    ) -> Coroutine[Any, Any, Operation]:
        """Record what a person found out."""
        return self._to_await("resolve").resolve(self.operation, outcome, why=why, by=by)

    def lookup_blocking(self) -> Operation:
        operations = self._reachable()
        return operations._home.block(operations.lookup(self.operation))

    def resolve_blocking(
        self, outcome: Resolution, *, why: str, by: str | None = None
    ) -> Operation:
        operations = self._reachable()
        return operations._home.block(operations.resolve(self.operation, outcome, why=why, by=by))

    def _to_await(self, method: str) -> Operations:
        """A script would drop the coroutine, and believe that it had settled the call."""
        if self._from_script:
            raise UsageError(f"These tools are blocking. Use error.{method}_blocking().")
        return self._reachable()

    def _reachable(self) -> Operations:
        if self._operations is None:
            raise UsageError("This error is a copy. Give error.operation to tools.operations.")
        return self._operations

    def __reduce__(self) -> tuple[Any, ...]:
        """Task queues pickle errors. The copy keeps the facts, without the way to the engine."""
        facts = {name: value for name, value in vars(self).items() if name != "_operations"}
        return _rebuild, (type(self), self.args), facts


def _rebuild(kind: type[CallError], args: tuple[object, ...]) -> CallError:
    return kind.__new__(kind, *args)


class UnconfirmedError(CallError):
    """The effect may or may not have happened. Find out before doing it another way."""


class HeldError(UnconfirmedError):
    """The call was not sent, because it repeats `operation`, which is still unconfirmed."""


class NotExecutedError(CallError):
    """The effect did not happen. It is safe to call again."""


class KeyConflictError(CallError):
    """The key belongs to `operation`, which has other arguments. This call was not sent."""


class FailedError(CallError):
    """The tool answered with an error, which says nothing about its effect."""

    result: ToolResult | None = None
    """The tool's reply, unless it has expired. A JSON-RPC error object is its `data`."""


class ExecutedWithoutReplyError(CallError):
    """The effect happened, and its reply is lost. Do not do it again."""

    found: ToolResult | None = None
    """What the lookup returned. None if a person resolved it, or the reply has expired."""


# An error that leaves the effect open, such as a timeout behind the server, is a `FailedError` too,
# so that a program which catches that for a tool's errors goes on catching it.


class DoubtfulError(UnconfirmedError, FailedError):
    """The tool answered with an error, and the effect may have happened all the same."""


class HeldAfterError(HeldError, FailedError):
    """The call was not sent, because it repeats one that ended in such an error."""


class ExecutedAfterError(ExecutedWithoutReplyError, FailedError):
    """The tool answered with such an error, and the effect was then found."""


class NotExecutedAfterError(NotExecutedError, FailedError):
    """The tool answered with such an error, and the effect was then ruled out."""
