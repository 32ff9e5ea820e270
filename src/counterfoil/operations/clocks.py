"""How much time has really passed, if the wall clock has been set in between.

Evidence is stamped by the wall clock. If that is set two hours ahead, a hold must not end and an
empty lookup must not become final. The machine's uptime shows such a jump.
"""

from collections.abc import Sequence

import msgspec

# Less than this is the ordinary difference between two readings.
_JUMP_S = 2.0
_MAX_SETTINGS = 64


class ClockSetting(msgspec.Struct, frozen=True, array_like=True):
    """One way in which the wall clock has stood since the machine started."""

    offset_s: float
    """The wall clock less the uptime."""
    until: float | None = None
    """What it would have shown when it was seen to be set otherwise. None for the present one."""


def after_reading(settings: list[ClockSetting], wall: float, uptime_s: float) -> list[ClockSetting]:
    """The settings once both clocks have been read. It is the same list unless there was a jump."""
    if not settings:
        return [ClockSetting(wall - uptime_s)]
    *earlier, last = settings
    if abs(wall - uptime_s - last.offset_s) < _JUMP_S:
        return settings
    ended = ClockSetting(last.offset_s, last.offset_s + uptime_s)
    return [*earlier, ended, ClockSetting(wall - uptime_s)][-_MAX_SETTINGS:]


def now_by_clock_of(
    stamp: float, settings: Sequence[ClockSetting], wall: float, uptime_s: float
) -> float:
    """What the clock that made `stamp` would show now. If several could have, the earliest."""
    readings = [
        wall if each.until is None else each.offset_s + uptime_s
        for each in settings
        if stamp <= (wall if each.until is None else each.until)
    ]
    return min(readings, default=wall)
