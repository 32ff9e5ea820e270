"""The parts of an open session that a turn works with."""

from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.asking.hooks import SessionHooks
from counterfoil.sessions.asking.host_requests import HostRequests
from counterfoil.sessions.asking.questions import HostQuestions
from counterfoil.sessions.conversation import Conversation
from counterfoil.sessions.event_log import EventLog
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
        self.questions = HostQuestions(self.emit, self.hosts, self._host_deadline_s)
        self.tools = Toolset(session_id, shared, self.hosts, self.emit, self.questions)
        self.requests = HostRequests(self._host_deadline_s)
        self.hooks = SessionHooks(
            session_id, self.emit, self.hosts, self.requests, lambda: self.settings
        )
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

    def _host_deadline_s(self) -> float:
        return self.tools.host.deadline_s
