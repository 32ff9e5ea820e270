"""Looks up operations from a process that does not serve their servers, such as a command."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from counterfoil.app.assembly import build_server
from counterfoil.app.shell import SHELL_ORIGIN, shell_server
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.config.origins import read_origin
from counterfoil.engine import Engine, Server
from counterfoil.errors import CounterfoilError
from counterfoil.operations.operation import Operation

# A server that has just come back from an outage should not get sixty lookups at once.
_AT_ONCE = 8


async def look_up(
    engine: Engine, operations: Sequence[Operation], files: Sequence[Path] = ()
) -> dict[str, CounterfoilError]:
    """Start each server once, from `files` or else from its own config, and ask it about each.

    Gives the reason, by id, for each operation that could not be asked about.
    """
    by_server = defaultdict(list)
    for operation in operations:
        by_server[operation.server, operation.scope].append(operation)
    errors: dict[str, CounterfoilError] = {}
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(operation: Operation) -> None:
        async with turns:
            try:
                await engine.look_up(operation.id)
            except CounterfoilError as error:
                errors[operation.id] = error

    for group in by_server.values():
        try:
            server = await _server_of(engine, group[0], files)
        except CounterfoilError as error:
            errors |= {operation.id: error for operation in group}
            continue
        engine.attach(server)
        try:
            await asyncio.gather(*map(ask, group))
        finally:
            engine.detach(server)
            await server.source.close()
    return errors


async def _server_of(engine: Engine, operation: Operation, files: Sequence[Path]) -> Server:
    origin = await engine.origin_of(operation)
    if origin == SHELL_ORIGIN:
        return shell_server(engine)
    recorded, directory = read_origin(origin) or ([], None)
    if not (files or recorded):
        raise ConfigError(
            f"The ledger does not know which config has the server '{operation.server}'."
            " Name it with --config."
        )
    paths = [file.absolute() for file in files] or recorded
    config = load(paths, only=operation.server, directory=directory)
    wanted = config.servers.get(operation.server)
    if wanted is None:
        causes = {**config.skipped, **config.broken}
        cause = causes.get(operation.server, "it belongs to another project")
        raise ConfigError(f"The server '{operation.server}' cannot be started: {cause}.")
    return build_server(wanted, config)
