"""`counterfoil.open`."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

from counterfoil.app.assembly import Assembly, assemble
from counterfoil.config.loading import load
from counterfoil.sdk.added import AddedServers
from counterfoil.sdk.home_loop import HomeLoop
from counterfoil.sdk.hooks import Hooks
from counterfoil.sdk.inputs import ConfigInput, config_inputs
from counterfoil.sdk.tools import Tools
from counterfoil.sources.function_context import FUNCTIONS_SERVER, UsageError

LedgerInput: TypeAlias = str | os.PathLike[str] | None

# Someone who pressed Ctrl-C waits only this long for cancelled work to report how it ended.
_INTERRUPTED_DRAIN_S = 2.0


@asynccontextmanager
async def open(
    config: ConfigInput = None,
    ledger: LedgerInput = None,
    *,
    functions: Iterable[Callable[..., Any]] = (),
    hooks: Hooks | None = None,
    name: str | None = None,
) -> AsyncIterator[Tools]:
    """Run counterfoil in this process.

    `config` is an MCP client file, what one would hold, or a list of those. `ledger` is a file
    or a PostgreSQL URL; by default it is the one that the commands use. Leaving gives calls under
    way the config's `drain` time, records those that are unfinished, and ends the servers.
    `name` keeps the keys of this program's functions apart from other programs', wherever it runs.
    """
    if not isinstance(functions, Iterable):
        raise UsageError("functions takes a list, such as [create_ticket].")
    if not isinstance(hooks, Hooks | None):
        raise UsageError("hooks takes Hooks, such as Hooks(approve=...).")
    if name is not None and not (isinstance(name, str) and name and name.isprintable()):
        raise UsageError("name takes a text that is not empty, such as 'mailer'.")
    loaded = load(config_inputs(config))
    async with assemble(loaded, ledger) as assembly:
        added, home = AddedServers(assembly, name or ""), HomeLoop(asyncio.get_running_loop())
        drain_s = loaded.options.drain
        try:
            if listed := list(functions):
                added.add_functions(FUNCTIONS_SERVER, listed)
            yield Tools(assembly, added, home, hooks or Hooks())
        except (asyncio.CancelledError, KeyboardInterrupt):
            drain_s = min(drain_s, _INTERRUPTED_DRAIN_S)
            raise
        finally:
            await _drain(assembly, added, home, drain_s)


async def _drain(assembly: Assembly, added: AddedServers, home: HomeLoop, seconds: float) -> None:
    """A cancelled function gets the time too: its late result is evidence."""
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await assembly.engine.idle()
                await added.functions_idle()
    finally:
        home.closed = True
