"""Notices when a ledger's files are deleted, renamed or replaced while they are open.

SQLite goes on writing to such a file without an error, and the next process, which opens the
ledger by its path, knows nothing of those calls.
"""

import os
from pathlib import Path

from counterfoil.ledger.interface import LedgerError


class OpenFiles:
    """Make it once a connection has read the ledger, since all three files exist from then on."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._opened = {name: os.lstat(name) for name in (self._path, f"{path}-wal", f"{path}-shm")}

    def ledger_has_moved(self) -> bool:
        return self._has_moved(self._path)

    def missing(self) -> LedgerError | None:
        for name in filter(self._has_moved, self._opened):
            return LedgerError(
                f"The ledger's file {name} was deleted, moved or replaced while in use."
                " Move it back, or restart counterfoil to use what is there now."
            )
        return None

    def _has_moved(self, name: str) -> bool:
        try:
            return not os.path.samestat(os.lstat(name), self._opened[name])
        except OSError:
            return True
