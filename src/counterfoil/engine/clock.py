"""The time, and deadlines that setting the wall clock ahead does not bring nearer."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from counterfoil.ledger.interface import Ledger
from counterfoil.operations.clocks import ClockSetting, after_reading, now_by_clock_of


def uptime() -> float:
    """It goes on while the machine sleeps, which Linux's monotonic clock does not."""
    if hasattr(time, "clock_gettime"):
        return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return time.monotonic()


def boot_id() -> str | None:
    """Only Linux has one. Elsewhere a process knows only of the jumps that it has seen itself."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


class Clock:
    def __init__(
        self,
        wall: Callable[[], float] = time.time,
        uptime: Callable[[], float] = uptime,
        boot: Callable[[], str | None] = boot_id,
    ) -> None:
        self.now, self._uptime = wall, uptime
        self._note = (name := boot()) and f"clock:{name}"
        self._settings = after_reading([], wall(), uptime())
        self._stored: list[ClockSetting] | None = None
        self._has_learned = False

    def now_for(self, stamp: float) -> float:
        """The time to compare `stamp` with, to learn how long ago it was."""
        if not self._has_learned:  # The ledger has yet to say whether the clock has jumped.
            return stamp
        wall, uptime_s = self.now(), self._uptime()
        self._settings = after_reading(self._settings, wall, uptime_s)
        return now_by_clock_of(stamp, self._settings, wall, uptime_s)

    def earliest_now(self) -> float:
        """By whichever setting is furthest behind. Nothing is pruned by a later time than this."""
        return self.now_for(float("-inf"))

    @property
    def is_shared(self) -> bool:
        return not self._note or self._stored is not None

    def learn(self, notes: dict[str, str]) -> None:
        """Once, take over what earlier processes on this machine have seen."""
        if self._has_learned:
            return
        self._has_learned = True
        with suppress(KeyError, ValueError, msgspec.MsgspecError):
            self._stored = msgspec.json.decode(notes[self._note or ""], type=list[ClockSetting])
            self._settings = after_reading(self._stored, self.now(), self._uptime())

    async def share(self, ledger: Ledger) -> None:
        """Leave what this process has seen for later ones, if it is news."""
        settings = self._settings = after_reading(self._settings, self.now(), self._uptime())
        if self._has_learned and self._note and settings is not self._stored:
            await ledger.set_note(self._note, msgspec.json.encode(settings).decode())
            self._stored = settings
