"""Looks up an operation from a process that does not serve its server, such as a command."""

from collections.abc import Sequence
from pathlib import Path

from counterfoil.app.assembly import build_server
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.config.origins import read_origin
from counterfoil.engine import Engine
from counterfoil.operations.operation import Operation


async def look_up(engine: Engine, operation: Operation, files: Sequence[Path] = ()) -> Operation:
    """Start the operation's server for one lookup, from `files` or else from its own config."""
    recorded, directory = read_origin(await engine.origin_of(operation)) or ([], None)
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
    server = build_server(wanted, config)
    engine.attach(server)
    try:
        return await engine.look_up(operation.id)
    finally:
        engine.detach(server)
        await server.source.close()
