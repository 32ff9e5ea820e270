"""Every kind of question that a session puts to all its clients at once."""

from collections.abc import Callable

from counterfoil.sessions.asking.elicitation import Elicitations
from counterfoil.sessions.asking.header_refresh import HEADERS_REQUIRED, HeaderRefresh
from counterfoil.sessions.asking.sign_in import SignIns
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.hosts import Hosts


class HostQuestions:
    def __init__(self, emit: Emit, hosts: Hosts, deadline_s: Callable[[], float]) -> None:
        self.headers = HeaderRefresh(emit, lambda: hosts.listen_for(HEADERS_REQUIRED))
        self.elicitations = Elicitations(emit, hosts, deadline_s)
        self.sign_ins = SignIns(emit, hosts, deadline_s)
        self._hosts = hosts

    def hosts_changed(self) -> None:
        """End what nobody is left to answer."""
        if not self._hosts.listen_for(HEADERS_REQUIRED):
            self.headers.fail_all()
        self.elicitations.hosts_changed()
        self.sign_ins.hosts_changed()

    def stop_asking_user(self) -> None:
        self.elicitations.open.end_all()
        self.sign_ins.open.end_all()
