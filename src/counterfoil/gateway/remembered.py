"""The greeting and the tool list of an earlier run of the same command, in the user's cache.

This is read before the gateway is imported, so it imports almost nothing itself.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from counterfoil.version import __version__

KEPT_SECONDS = 30 * 86400
"""An answer that no run has renewed for this long is for an entry that is gone."""


class Asked(NamedTuple):
    """All that an answer depends on, beside the command and its config."""

    method: str
    principal: str
    version: object
    capabilities: Mapping[str, object]


class RememberedAnswers:
    """A file has a line with the digests of the config's files, and then the result as JSON."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        own = os.environ.get("COUNTERFOIL_CACHE")
        self._directory = Path(own or user_cache_path("counterfoil", appauthor=False), "answers")
        self._has_pruned = False

    def get(self, asked: Asked) -> bytes | None:
        """None if the config has changed since: it may hide a tool now."""
        with suppress(OSError, ValueError, TypeError):
            head, _, result = self._file(asked).read_bytes().partition(b"\n")
            files = json.loads(head)
            if _digests(map(Path, files)) == files and isinstance(json.loads(result), dict):
                return result
        return None

    def put(self, asked: Asked, result: bytes, config_files: Iterable[Path]) -> None:
        """A cache that cannot be written costs only time."""
        with suppress(OSError):
            file = self._file(asked)
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = file.with_suffix(f".{os.getpid()}")
            draft.write_bytes(b"%b\n%b" % (json.dumps(_digests(config_files)).encode(), result))
            is_new = not file.exists()
            draft.replace(file)
            if is_new and not self._has_pruned:
                self._prune()

    def _file(self, asked: Asked) -> Path:
        # The gateway may take `sampling` out, by a policy that is not read yet.
        capabilities = {k: v for k, v in asked.capabilities.items() if k != "sampling"}
        key = [__version__, str(Path.cwd()), self._command, *asked[:-1], capabilities]
        return self._directory / _digest(json.dumps(key, sort_keys=True).encode())

    def _prune(self) -> None:
        self._has_pruned = True
        for file in self._directory.iterdir():
            if file.stat().st_mtime < time.time() - KEPT_SECONDS:
                file.unlink()


def _digests(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(file): _digest(file.read_bytes()) if file.is_file() else None for file in files}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
