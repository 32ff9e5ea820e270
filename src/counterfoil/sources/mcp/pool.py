"""Decides which callers share a link. Two principals never do, nor two sessions."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from counterfoil.background import Background
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.interface import Caller, Channel, SourceError
from counterfoil.sources.mcp.dialer import Dialer
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.link import Link
from counterfoil.sources.mcp.status import Status

MAX_PROCESSES = 64
"""Copies of one stdio server. Each may take 100 MB."""
MAX_HTTP_CONNECTIONS = 1024
IDLE_SECONDS = 30 * 60.0
"""Longer than a person's pause in a conversation, since a server's state goes with its link."""
QUIET_POLL_SECONDS = 0.25
REMEMBERED_CALLERS = 4096

_Seat = tuple[str, str]


class Pool:
    def __init__(self, dialer: Dialer, report: Callable[[Status], None]) -> None:
        self.links: list[Link] = []
        self._dialer = dialer
        self._report = report
        is_stdio = isinstance(dialer.endpoint, StdioEndpoint)
        self._limit = MAX_PROCESSES if is_stdio else MAX_HTTP_CONNECTIONS
        self._by_caller: dict[Caller, Link] = {}
        self._watchers: dict[_Seat, list[Channel]] = {}
        self._displaced: dict[_Seat, None] = {}
        """Those whose link was taken from them, and who are yet to hear of it."""
        self._closing = Background()
        self._sweep: asyncio.TimerHandle | None = None
        self._shut_down = asyncio.Event()

    def find(self, caller: Caller) -> Link | None:
        link = self._by_caller.get(caller)
        if link is not None:
            return link
        suitable = [link for link in self.links if _serves(link, caller)]
        link = max(suitable, key=lambda link: link.connection is not None, default=None)
        if link is not None and (link.caller == caller or not _is_anyone(caller)):
            if len(self._by_caller) >= REMEMBERED_CALLERS:
                self._by_caller.clear()
            self._by_caller[caller] = link
        return link

    def get(self, caller: Caller) -> Link:
        """The caller's link, made if need be. Raises `SourceError` if there is no room."""
        return self.find(caller) or self._add(caller)

    def watch(self, caller: Caller, channel: Channel) -> Callable[[], None]:
        seat = _seat(caller)
        self._watchers.setdefault(seat, []).append(channel)

        def detach() -> None:
            watchers = self._watchers.get(seat, [])
            if channel in watchers:
                watchers.remove(channel)
            if not watchers:
                self._watchers.pop(seat, None)

        return detach

    def release(self, caller: Caller) -> None:
        seat = _seat(caller)
        self._displaced.pop(seat, None)
        for link in self.links[:]:
            if _seat(link.caller) == seat:
                self._remove(link)

    async def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        for link in self.links[:]:
            self._remove(link)
        self._shut_down.set()
        await self._closing.wait()

    def _add(self, caller: Caller) -> Link:
        if self._shut_down.is_set():
            raise SourceError(f"server '{self._dialer.log.name}' has been shut down")
        seat = _seat(caller)
        for link in self.links[:]:  # opened for a lookup, before this caller was known
            if _is_anyone(link.caller) and _seat(link.caller) == seat and caller.protocol_version:
                self._remove(link)
        if len(self.links) >= self._limit:
            self._make_room()
        link = Link(caller, self._dialer, lambda: self._watchers.get(seat, ()), self._report)
        link.restarted = seat in self._displaced
        self._displaced.pop(seat, None)
        self.links.append(link)
        if len(self.links) > 1 and self._sweep is None:
            self._release_idle()
        return link

    def _make_room(self) -> None:
        idle = [link for link in self.links if not link.busy]
        if not idle:
            raise SourceError(
                f"server '{self._dialer.log.name}' is busy on all of its {self._limit} "
                "connections. Try again when a call has ended"
            )
        self._displace(min(idle, key=lambda link: link.used_at))

    def _release_idle(self) -> None:
        long_ago = time.monotonic() - IDLE_SECONDS
        for link in sorted(self.links, key=lambda link: link.used_at)[:-1]:
            if link.used_at < long_ago and not link.busy and not link.watchers():
                self._displace(link)
        self._sweep = None
        if len(self.links) > 1:
            loop = asyncio.get_running_loop()
            self._sweep = loop.call_later(IDLE_SECONDS / 4, self._release_idle)

    def _displace(self, link: Link) -> None:
        if link.connection is not None and link.connection.transport.holds_state:
            self._displaced[_seat(link.caller)] = None
            if len(self._displaced) > REMEMBERED_CALLERS:
                del self._displaced[next(iter(self._displaced))]
        self._remove(link)

    def _remove(self, link: Link) -> None:
        self.links.remove(link)
        self._by_caller.clear()
        self._closing.start(self._close_when_quiet(link))

    async def _close_when_quiet(self, link: Link) -> None:
        """A call that goes on without its caller, or a lookup, is left to finish."""
        while link.busy and not self._shut_down.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._shut_down.wait(), QUIET_POLL_SECONDS)
        await link.close()


def _seat(caller: Caller) -> _Seat:
    return caller.principal, caller.session


def _is_anyone(caller: Caller) -> bool:
    """Whether it names only a principal, as the engine's own lookups do."""
    return caller.protocol_version is None and not caller.session and caller.capabilities == b"{}"


def _serves(link: Link, caller: Caller) -> bool:
    first = link.caller
    if first.principal != caller.principal:
        return False
    if first == caller or _is_anyone(caller):
        return True
    if first.session != caller.session or first.protocol_version != caller.protocol_version:
        return False
    # A modern server hears the capabilities with each request, a legacy one only once.
    return link.description is not None and is_modern(link.description.version)
