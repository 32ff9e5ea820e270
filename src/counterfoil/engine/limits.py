"""Keeps calls within the limit in flight, and each principal within its share and its rate."""

import math
from weakref import WeakValueDictionary

from counterfoil.engine.core import Core
from counterfoil.engine.rounds import read_round
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.shares import Rate, is_within_share
from counterfoil.presentation.answers import span


class CallLimits:
    def __init__(self, core: Core, waiting: set[Waiter]) -> None:
        settings = core.settings
        self._loop, self._waiting = core.loop, waiting
        self._max_in_flight = settings.max_in_flight
        self._per_principal = settings.calls_per_principal
        self._rate = Rate(settings.calls_per_minute) if settings.calls_per_minute else None
        self._in_flight: WeakValueDictionary[str, set[Waiter]] = WeakValueDictionary()

    def refusal(self, waiter: Waiter) -> str | None:
        """Why the newest waiter cannot be taken in, and when to come back. Or it is counted."""
        caller, taken = waiter.call.caller, len(self._waiting) - 1
        if taken >= (limit := self._max_in_flight):
            return f"The limit of {limit} calls in flight is reached. Call again later"
        if not (caller.among_others or self._per_principal or self._rate):
            return None
        own = self._in_flight.setdefault(caller.principal, set())
        if self._per_principal is not None:
            has_room = len(own) < self._per_principal
        else:
            has_room = not caller.among_others or is_within_share(len(own), taken, limit)
        if not has_room:
            return (
                f"You have reached your limit of {len(own)} calls in flight."
                " Call again when one of them has ended"
            )
        # The answer to a tool's question belongs to a call that has been counted.
        if self._rate is not None and read_round(waiter.call.extra) is None:
            wait_s = self._rate.take(caller.principal, self._loop.time())
            if wait_s:
                return (
                    f"You have reached your limit of {self._rate.calls_per_minute} calls a minute."
                    f" Call again in {span(math.ceil(wait_s))}"
                )
        waiter.principals_calls = own
        own.add(waiter)
        return None
