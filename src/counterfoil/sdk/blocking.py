"""The same tools for scripts: the engine runs on an event loop in a thread of its own."""

import asyncio
import builtins
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any

from counterfoil.operations.evidence import Outcome
from counterfoil.sdk.calling import Calling
from counterfoil.sdk.errors import CallError
from counterfoil.sdk.home_loop import HomeLoop, wait_for
from counterfoil.sdk.hooks import Hooks, Progress
from counterfoil.sdk.inputs import ConfigInput
from counterfoil.sdk.listing import Tool
from counterfoil.sdk.opening import LedgerInput, open
from counterfoil.sdk.operation import Operation
from counterfoil.sdk.operations import Operations, Resolution
from counterfoil.sdk.results import ToolResult
from counterfoil.sdk.tools import Tools
from counterfoil.sources.function_context import FUNCTIONS_SERVER


class BlockingOperations:
    """`Operations`, without `await`."""

    def __init__(self, operations: Operations, home: HomeLoop) -> None:
        self._operations = operations
        self._block = home.block

    def list(
        self,
        *,
        outcome: Outcome | str | None = None,
        server: str | None = None,
        tool: str | None = None,
        before: Operation | str | None = None,
        limit: int = 100,
    ) -> builtins.list[Operation]:
        return self._block(
            self._operations.list(
                outcome=outcome, server=server, tool=tool, before=before, limit=limit
            )
        )

    def get(self, operation: Operation | str) -> Operation:
        return self._block(self._operations.get(operation))

    def history(self, operation: Operation | str) -> dict[str, Any]:
        return self._block(self._operations.history(operation))

    def lookup(self, operation: Operation | str) -> Operation:
        return self._block(self._operations.lookup(operation))

    def resolve(
        self, operation: Operation | str, outcome: Resolution, *, why: str, by: str | None = None
    ) -> Operation:
        return self._block(self._operations.resolve(operation, outcome, why=why, by=by))

    def release(self, operation: Operation | str, *, by: str | None = None) -> Operation:
        return self._block(self._operations.release(operation, by=by))


class BlockingTools:
    """`Tools`, without `await`. Any number of threads may share it."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._block = tools._home.block
        self.operations = BlockingOperations(tools.operations, tools._home)

    @property
    def unavailable(self) -> Mapping[str, str]:
        return self._tools.unavailable

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> ToolResult:
        """Ctrl-C is Stop: it is recorded and passed on, and `KeyboardInterrupt` is raised."""
        calling = Calling(self._tools._setting, name, arguments, key, progress)
        try:
            return self._block(calling.result(), calling.stop)
        except CallError as error:
            error._from_script = True
            raise

    def list(self) -> builtins.list[Tool]:
        return self._block(self._tools.list())

    def add_server(
        self, name: str, entry: Mapping[str, Any], *, policy: Mapping[str, Any] | None = None
    ) -> None:
        self._block(self._tools.add_server(name, entry, policy=policy))

    def add_functions(self, *functions: Callable[..., Any], server: str = FUNCTIONS_SERVER) -> None:
        self._block(self._tools.add_functions(*functions, server=server))

    def for_user(self, user: str) -> "BlockingTools":
        return BlockingTools(self._tools.for_user(user))


@contextmanager
def open_blocking(
    config: ConfigInput = None,
    ledger: LedgerInput = None,
    *,
    functions: Iterable[Callable[..., Any]] = (),
    hooks: Hooks | None = None,
    name: str | None = None,
) -> Iterator[BlockingTools]:
    """`open` for a plain `with`. It also works where a loop is running, as in a notebook."""
    keeper = _Keeper(open(config, ledger, functions=functions, hooks=hooks, name=name))
    interrupted = False
    try:
        yield BlockingTools(keeper.enter())
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        keeper.leave(interrupted)


class _Keeper:
    """Stays inside the `async with`, in its own thread, until it is told to leave."""

    def __init__(self, opening: AbstractAsyncContextManager[Tools]) -> None:
        self._opening = opening
        self._entered: Future[Tools] = Future()
        self._leaving: Future[bool] = Future()
        self._left: Future[None] = Future()

    def enter(self) -> Tools:
        threading.Thread(target=self._run, name="counterfoil", daemon=True).start()
        return wait_for(self._entered)

    def leave(self, interrupted: bool) -> None:
        self._leaving.set_result(interrupted)
        wait_for(self._left)

    def _run(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                asyncio.run(self._stay())
        except BaseException as error:
            (self._left if self._entered.done() else self._entered).set_exception(error)
        if not self._left.done():
            self._left.set_result(None)

    async def _stay(self) -> None:
        async with self._opening as tools:
            self._entered.set_result(tools)
            if await asyncio.wrap_future(self._leaving):
                raise asyncio.CancelledError  # how Ctrl-C reaches an `async with`
