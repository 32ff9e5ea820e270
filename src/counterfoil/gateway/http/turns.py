"""Starts each principal's requests in turn, so that one who floods waits behind itself.

The gateway has one thread. Taking turns is not enough: while a flood keeps the thread busy, another
principal's call waits at each step of its way. So while a calm principal is about, a flood is
slowed to leave the thread mostly free, and gives way to a calm request that has just come.
"""

import asyncio
import math
import time
from collections import deque

from counterfoil.operations.shares import Rate

STARTS_PER_PASS = 4
"""Of one principal that is not slowed, in one pass of the event loop."""
CALM_BACKLOG = 2
BURST, BURST_SECONDS = 32, 2.0
"""So many requests may find a longer backlog and be no flood, like an agent's parallel calls."""
FLOOD_SECONDS = 1.0
"""A principal floods for this long after it went beyond that."""
MAX_BACKLOG = 256
"""Of a flood that is slowed. The last of them waits this many pauses: 5 seconds at the most."""
ABOUT_SECONDS = 60.0
"""How long a calm principal counts as being about. An agent's calls are many seconds apart."""
PAUSE_PER_CPU_SECOND = 3
"""A slowed flood waits this many times the work since its last turn, whatever the machine."""
SHORTEST_PAUSE_SECONDS = 0.001
LONGEST_PAUSE_SECONDS = 0.02
"""A calm request that takes longer is waiting for its server, not for us."""


class _Backlog:
    def __init__(self) -> None:
        self.turns: deque[asyncio.Future[None]] = deque()
        self.started_at = -math.inf
        self.cpu_s: float | None = None
        """The process's CPU time at the last start, if that was slowed."""


class Turns:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._backlogs: dict[str, _Backlog] = {}
        self._ahead: dict[str, _Backlog] = {}
        self._bursts = Rate(BURST, BURST_SECONDS)
        self._flooded_at: dict[str, float] = {}
        self._calm_at: dict[str, float] = {}
        """When each calm principal last asked, the latest last."""
        self._unanswered: str | None = None
        """Whose the latest calm request is, until it is answered."""

    def has_backlog(self, principal: str) -> bool:
        return principal in self._backlogs

    def is_full(self, principal: str) -> bool:
        """A backlog that is not slowed is gone in a moment, however long it is."""
        backlog = self._backlogs.get(principal)
        is_long = backlog is not None and len(backlog.turns) >= MAX_BACKLOG
        return is_long and self._is_slowed(principal, time.monotonic())

    def ask(self, principal: str, *, is_mcp: bool = True) -> asyncio.Future[None] | None:
        """What the request must wait for, or None if it may start now.

        Nobody is slowed for one that is not MCP, or a scraper of metrics would always be about.
        """
        now, backlog = time.monotonic(), self._backlogs.get(principal)
        is_crowded = backlog is not None and len(backlog.turns) >= CALM_BACKLOG
        if is_crowded and self._bursts.take(principal, now):
            self._calm_at.pop(principal, None)
            self._flooded_at.pop(principal, None)
            _note(self._flooded_at, principal, now)
            self.answered(principal)  # Nobody gives way to the start of a flood.
        elif is_mcp and not self._is_flooding(principal, now):
            self._calm_at.pop(principal, None)
            self._flooded_at.pop(principal, None)
            _note(self._calm_at, principal, now)
            self._unanswered = principal
        if backlog is None:
            self._backlogs[principal] = _Backlog()
            self._loop.call_soon(self._next, principal)
            return None
        backlog.turns.append(self._loop.create_future())
        return backlog.turns[-1]

    def ask_ahead(self, principal: str) -> asyncio.Future[None]:
        """For a Stop or a refusal. These are never slowed, but start one to a pass of the loop."""
        if principal not in self._ahead:
            self._ahead[principal] = _Backlog()
            self._loop.call_soon(self._next_ahead, principal)
        self._ahead[principal].turns.append(turn := self._loop.create_future())
        return turn

    def answered(self, principal: str) -> None:
        if principal == self._unanswered:
            self._unanswered = None

    def _is_flooding(self, principal: str, now: float) -> bool:
        return now - self._flooded_at.get(principal, -math.inf) < FLOOD_SECONDS

    def _is_slowed(self, principal: str, now: float) -> bool:
        return principal in self._flooded_at and now - self._latest_calm() <= ABOUT_SECONDS

    def _latest_calm(self) -> float:
        return next(reversed(self._calm_at.values()), -math.inf)

    def _next_ahead(self, principal: str) -> None:
        _start(self._ahead[principal], 1)
        if self._ahead[principal].turns:
            self._loop.call_soon(self._next_ahead, principal)
        else:
            del self._ahead[principal]

    def _next(self, principal: str) -> None:
        backlog, now = self._backlogs[principal], time.monotonic()
        if not backlog.turns:
            del self._backlogs[principal]
            return
        if not self._is_slowed(principal, now):
            _start(backlog, STARTS_PER_PASS)
            backlog.cpu_s = None
            self._loop.call_soon(self._next, principal)
            return
        pause_s = SHORTEST_PAUSE_SECONDS
        waited_s = now - min(self._latest_calm(), backlog.started_at)
        if self._unanswered is None or waited_s >= LONGEST_PAUSE_SECONDS:
            _start(backlog, 1)
            before_s, backlog.cpu_s, backlog.started_at = backlog.cpu_s, time.process_time(), now
            if before_s is not None:
                pause_s = max(pause_s, PAUSE_PER_CPU_SECOND * (backlog.cpu_s - before_s))
        self._loop.call_later(min(pause_s, LONGEST_PAUSE_SECONDS), self._next, principal)


def _start(backlog: _Backlog, most: int) -> None:
    for _ in range(min(most, len(backlog.turns))):
        if not (turn := backlog.turns.popleft()).cancelled():
            turn.set_result(None)


def _note(times: dict[str, float], principal: str, now: float) -> None:
    """Add the latest time, and drop the oldest if it no longer matters."""
    times[principal] = now
    if now - times[oldest := next(iter(times))] > ABOUT_SECONDS:
        del times[oldest]
