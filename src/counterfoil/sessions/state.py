"""The parts of an open session that a turn works with."""

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.event_log import EventLog
from counterfoil.sessions.header_refresh import HEADERS_REQUIRED, HeaderRefresh
from counterfoil.sessions.host_requests import HostRequests
from counterfoil.sessions.hosts import Hosts
from counterfoil.sessions.permissions import Permissions
from counterfoil.sessions.session_model import SessionModel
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
        self.requests = HostRequests(lambda: self.tools.host.deadline_s)
        self.model = SessionModel(
            session_id, shared.models, lambda: self.settings, self.hosts, self.requests
        )

    def emit(self, data: Message) -> events.Event:
        event = self.log.emit(data)
        self.conversation.apply(event)
        return event

    def record(self, record: Message) -> None:
        self.log.record(record)
        self.conversation.apply_record(record)
