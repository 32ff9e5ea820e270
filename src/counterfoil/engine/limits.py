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
        # A limit of one cannot be shared: one call that blocks would shut everyone else out.
        limit = max(self._max_in_flight, 2) if caller.among_others else self._max_in_flight
        if taken >= limit:
            return f"The limit of {limit} calls in flight is reached. Call again later"
        if not (caller.among_others or self._per_principal or self._rate):
            return None
        own = self._in_flight.setdefault(caller.principal, set())
        if self._per_principal is not None:
            leaves_room = not caller.among_others or len(own) < limit - 1
            has_room = leaves_room and len(own) < self._per_principal
        else:
            has_room = not caller.among_others or is_within_share(len(own), taken, limit)
        if not has_room:
            return (
                f"You have reached your limit of {len(own)} calls in flight."
                " Call again when one of them has ended"
            )
        # The answer to a tool's question belongs to a call that has been counted.
        if self._rate and read_round(waiter.call.extra) is None and (why := self._too_fast(waiter)):
            return why
        waiter.principals_calls = own
        own.add(waiter)
        return None

    def refusal_of_read(self, waiter: Waiter) -> str | None:
        """A read has no record to check its `requestState` against, so it counts after all."""
        return self._too_fast(waiter) if self._rate and read_round(waiter.call.extra) else None

    def _too_fast(self, waiter: Waiter) -> str | None:
        rate, principal = self._rate, waiter.call.caller.principal
        if rate is None or not (wait_s := rate.take(principal, self._loop.time())):
            return None
        return (
            f"You have reached your limit of {rate.calls} calls a minute."
            f" Call again in {span(math.ceil(wait_s))}"
        )
