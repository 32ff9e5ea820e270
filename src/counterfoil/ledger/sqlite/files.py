"""Notices when a ledger's files are deleted, renamed or replaced while they are open.

SQLite goes on writing to such a file without an error, and the next process, which opens the
ledger by its path, knows nothing of those calls.
"""

import os
import time
from pathlib import Path

from counterfoil.ledger.interface import LedgerError

# A file system may give two changes within this time the same timestamp.
_TIMESTAMP_STEP_S = 2.0


class OpenFiles:
    """Make it once a connection has read the ledger, since all three files exist from then on."""

    def __init__(self, path: Path) -> None:
        self._path, self._directory = str(path), str(path.parent)
        self._checked_as_of: tuple[int, float] | None = None
        self._opened = {name: os.lstat(name) for name in (self._path, f"{path}-wal", f"{path}-shm")}

    def ledger_has_moved(self) -> bool:
        return self._has_moved(self._path)

    def missing(self) -> LedgerError | None:
        # After a stat of the log, Linux makes its next sync slower. So ask the directory first.
        version = self._directory_version()
        if version is not None and version == self._checked_as_of:
            return None
        for name in filter(self._has_moved, self._opened):
            return LedgerError(
                f"The ledger's file {name} was deleted, moved or replaced while in use."
                " Move it back, or restart counterfoil to use what is there now."
            )
        if version is not None and version[1] < time.time() - _TIMESTAMP_STEP_S:
            self._checked_as_of = version
        return None

    def _directory_version(self) -> tuple[int, float] | None:
        try:
            status = os.lstat(self._directory)
        except OSError:
            return None
        return status.st_ino, status.st_mtime

    def _has_moved(self, name: str) -> bool:
        try:
            return not os.path.samestat(os.lstat(name), self._opened[name])
        except OSError:
            return True
