"""An event loop whose clock jumps to the next timer instead of waiting for it.

asyncio's own handles and timers took a third of the simulation's time, so it has plainer ones.
"""

import asyncio
from heapq import heappop, heappush
from itertools import count


class Step(list):
    """A callback, and its arguments. A list is made with no Python call."""

    __slots__ = ()
    cancel = list.clear


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now, self._timers, self._order = 0.0, [], count()

    get_debug = bool  # False, with no Python call. Each future and task asks.

    def time(self):
        return self._now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(step := Step((callback, arguments)))
        return step

    def call_later(self, delay, callback, *arguments, context=None):
        step = Step((callback, arguments))
        heappush(self._timers, (self._now + delay, next(self._order), step))
        return step

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def call_at(self, when, callback, *arguments, context=None):
        return self.call_later(when - self._now, callback, *arguments)

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while not self._stopping:
            if not ready and not timers:
                raise RuntimeError("everything waits, and nothing is due")
            if not ready and timers[0][2]:
                self._now = max(self._now, timers[0][0])
            while timers and (timers[0][0] <= self._now or not timers[0][2]):
                ready.append(heappop(timers)[2])
            for _ in range(len(ready)):
                step = ready.popleft()
                try:
                    if step:
                        step[0](*step[1])
                except Exception as error:
                    self.call_exception_handler({"message": "a step failed", "exception": error})

    def _write_to_self(self):
        pass
