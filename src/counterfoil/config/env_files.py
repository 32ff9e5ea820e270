"""Reads the file that an entry's `envFile` names."""

import io
from pathlib import Path

from counterfoil.config.errors import ConfigError
from counterfoil.config.text import position_of


def parse_env_file(text: str, path: Path) -> dict[str, str]:
    """As in the editors, a value is taken as written: `$` in it is no variable."""
    from dotenv.parser import parse_stream

    values = {}
    offset = 0
    for binding in parse_stream(io.StringIO(text, newline="")):
        written = binding.original.string
        if binding.error or "\0" in written:
            line, _ = position_of(text, offset + len(written) - len(written.lstrip()))
            raise ConfigError(f"{path}:{line}: expected NAME=value, with any quote closed")
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
        offset += len(written)
    return values
