"""Where a server was configured, as the ledger keeps it, so that a later process can reach it."""

import json
from pathlib import Path

import msgspec

from counterfoil.config.loading import Config


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """Paths only: what is in the files may be secret."""

    version: int = 2
    """From 2 on, the ledger also has a note of the server's destination."""
    paths: tuple[str, ...]
    directory: str


def origin_of(config: Config) -> str | None:
    """None for a config that came from no file."""
    if not config.paths:
        return None
    origin = Origin(paths=tuple(map(str, config.paths)), directory=str(config.directory))
    return json.dumps(msgspec.to_builtins(origin))


def read_origin(text: str | None) -> tuple[list[Path], Path] | None:
    """The files and the working directory, or None if the text is not an origin of ours."""
    try:
        origin = msgspec.convert(json.loads(text or ""), Origin)
    except (ValueError, msgspec.ValidationError):
        return None
    return [Path(path) for path in origin.paths], Path(origin.directory)
