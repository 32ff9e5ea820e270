"""Decides which callers share a link. Two principals never do, nor two sessions."""

import asyncio
import time
from collections.abc import Callable

from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.sources.base import Closer
from counterfoil.sources.interface import Caller, Channel
from counterfoil.sources.mcp.dialer import Dialer
from counterfoil.sources.mcp.endpoints import StdioEndpoint
from counterfoil.sources.mcp.link import ServerLink
from counterfoil.sources.mcp.status import Health

MAX_PROCESSES = 64
"""Copies of one stdio server. Each may take 100 MB."""
MAX_HTTP_CONNECTIONS = 1024
DEFAULT_SHARES = 4
"""A principal among others may hold this part of them, and so shuts nobody out."""
IDLE_SECONDS = 30 * 60.0
"""Longer than a person's pause in a conversation, since a server's state goes with its link."""
QUIET_POLL_SECONDS = 0.25
REMEMBERED_CALLERS = 4096

_Seat = tuple[str, str]


class Pool:
    def __init__(self, dialer: Dialer, report: Callable[[Health], None], share: int | None) -> None:
        self.links: list[ServerLink] = []
        self._dialer = dialer
        self._report = report
        is_stdio = isinstance(dialer.endpoint, StdioEndpoint)
        self._limit = MAX_PROCESSES if is_stdio else MAX_HTTP_CONNECTIONS
        self._share = share or max(1, self._limit // DEFAULT_SHARES)
        self._finishing: list[ServerLink] = []
        """Links that are out of use but for a running call. They count towards a share."""
        self._by_caller: dict[Caller, ServerLink] = {}
        self._watchers: dict[_Seat, list[Channel]] = {}
        self._displaced: dict[_Seat, None] = {}
        """Callers whose link was closed to make room. Their next result says that state is gone."""
        self._closer = Closer()
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    def find(self, caller: Caller) -> ServerLink | None:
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

    def get(self, caller: Caller) -> ServerLink:
        """The caller's link, made if need be. Raises `SourceError` if there is no room."""
        return self.find(caller) or self._add(caller)

    def hand_over(self, earlier: Caller, caller: Caller) -> None:
        link = self.find(earlier) or self.get(caller)
        link.caller = caller
        self._by_caller[earlier] = self._by_caller[caller] = link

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
        self._closed = True
        await self._closer.close()

    def _add(self, caller: Caller) -> ServerLink:
        if self._closed:
            raise self._dialer.log.error("has been shut down")
        seat = _seat(caller)
        for link in self.links[:]:  # opened for a lookup, before this caller was known
            if _is_anyone(link.caller) and _seat(link.caller) == seat and caller.protocol_version:
                self._remove(link)
        if caller.among_others:
            own = [link for link in self.links if link.caller.principal == caller.principal]
            finishing = sum(link.caller.principal == caller.principal for link in self._finishing)
            if len(own) + finishing >= self._share:
                self._make_room(own, f"the {self._share} connections that one principal may have")
        if len(self.links) >= self._limit:
            self._make_room(self.links, f"its {self._limit} connections")
        link = ServerLink(caller, self._dialer, lambda: self._watchers.get(seat, ()), self._report)
        link.restarted = seat in self._displaced
        self._displaced.pop(seat, None)
        self.links.append(link)
        if len(self.links) > 1 and self._sweep is None:
            self._release_idle()
        return link

    def _make_room(self, links: list[ServerLink], which: str) -> None:
        idle = [link for link in links if not link.busy]
        if not idle:
            advice = "Try again when a call on one of them has ended"
            raise self._dialer.log.error(f"is busy on all of {which}. {advice}")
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

    def _displace(self, link: ServerLink) -> None:
        if link.connection is not None and link.connection.transport.holds_state:
            self._displaced[_seat(link.caller)] = None
            if len(self._displaced) > REMEMBERED_CALLERS:
                del self._displaced[next(iter(self._displaced))]
        self._remove(link)

    def _remove(self, link: ServerLink) -> None:
        self.links.remove(link)
        self._by_caller.clear()
        if link.busy:
            self._finishing.append(link)
        self._closer.add(link, self._until_finished(link))

    async def _until_finished(self, link: ServerLink) -> None:
        """A call that goes on without its caller, or a lookup, is left to finish."""
        while link.busy:
            await asyncio.sleep(QUIET_POLL_SECONDS)
        if link in self._finishing:
            self._finishing.remove(link)


def _seat(caller: Caller) -> _Seat:
    return caller.principal, caller.session


def _is_anyone(caller: Caller) -> bool:
    """Whether it names only a principal, as the engine's own lookups do."""
    return caller.protocol_version is None and not caller.session and caller.capabilities == b"{}"


def _serves(link: ServerLink, caller: Caller) -> bool:
    first = link.caller
    if first.principal != caller.principal:
        return False
    if first == caller or _is_anyone(caller):
        return True
    if first.session != caller.session or first.protocol_version != caller.protocol_version:
        return False
    if first.capabilities == caller.capabilities:
        return True
    # A modern server hears the capabilities with each request, a legacy one only once.
    return link.description is not None and is_modern(link.description.version)
