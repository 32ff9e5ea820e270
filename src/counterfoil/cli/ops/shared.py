"""What every `ops` command does first: open an existing ledger."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from counterfoil.cli.loop import run_loop
from counterfoil.cli.options import json_option, ledger_option, log_options
from counterfoil.engine import Engine, OperationError, Settings, standing_release
from counterfoil.ledger.interface import History
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.operation import Operation
from counterfoil.telemetry.environment import tracing_from_environment
from counterfoil.telemetry.setup import start_engine


def with_engine(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Adds `--ledger` and `--json`, and runs the coroutine with an engine that has no servers.

    Starting it marks what a dead process left pending, so that no listing calls that running.
    """

    async def run(ledger: str | None, options: dict[str, Any]) -> None:
        opened = await open_ledger(ledger, create=False)
        engine = await start_engine(opened, Settings(upkeep=False))
        try:
            await command(engine, **options)
        finally:
            await engine.close()

    @ledger_option
    @json_option
    @log_options("warning")
    @wraps(command)
    def start(ledger: str | None, **options: Any) -> None:
        with tracing_from_environment():
            run_loop(run(ledger, options))

    return start


async def history_of(engine: Engine, operation: Operation) -> History:
    history = await engine.history(operation.id)
    if history is None:
        raise OperationError("The operation was pruned just now.")
    return history


async def released_always_by(engine: Engine, operation: Operation) -> str | None:
    return await engine.ledger.note(standing_release(operation))
