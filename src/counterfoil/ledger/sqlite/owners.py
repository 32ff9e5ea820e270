"""An owner lives while it holds the lock on its file. The system frees it however the process ends.

Process ids are never consulted: they are reused, and mean nothing across containers.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, *, shared: bool) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

else:
    import fcntl

    def _try_lock(descriptor: int, *, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


class Owners:
    """This process's own lock, and the view of everybody else's."""

    def __init__(self, ledger: Path) -> None:
        self._directory = ledger.with_name(ledger.name + "-owners")
        self._directory.mkdir(mode=0o700, exist_ok=True)
        for path in self._directory.iterdir():
            self.is_alive(path.name)
        self.me, self._descriptor = self._take_a_name()

    def is_alive(self, owner: str) -> bool:
        """Also removes the file of an owner that is found dead."""
        if not owner.isalnum():
            return False
        path = self._directory / owner
        try:
            descriptor = os.open(path, os.O_RDWR)
        except FileNotFoundError:
            return False
        try:
            if not _try_lock(descriptor, shared=True):
                return True
            with suppress(OSError):
                path.unlink()
            return False
        finally:
            os.close(descriptor)

    def release(self) -> None:
        os.close(self._descriptor)
        with suppress(OSError):
            (self._directory / self.me).unlink()

    def _take_a_name(self) -> tuple[str, int]:
        while True:
            name = os.urandom(8).hex()
            path = self._directory / name
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            # Before it is locked, another process may take the new file for a dead owner's.
            if _try_lock(descriptor, shared=False) and path.exists():
                return name, descriptor
            os.close(descriptor)
