"""One open session: its settings, its attached clients, and the parts that do its work.

The service lets only one of its steps in a session's life run at a time.
"""

import asyncio
import time

from counterfoil.engine import StopReason
from counterfoil.presentation.views import timestamp
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import INVALID_PARAMS, Message, RequestError
from counterfoil.protocols.copilot.sessions import Provider, SessionSettings
from counterfoil.sessions import settings as rules
from counterfoil.sessions.arrivals import Arrivals
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.handler_errors import HandlerErrors
from counterfoil.sessions.header_refresh import HEADERS_REQUIRED, HeaderRefresh
from counterfoil.sessions.hosts import Client, Hosts, host_from
from counterfoil.sessions.journal import Journal
from counterfoil.sessions.permissions import NOBODY_ANSWERED, Permissions
from counterfoil.sessions.providers import model_from_environment, provider_from_environment
from counterfoil.sessions.results import repair, revise
from counterfoil.sessions.servers import read_wishes
from counterfoil.sessions.shared import Shared
from counterfoil.sessions.toolset import Toolset, check_host_policy
from counterfoil.sessions.turns import Turns
from counterfoil.version import __version__

# A disconnect waits this long for servers to exit. Slower ones finish in the background.
_EXIT_PATIENCE_S = 2.0
_NOT_CONTINUED = (
    "continuePendingWork is not supported. The results of interrupted tool calls say what is known"
    " of them. Send a message to go on."
)


class Session:
    def __init__(self, session_id: str, shared: Shared) -> None:
        self.id = session_id
        self.shared = shared
        self.settings = SessionSettings()
        self.hosts = Hosts()
        self.journal = Journal(shared.ledger, session_id, self.hosts.broadcast)
        self.conversation = Conversation()
        self.permissions = Permissions(self.emit)
        self.headers = HeaderRefresh(self.emit, lambda: self.hosts.listen_for(HEADERS_REQUIRED))
        self.tools = Toolset(session_id, shared, self.hosts, self.emit, self.headers)
        self.handler_errors = HandlerErrors(self.tools.host_policy_of)
        self.arrivals = Arrivals(shared)
        self.turns = Turns(self)
        self._had_provider = False
        self._is_new = True

    def emit(self, data: Message) -> events.Event:
        self.conversation.apply(data)
        self.handler_errors.apply(data)
        return self.journal.emit(data)

    def model(self) -> tuple[Provider, str]:
        """A conversation that began with its own provider never goes to the default one."""
        provider = self.settings.provider
        if provider is None and self._had_provider:
            raise RequestError("A provider is never stored. Give it again when you resume.")
        if (provider := provider or provider_from_environment()) is None:
            raise RequestError(
                "The session has no model provider. Give `provider` when you create or resume it,"
                " or set OPENAI_API_KEY or OPENAI_BASE_URL for the runtime."
            )
        named = provider.wire_model or self.settings.model or provider.model_id
        if not (model := named or model_from_environment()):
            raise RequestError("The session has no model. Give `model`, or set COPILOT_MODEL.")
        return provider, model

    async def begin(self, client: Client, given: SessionSettings) -> None:
        """Start a session that the journal has just created."""
        shadowed = self.configure(given, client)
        now, model = timestamp(time.time()), self.settings.model
        self.emit(
            events.SessionStart(
                self.id, rules.FORMAT_VERSION, "counterfoil", __version__, now, model
            )
        )
        await self._announce(shadowed)

    async def resume(self, client: Client, given: SessionSettings) -> None:
        cold = not self.journal.held
        if cold:
            await self._load()
        shadowed = self.configure(given, client)
        if not given.disable_resume:
            self.emit(events.SessionResume(timestamp(time.time()), self.journal.length))
        if given.continue_pending_work and cold:
            self.emit(events.SessionWarning("pending_work", _NOT_CONTINUED))
        if cold:
            await self._mend()
        await self._announce(shadowed)

    async def wake(self) -> None:
        """Take the session back after a suspend or a failed write."""
        if not self.journal.held:
            await self._load()
            await self._mend()

    def configure(self, given: SessionSettings, client: Client | None = None) -> list[str]:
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
        self._had_provider |= settings.provider is not None
        self.tools.apply(settings, wishes)
        return wishes.shadowed

    async def store_settings(self) -> None:
        stored = rules.to_stored(self.settings, had_provider=self._had_provider)
        await self.journal.amend(settings=stored)

    def leave(self, client: Client) -> None:
        """A client is gone. What only it could answer ends, and with the last one, the turn."""
        if client not in self.hosts:
            return
        if len(self.hosts) == 1:
            self.turns.stop("remote_command", "disconnect")
            self.tools.host.lose_all("the host left before it answered")
        host = self.hosts.pop(client)
        self.tools.declare(client)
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
        await self.journal.release()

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
        stored = await self.journal.claim()
        try:
            kept = rules.from_stored(stored.settings)
            self.conversation = Conversation(await self.journal.read())
        except BaseException:
            await self.journal.release()
            raise
        # Another process may have changed them while this one had the session suspended.
        self.settings = rules.restore(self.settings, kept.settings)
        self._had_provider |= kept.had_provider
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
        await self.journal.flush()
        if self.tools.states():
            self.shared.spawn(self._announce_servers())

    async def _announce_servers(self) -> None:
        await self.tools.servers.started()
        self.emit(events.ServersLoaded(self.tools.states()))
