"""Starts each principal's requests in turn, so that one who floods waits behind itself.

The gateway has one thread. Without turns, a request that arrives behind a hundred of another
principal's would wait for all of them, and again at each step of its way.
"""

import asyncio
import math
import time
from collections import deque

TURN_SECONDS = 0.001
"""Between two starts of one principal, while others are about. A call takes a fraction of it."""
ABOUT_SECONDS = 1.0
"""How long after its last request a principal counts as being about."""
STARTS_WHEN_ALONE = 8
"""In one pass of the event loop. The first request of another principal waits for no more."""


class Turns:
    def __init__(self) -> None:
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}
        self._latest = ""
        self._latest_at = self._another_at = -math.inf
        """When the `_latest` principal last asked, and when any other did."""

    def ask(self, principal: str) -> asyncio.Future[None] | None:
        """What the request must wait for, or None if it may start now."""
        if principal != self._latest:
            self._latest, self._another_at = principal, self._latest_at
        self._latest_at = time.monotonic()
        loop = asyncio.get_running_loop()
        if (queue := self._queues.get(principal)) is None:
            self._queues[principal] = deque()
            loop.call_soon(self._next, principal, loop)
            return None
        queue.append(loop.create_future())
        return queue[-1]

    def _next(self, principal: str, loop: asyncio.AbstractEventLoop) -> None:
        queue = self._queues[principal]
        if not queue:
            del self._queues[principal]
            return
        other_at = self._another_at if principal == self._latest else self._latest_at
        is_alone = time.monotonic() - other_at > ABOUT_SECONDS
        for _ in range(min(len(queue), STARTS_WHEN_ALONE if is_alone else 1)):
            if not (turn := queue.popleft()).cancelled():
                turn.set_result(None)
        loop.call_later(0 if is_alone else TURN_SECONDS, self._next, principal, loop)
