"""Each principal's share of the sockets. A process that runs out of them can accept nobody."""

import asyncio
import sys
from collections import Counter

from counterfoil.gateway.http.connection import CallerSocket

MAX_OPEN_REQUESTS = 10_000
STRANGER_SECONDS = 2.0
"""A new socket that has shown no token for this long counts as idle, and as nobody's."""
_NOBODY = ""


def _open_requests_allowed() -> int:
    """A quarter of the files that the process may open."""
    if sys.platform == "win32":
        return MAX_OPEN_REQUESTS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(files // 4, MAX_OPEN_REQUESTS) if files > 0 else MAX_OPEN_REQUESTS


class SocketShares:
    """A socket is the principal's whose request it last carried."""

    def __init__(self) -> None:
        self.max_idle: int | None = None
        """None where no principals are told apart."""
        self.max_open = _open_requests_allowed()
        self._open: Counter[str] = Counter()
        self._new: set[CallerSocket] = set()
        self._idle: dict[str, dict[CallerSocket, None]] = {}
        self._owners: dict[CallerSocket, str] = {}

    def made(self, socket: CallerSocket) -> None:
        if self.max_idle is not None:
            self._new.add(socket)
            asyncio.get_running_loop().call_later(STRANGER_SECONDS, self._judge_new, socket)

    def forget(self, socket: CallerSocket) -> None:
        self._new.discard(socket)
        if (owner := self._owners.pop(socket, None)) is not None:
            del self._idle[owner][socket]
            if not self._idle[owner]:
                del self._idle[owner]

    def begin(self, principal: str, socket: CallerSocket) -> bool:
        """False if the principal has too many requests open. Either way, `end` must follow."""
        self.forget(socket)
        self._open[principal] += 1
        return self._open[principal] <= self.max_open

    def end(self, principal: str, socket: CallerSocket) -> None:
        self._open[principal] -= 1
        if not self._open[principal]:
            del self._open[principal]
        self._rest(principal, socket)

    def is_full(self, principal: str) -> bool:
        return self.max_idle is not None and len(self._idle.get(principal, ())) >= self.max_idle

    def _judge_new(self, socket: CallerSocket) -> None:
        if socket in self._new:
            self._rest(_NOBODY, socket)

    def _rest(self, owner: str, socket: CallerSocket) -> None:
        self.forget(socket)
        if socket.is_closing():
            return
        while self.is_full(owner):
            longest_idle = next(iter(self._idle[owner]))
            self.forget(longest_idle)
            longest_idle.close()
        self._idle.setdefault(owner, {})[socket] = None
        self._owners[socket] = owner
