"""The parts of an open session that a turn works with."""

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message, RequestError
from counterfoil.protocols.copilot.sessions import Provider, SessionSettings
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.event_log import EventLog
from counterfoil.sessions.header_refresh import HEADERS_REQUIRED, HeaderRefresh
from counterfoil.sessions.hosts import Hosts
from counterfoil.sessions.permissions import Permissions
from counterfoil.sessions.providers import model_from_environment, provider_from_environment
from counterfoil.sessions.shared import Shared
from counterfoil.sessions.toolset import Toolset


class SessionState:
    def __init__(self, session_id: str, shared: Shared) -> None:
        self.id = session_id
        self.shared = shared
        self.settings = SessionSettings()
        self.hosts = Hosts()
        self.log = EventLog(shared.ledger, session_id, self.hosts.broadcast)
        self.conversation = Conversation()
        self.permissions = Permissions(self.emit)
        self.headers = HeaderRefresh(self.emit, lambda: self.hosts.listen_for(HEADERS_REQUIRED))
        self.tools = Toolset(session_id, shared, self.hosts, self.emit, self.headers)
        self._had_provider = False

    def emit(self, data: Message) -> events.Event:
        self.conversation.apply(data)
        return self.log.emit(data)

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
