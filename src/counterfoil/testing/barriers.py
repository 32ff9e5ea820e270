"""Barriers: a test holds another process at a named point until it says go.

A barrier catches one passer. Its state is in the journal, so neither side needs the other alive.
"""

import asyncio
import time
from pathlib import Path
from typing import Any

from counterfoil.testing.journal import DEADLINE_S, POLL_S, KitJournal, wait_until

GO = "go"

# If the test itself was killed, what it held goes on by itself and leaves no process behind.
ABANDONED_AFTER_S = 5 * DEADLINE_S


class Barrier:
    """One armed barrier."""

    def __init__(self, journal: KitJournal, number: int, point: str, ignores_cancel: bool) -> None:
        self._journal = journal
        self._number = number
        self.point = point
        self.ignores_cancel = ignores_cancel

    @property
    def reached(self) -> bool:
        return bool(self._read("reached"))

    def wait(self, timeout: float = DEADLINE_S) -> None:
        """Block until a call has reached the barrier."""
        wait_until(lambda: self.reached, f"a call to reach the barrier {self.point!r}", timeout)

    async def wait_async(self, timeout: float = DEADLINE_S) -> None:
        await asyncio.to_thread(self.wait, timeout)

    def release(self) -> None:
        """Let the call go on. If none has come yet, it will pass without waiting."""
        sql = "UPDATE barriers SET action = ? WHERE id = ? AND action IS NULL"
        self._journal.execute(sql, GO, self._number)

    def _read(self, column: str) -> Any:
        rows = self._journal.execute(f"SELECT {column} FROM barriers WHERE id = ?", self._number)
        return rows[0][0]


class Passage(Barrier):
    """A barrier as the call that it caught sees it."""

    def block(self) -> str:
        """Wait for the release, and return what to do next."""
        deadline = time.monotonic() + ABANDONED_AFTER_S
        while (action := self._read("action")) is None and time.monotonic() < deadline:
            time.sleep(POLL_S)
        return action or GO

    async def pause(self) -> str:
        deadline = time.monotonic() + ABANDONED_AFTER_S
        while (action := self._read("action")) is None and time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
        return action or GO


class Barriers:
    """The barriers of every process that opens the same directory."""

    def __init__(self, directory: str | Path) -> None:
        self.journal = KitJournal(Path(directory))

    @property
    def directory(self) -> Path:
        return self.journal.directory

    def hold(self, point: str, subject: str | None = None) -> Barrier:
        """Hold the next call that comes to `point`, or the next one about `subject`."""
        return self.arm(point, subject)

    def checkpoint(self, point: str, subject: str | None = None) -> None:
        """In the code under test: wait here if a test holds `point`."""
        if passage := self.reach("server", point, subject):
            passage.block()

    async def checkpoint_async(self, point: str, subject: str | None = None) -> None:
        """Like `checkpoint`. A cancellation that ends the wait is recorded as evidence."""
        if passage := self.reach("server", point, subject):
            try:
                await passage.pause()
            except asyncio.CancelledError:
                self.journal.add("server", "cancelled", cancelled_at=point, barrier=passage._number)
                self.journal.add("server", "ended", ended="stopped", barrier=passage._number)
                raise

    def release_all(self) -> None:
        """Let every held call go on, and disarm the barriers that none has reached."""
        self.journal.execute("UPDATE barriers SET action = coalesce(action, ?), point = ''", GO)

    def close(self) -> None:
        self.release_all()
        self.journal.close()

    def arm(
        self,
        point: str,
        subject: str | None,
        *,
        action: str | None = None,
        ignores_cancel: bool = False,
    ) -> Barrier:
        """With an `action`, the barrier holds nothing: it tells its passer what to do."""
        sql = (
            "INSERT INTO barriers (point, subject, ignores_cancel, action)"
            " VALUES (?, ?, ?, ?) RETURNING id"
        )
        [(number,)] = self.journal.execute(sql, point, subject, ignores_cancel, action)
        return Barrier(self.journal, number, point, ignores_cancel)

    def reach(self, place: str, point: str, subject: str | None, **data: Any) -> Passage | None:
        """Take the oldest barrier that is armed for this call, if there is one."""
        armed = (
            "SELECT id, ignores_cancel FROM barriers WHERE point = ? AND NOT taken"
            " AND (subject IS NULL OR subject = ?) ORDER BY id"
        )
        take = "UPDATE barriers SET taken = 1 WHERE id = ? AND NOT taken RETURNING action"
        for number, ignores_cancel in self.journal.execute(armed, point, subject):
            if taken := self.journal.execute(take, number):
                # The event goes first, so that whatever the test does next comes after it.
                about = {"point": point, "barrier": number, "action": taken[0][0]}
                self.journal.add(place, "barrier", **about, **data)
                self.journal.execute("UPDATE barriers SET reached = 1 WHERE id = ?", number)
                return Passage(self.journal, number, point, bool(ignores_cancel))
        return None
