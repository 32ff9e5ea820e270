"""The life of an open session: begin, resume, suspend, close. The service runs one at a time."""

import asyncio
import time

from counterfoil.engine import StopReason
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions import settings as rules
from counterfoil.sessions.arrivals import Arrivals
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.header_refresh import HEADERS_REQUIRED
from counterfoil.sessions.hosts import SessionClient, host_from
from counterfoil.sessions.permissions import NOBODY_ANSWERED
from counterfoil.sessions.results import repair, revise
from counterfoil.sessions.servers import read_wishes
from counterfoil.sessions.shared import Shared
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import check_host_policy
from counterfoil.sessions.turns import Turns
from counterfoil.version import __version__

# A disconnect waits this long for servers to exit. Slower ones finish in the background.
_EXIT_PATIENCE_S = 2.0
_NOT_CONTINUED = (
    "continuePendingWork is not supported. The results of interrupted tool calls say what is known"
    " of them. Send a message to go on."
)


class OpenSession(SessionState):
    def __init__(self, session_id: str, shared: Shared) -> None:
        super().__init__(session_id, shared)
        self.arrivals = Arrivals(shared)
        self.turns = Turns(self)
        self._is_new = True

    async def begin(self, client: SessionClient, given: SessionSettings) -> None:
        """Start a session that has just been stored."""
        shadowed = self.configure(given, client)
        now, model = timestamp(time.time()), self.settings.model
        start = events.SessionStart(self.id, rules.FORMAT_VERSION, "counterfoil", __version__, now)
        start.selected_model, start.reasoning_effort = model, self.settings.reasoning_effort
        self.emit(start)
        await self._announce(shadowed)

    async def resume(self, client: SessionClient, given: SessionSettings) -> None:
        cold = not self.log.held
        if cold:
            await self._load()
        shadowed = self.configure(given, client)
        if not given.disable_resume:
            self.emit(events.SessionResume(timestamp(time.time()), self.log.length))
        if given.continue_pending_work and cold:
            self.emit(events.SessionWarning("pending_work", _NOT_CONTINUED))
        if cold:
            await self._mend()
        await self._announce(shadowed)

    async def wake(self) -> None:
        """Take the session back after a suspend or a failed write."""
        if not self.log.held:
            await self._load()
            await self._mend()

    def configure(self, given: SessionSettings, client: SessionClient | None = None) -> list[str]:
        """Apply settings and attach `client`, or raise and change nothing.

        Returns the managed servers that are left out for their names.
        """
        rules.check_settings(given)
        settings = rules.combine(self.settings, given)
        if not self._is_new and rules.principal_of(settings) != rules.principal_of(self.settings):
            raise RequestError("A session's principal cannot change.", INVALID_PARAMS)
        wishes = read_wishes(settings, self.shared.factory)
        if client is not None:
            host, before = host_from(given), self.hosts.get(client)
            others = [each for each in self.hosts.values() if each is not before]
            check_host_policy(wishes.plan, [*others, host])
            host.interests = self.hosts.pop(client, host).interests
            self.hosts[client] = host
            self.tools.declare(client)
        self.settings, self._is_new = settings, False
        self.model.had_provider |= settings.provider is not None
        self.tools.apply(settings, wishes)
        return wishes.shadowed

    async def store_settings(self) -> None:
        stored = rules.to_stored(self.settings, had_provider=self.model.had_provider)
        await self.log.amend(settings=stored)

    def leave(self, client: SessionClient) -> None:
        """A client is gone. What only it could answer ends, and with the last one, the turn."""
        if client not in self.hosts:
            return
        if len(self.hosts) == 1:
            self.turns.stop("remote_command", "disconnect")
            self.tools.host.lose_all("the host left before it answered")
        host = self.hosts.pop(client)
        self.tools.declare(client)
        self.requests.end_those_to(client)
        if host.asks_permission and not any(h.asks_permission for h in self.hosts.values()):
            self.permissions.end_all(NOBODY_ANSWERED)
        if not self.hosts.listen_for(HEADERS_REQUIRED):
            self.headers.fail_all()

    async def suspend(self, cause: StopReason = "stop") -> None:
        while self.turns.busy:
            self.turns.stop("remote_command", cause)
            self.tools.host.lose_all("the session was suspended or closed")
            await self.turns.abort("remote_command", cause)
        self.tools.host.lose_all("the session was suspended or closed")
        await self.log.release()

    async def close(self, cause: StopReason, *, deleting: bool = False) -> None:
        try:
            await self.suspend(cause)
        finally:
            if deleting:
                self.emit(events.SessionDeleted())
            self.hosts.clear()
            self.headers.fail_all()
            if closing := await self.tools.close():
                await asyncio.wait(closing, timeout=_EXIT_PATIENCE_S)

    async def _load(self) -> None:
        await self.turns.abort("remote_command", "stop")
        stored = await self.log.claim()
        try:
            kept = rules.from_stored(stored.settings)
            self.conversation = Conversation(await self.log.read())
        except BaseException:
            await self.log.release()
            raise
        # Another process may have changed them while this one had the session suspended.
        self.settings = rules.restore(self.settings, kept.settings)
        self.model.had_provider |= kept.had_provider
        if not self._is_new:
            self.configure(SessionSettings())
        self._is_new = False

    async def _mend(self) -> None:
        await revise(self.conversation, self.shared, self.emit)
        await repair(self.conversation, self.shared, self.emit)

    async def _announce(self, shadowed: list[str]) -> None:
        for name in shadowed:
            warning = f"The managed server '{name}' is left out: the user has one of that name."
            self.emit(events.SessionWarning("mcp", warning))
        await self.store_settings()
        await self.log.flush()
        self.model.warm_up()
        if self.tools.states():
            self.shared.background.start(self._announce_servers())

    async def _announce_servers(self) -> None:
        await self.tools.servers.started()
        self.emit(events.ServersLoaded(self.tools.states()))
