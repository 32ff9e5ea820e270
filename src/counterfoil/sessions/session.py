"""The life of an open session: begin, resume, suspend, close. The service runs one at a time."""

import asyncio
import time

from counterfoil import rawjson
from counterfoil.engine import StopReason
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions import settings as rules
from counterfoil.sessions.arrivals import Arrivals
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.hosts import SessionClient, host_from
from counterfoil.sessions.interrupted import InterruptedCalls
from counterfoil.sessions.permissions import NOBODY_ANSWERED
from counterfoil.sessions.prompts import TurnEnding
from counterfoil.sessions.results import revise
from counterfoil.sessions.servers import read_wishes
from counterfoil.sessions.shared import Shared
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import check_host_policy
from counterfoil.sessions.turns import Turns
from counterfoil.version import __version__

# A disconnect waits this long for servers to exit. Slower ones finish in the background.
_EXIT_PATIENCE_S = 2.0
_WAITING = (
    "{count} messages have waited since the session was interrupted. They run before the next"
    " message, or on a resume with continuePendingWork. session.queue.clear drops them."
)


class OpenSession(SessionState):
    def __init__(self, session_id: str, shared: Shared) -> None:
        super().__init__(session_id, shared)
        self.arrivals = Arrivals(shared)
        self.turns = Turns(self)
        self.name: str | None = None
        self.name_was_chosen = False
        self._is_new = True

    @property
    def is_active(self) -> bool:
        """Whether what is in memory is the session. Otherwise it must be read from the ledger."""
        return self.log.held and not self.turns.are_set_aside

    async def begin(self, client: SessionClient, given: SessionSettings) -> None:
        """Start a session that has just been stored."""
        shadowed = self.configure(given, client)
        now, model = timestamp(time.time()), self.settings.model
        start = events.SessionStart(self.id, rules.FORMAT_VERSION, "counterfoil", __version__, now)
        start.selected_model, start.reasoning_effort = model, self.settings.reasoning_effort
        self.emit(start)
        await self._announce(shadowed)

    async def resume(self, client: SessionClient, given: SessionSettings) -> None:
        was_active, continues = self.is_active, bool(given.continue_pending_work)
        if not was_active:
            await self._load(given)
        shadowed = self.configure(given, client)
        self.hooks.source = "resume"
        if not given.disable_resume:
            now = timestamp(time.time())
            self.emit(events.SessionResume(now, self.log.length, continues, was_active))
        interrupted = None
        if was_active:
            if continues:
                self.permissions.announce_open()
        elif continues and self.conversation.backlog.running:
            interrupted = InterruptedCalls(self)
            await interrupted.reopen()
        else:
            await self._mend()
        if self.turns.queue and not (continues or was_active):
            warning = _WAITING.format(count=len(self.turns.queue))
            self.emit(events.SessionWarning("pending_work", warning))
        await self._announce(shadowed)
        if not was_active:  # Only now, so that no new message overtakes the interrupted turn.
            self.turns.are_set_aside = client not in self.hosts
        if continues:
            self.turns.start(interrupted)

    async def wake(self) -> None:
        """Take the session back after a suspend or a failed write."""
        if not self.is_active:
            await self._load(SessionSettings())
            await self._mend()
            self.turns.are_set_aside = not self.hosts

    def configure(self, given: SessionSettings, client: SessionClient | None = None) -> list[str]:
        """Apply settings and attach `client`, or raise and change nothing.

        Returns the managed servers that are left out for their names.
        """
        rules.check_settings(given)
        settings = rules.combine(self.settings, given)
        if not self._is_new and rules.principal_of(settings) != rules.principal_of(self.settings):
            raise RequestError("A session's principal cannot change.", INVALID_PARAMS)
        wishes = read_wishes(settings, self.shared.factory, self.questions.sign_ins.wanted)
        if client is not None:
            host, before = host_from(given), self.hosts.get(client)
            others = [each for each in self.hosts.values() if each is not before]
            check_host_policy(wishes.plan, [*others, host])
            host.interests = self.hosts.pop(client, host).interests
            self.hosts[client] = host
            self.tools.declare(client)
        self.settings, self._is_new = settings, False
        self.model.had_provider |= settings.provider is not None
        self.conversation.max_result_bytes = rules.max_result_bytes(settings)
        self.tools.apply(settings, wishes)
        return wishes.shadowed

    async def store_settings(self) -> None:
        stored = rules.to_stored(self.settings, had_provider=self.model.had_provider)
        stored.scope = self.tools.scope
        stored.name, stored.name_was_chosen = self.name, self.name_was_chosen
        await self.log.amend(settings=rawjson.dumps(stored))

    def leave(self, client: SessionClient, *, aborts: bool = False) -> None:
        """What only this client could answer ends. The last one to leave stops the turn."""
        if client not in self.hosts:
            return
        if len(self.hosts) == 1:
            if aborts:
                self.turns.stop("remote_command", "disconnect")
            self.turns.set_aside("disconnect")
            self.tools.host.lose_all("the host left before it answered")
            self.questions.stop_asking_user()
        host = self.hosts.pop(client)
        self.tools.declare(client)
        self.requests.end_those_to(client)
        if host.asks_permission and not any(h.asks_permission for h in self.hosts.values()):
            self.permissions.end_all(NOBODY_ANSWERED)
        self.questions.hosts_changed()

    async def suspend(self, cause: StopReason = "stop", *, aborts: bool = True) -> None:
        if aborts:
            self.turns.stop("remote_command", cause)
        self.turns.set_aside(cause)
        self.tools.host.lose_all("the session was suspended or closed")
        self.questions.stop_asking_user()
        await self.turns.stopped()
        await self.log.release()

    async def close(self, cause: StopReason, *, deleting: bool = False) -> None:
        try:
            await self.suspend(cause, aborts=deleting)
        finally:
            if deleting:
                self.emit(events.SessionDeleted())
            self.hosts.clear()
            self.questions.hosts_changed()
            if closing := await self.tools.close():
                await asyncio.wait(closing, timeout=_EXIT_PATIENCE_S)

    async def _load(self, given: SessionSettings) -> None:
        self.turns.set_aside("stop")
        await self.turns.stopped()
        await self.log.written()
        stored = await self.log.claim()
        try:
            kept = rules.from_stored(stored.settings)
            limit = rules.max_result_bytes(rules.combine(kept.settings, given))
            self.conversation = Conversation(await self.log.read(), limit)
        except BaseException:
            await self.log.release()
            raise
        self.log.length += self.conversation.event_count
        self.turns.restore()
        # Another process may have changed them while this one had the session suspended.
        self.settings = rules.restore(self.settings, kept.settings)
        self.model.had_provider |= kept.had_provider
        self.tools.scope = kept.scope or self.id
        self.name, self.name_was_chosen = kept.name, kept.name_was_chosen
        if not self._is_new:
            self.configure(SessionSettings())
        self._is_new = False

    async def _mend(self) -> None:
        """End an interrupted turn without running anything."""
        was_running = bool(self.conversation.backlog.running)
        await revise(self.conversation, self.shared, self.emit)
        await self.turns.end_on_record(TurnEnding(aborted=True))
        if was_running:
            self.emit(events.Abort("remote_command"))

    async def _announce(self, shadowed: list[str]) -> None:
        for name in shadowed:
            warning = f"The managed server '{name}' is left out: the user has one of that name."
            self.emit(events.SessionWarning("mcp", warning))
        self.questions.hosts_changed()
        await self.store_settings()
        await self.log.flush()
        self.model.warm_up()
        if self.tools.states():
            self.shared.background.start(self._announce_servers())

    async def _announce_servers(self) -> None:
        await self.tools.servers.started()
        self.emit(events.ServersLoaded(self.tools.states()))
