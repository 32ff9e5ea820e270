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


_held: set["Owners"] = set()


def _leave_to_parent() -> None:
    """A forked child shares each lock, and would keep its parent alive after the parent's death."""
    while _held:
        os.close(_held.pop().descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


class Owners:
    """This process's own lock, and the view of everybody else's."""

    def __init__(self, ledger: Path) -> None:
        self._directory = _directory_of(ledger)
        self._directory.mkdir(mode=0o700, exist_ok=True)
        _live_owners(self._directory)  # Removes the files of the dead.
        self.me, self.descriptor = self._take_a_name()
        _held.add(self)

    def is_alive(self, owner: str) -> bool:
        return _is_alive(self._directory, owner)

    def is_alone(self) -> bool:
        return _live_owners(self._directory) == [self.me]

    def release(self) -> None:
        if self in _held:
            _held.remove(self)
            os.close(self.descriptor)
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


def has_live_owner(ledger: Path) -> bool:
    return bool(_live_owners(_directory_of(ledger)))


def _directory_of(ledger: Path) -> Path:
    return ledger.with_name(ledger.name + "-owners")


def _live_owners(directory: Path) -> list[str]:
    return [path.name for path in directory.glob("*") if _is_alive(directory, path.name)]


def _is_alive(directory: Path, owner: str) -> bool:
    """Also removes the file of an owner that is found dead."""
    if not owner.isalnum():
        return False
    path = directory / owner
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
