"""Finds the request behind an error whose id is null, on a stream that all requests share.

A server sends one when it cannot read a message, and then never answers that message.
"""

import asyncio
from collections.abc import Callable, Iterable

from counterfoil.sources.mcp.exchange import ServerExchange

GRACE_SECONDS = 1.0
"""The error may be about something else, so the request's own reply gets this long to follow."""


class StrayErrors:
    def __init__(
        self,
        awaited: Callable[[], Iterable[ServerExchange]],
        give_up: Callable[[ServerExchange], None],
    ) -> None:
        self.notified = False
        """We have sent a notification since the last reply. Some servers answer those too."""
        self._awaited = awaited
        self._give_up = give_up
        self._errors = 0
        self._suspects: set[ServerExchange] = set()

    def add(self) -> None:
        if self.notified:
            self.notified = False
            return
        if not self._errors:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._review)
        self._errors += 1
        self._suspects.update(self._awaited())

    def _review(self) -> None:
        """With one error and three open calls, its call is known once the others are answered."""
        self._suspects.intersection_update(self._awaited())
        if len(self._suspects) > self._errors:
            asyncio.get_running_loop().call_later(GRACE_SECONDS, self._review)
            return
        culprits, self._suspects, self._errors = self._suspects, set(), 0
        for exchange in culprits:
            self._give_up(exchange)
