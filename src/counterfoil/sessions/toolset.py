"""The tools of one session: its hosts', its MCP servers' and its connectors', in one toolbox."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from counterfoil.connectors.service import ConnectorService
from counterfoil.engine import LOCAL, Offer, Server, Toolbox
from counterfoil.operations.policy import Policy, ServerPolicy
from counterfoil.operations.policy_reader import PolicyError, check_policy
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError, read
from counterfoil.protocols.copilot.mcp import ServerState
from counterfoil.protocols.copilot.sessions import OwnSettings, SessionSettings
from counterfoil.sessions.asking.header_refresh import HEADERS_REQUIRED
from counterfoil.sessions.asking.questions import HostQuestions
from counterfoil.sessions.asking.user_input import ASK_USER
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.hosts import Host, Hosts, SessionClient
from counterfoil.sessions.servers import SessionServers, Wishes, status_of
from counterfoil.sessions.settings import DEFAULT_HOST_TIMEOUT_MS
from counterfoil.sessions.shared import ServerPlan, Shared
from counterfoil.sources.asking import CAN_ELICIT
from counterfoil.sources.host import HOST, HostSource
from counterfoil.sources.interface import Caller, Source
from counterfoil.sources.mcp.source import McpSource

# A server that has failed must not hold up every message. Its tools are offered once it is back.
_RETRY_PATIENCE_S = 5.0
# A host that supplies headers says so right after its resume returns.
_INTEREST_PATIENCE_S = 5.0


class SessionTool(msgspec.Struct, frozen=True):
    """A tool that the model is offered."""

    name: str
    server: str | None
    """None for our own tools."""
    own_name: str
    definition: dict[str, Any]

    def as_function(self) -> dict[str, Any]:
        schema = self.definition.get("inputSchema")
        schema = {"type": "object", **(schema if isinstance(schema, dict) else {})}
        schema.setdefault("properties", {})  # some providers insist on it
        return {"name": self.name, "description": self.description, "parameters": schema}

    @property
    def description(self) -> str:
        return str(self.definition.get("description") or "")

    def matches(self, patterns: Sequence[str], *, loosely: bool) -> bool:
        """An exclusion is read loosely: any name by which a host may know the tool will do."""
        kind = "builtin" if self.server is None else "custom" if self.server == HOST else "mcp"
        names = {self.name, f"{self.server}-{self.own_name}", f"{self.server}/{self.own_name}"}
        if loosely or kind == "custom":
            names.add(self.own_name)
        for pattern in patterns:
            prefix, _, rest = pattern.partition(":")
            if prefix in ("builtin", "custom", "mcp") and rest:
                if prefix != kind:
                    continue
                pattern = rest
            if any(name == pattern or fnmatchcase(name, pattern) for name in names):
                return True
        return False


ASKING_TOOL = SessionTool(ASK_USER["name"], None, ASK_USER["name"], ASK_USER)


def host_policy(plan: ServerPlan, hosts: Sequence[Host]) -> ServerPolicy:
    declared = {name: fields for host in hosts for name, fields in host.policy.items()}
    return plan.policy_for(HOST, ServerPolicy(tools=declared))


def check_host_policy(plan: ServerPlan, hosts: Sequence[Host]) -> None:
    policy, names = host_policy(plan, hosts), {name for host in hosts for name in host.tools}
    for name in names:
        try:
            check_policy(merged := policy.for_tool(name))
            if merged.lookup is not None and merged.lookup.tool not in names:
                raise PolicyError(f"the host has no tool '{merged.lookup.tool}'", "lookup")
        except PolicyError as error:
            raise RequestError(f"The policy of '{name}': {error}", INVALID_PARAMS) from None


class Toolset:
    """A host's tools and credentials may be one user's, so their default scope is the session."""

    def __init__(
        self, session_id: str, shared: Shared, hosts: Hosts, emit: Emit, questions: HostQuestions
    ) -> None:
        self.box = Toolbox(shared.engine, [], shared.factory.naming)
        self.host = HostSource(session_id, emit, self.host_policy_of)
        self.servers = SessionServers(shared, emit, questions, self._offer)
        self.caller = Caller()
        self.scope = session_id
        """A fork keeps that of its original, so that an unconfirmed write is held in both."""
        self._shared = shared
        self._hosts = hosts
        self._questions = questions
        self._settings = SessionSettings()
        self._plan = ServerPlan({}, {}, lambda _, policy: policy)
        self._host_server: Server | None = None
        self._listed: list[SessionTool] = []
        self._listed_from: dict[Server, object] = {}
        self._connectors: ConnectorService | None = None

    @property
    def connectors(self) -> ConnectorService:
        if self._connectors is None:
            self._connectors = ConnectorService(
                self._shared.factory.connectors,
                self._shared.engine,
                on_change=lambda _: self._offer(),
                taken=lambda: [HOST, *self.servers],
                make_server=self._connector_server,
                principal=self.caller.principal,
                caller=self.caller,
            )
        return self._connectors

    def apply(self, settings: SessionSettings, wishes: Wishes) -> None:
        own = settings.counterfoil or OwnSettings()
        self._settings, self._plan = settings, wishes.plan
        capabilities = self.caller.capabilities
        # A server hears them when it connects, and would have to start again to hear others.
        if self._questions.elicitations.served and all(s.name == HOST for s in self.box.servers):
            capabilities = CAN_ELICIT
        self.caller = Caller(principal=own.principal or LOCAL.principal, capabilities=capabilities)
        private_to = None if own.principal else self.scope
        self.host.identity = private_to or HOST
        self.host.deadline_s = (own.host_timeout_ms or DEFAULT_HOST_TIMEOUT_MS) / 1000
        policy = host_policy(self._plan, list(self._hosts.values()))
        if self._host_server is None or self._host_server.policy != policy:
            self._host_server = Server(self.host, policy, shared=False)
        disabled = settings.disabled_mcp_servers or []
        self.servers.apply(wishes.servers, disabled, self.caller, private_to)

    def host_policy_of(self, tool: str) -> Policy:
        return self._host_server.policy_for(tool, self.caller) if self._host_server else Policy()

    def declare(self, client: SessionClient) -> None:
        """Take note of a client's tools, or that it has left."""
        host = self._hosts.get(client)
        self.host.declare(client, host.tools.values() if host else ())

    async def listed(self, *, retry: bool) -> list[SessionTool]:
        """Servers are asked again only after a change, or with `retry` if one has not answered."""
        known = self._snapshots()
        if known.keys() != self._listed_from.keys():
            # Both wait for the same connection, so a silent server costs one timeout, not two.
            await asyncio.gather(self.servers.ready(), self._list())
        elif retry and None in known.values():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._list(), _RETRY_PATIENCE_S)
        if self._snapshots() != self._listed_from:
            await self._list()
        return self._listed

    async def wait_for_header_interest(self) -> None:
        """A continued turn starts before its host can have offered to supply headers or tokens."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_INTEREST_PATIENCE_S):
                while self.servers.need_headers and not self._hosts.listen_for(HEADERS_REQUIRED):
                    await asyncio.sleep(0.01)
                await self.servers.started()
                while self._lacks_sign_in():
                    await asyncio.sleep(0.01)

    async def offered(self, *, retry: bool) -> dict[str, SessionTool]:
        allowed = {tool.name: tool for tool in await self.listed(retry=retry) if self.allows(tool)}
        # The status tool alone is of no use, and some models take no tools at all.
        offered = allowed if any(tool.server for tool in allowed.values()) else {}
        if self._hosts.that(lambda host: host.answers_questions) and self.allows(ASKING_TOOL):
            offered.setdefault(ASKING_TOOL.name, ASKING_TOOL)
        return offered

    def allows(self, tool: SessionTool) -> bool:
        available, agent = self._settings.available_tools, self._settings.default_agent
        exclusions = (self._settings.excluded_tools, agent.excluded_tools if agent else None)
        if any(tool.matches(excluded or (), loosely=True) for excluded in exclusions):
            return False
        return available is None or tool.matches(available, loosely=False)

    def states(self) -> list[ServerState]:
        states = self.servers.states()
        for server in self._connected_services():
            if isinstance(server.source, McpSource):
                status, error = status_of(server.source)
                states.append(ServerState(server.source.name, status, "account", None, error))
        return states

    async def close(self) -> list[asyncio.Task[None]]:
        """Returns the closing of its servers, which waits for their calls."""
        await self.host.close()
        closing = self.servers.close()
        if self._connectors is not None:
            closing.append(self._shared.background.start(self._connectors.close()))
            self._connectors = None
        self._host_server = None
        self.box.set_servers([])
        return closing

    async def _list(self) -> None:
        self._listed = [_described(offer) for offer in await self.box.list_tools(self.caller)]
        self._listed_from = self._snapshots()

    def _lacks_sign_in(self) -> bool:
        refused = any(state.status == "needs-auth" for state in self.servers.states())
        return refused and not self._questions.sign_ins.wanted

    def _snapshots(self) -> dict[Server, object]:
        return {server: server.source.snapshot(self.caller) for server in self.box.servers}

    def _connected_services(self) -> Sequence[Server]:
        servers = self._connectors.servers if self._connectors else ()
        taken = {*self.servers, *(self._settings.disabled_mcp_servers or ())}
        return [server for server in servers if server.source.name not in taken]

    def _connector_server(self, source: Source) -> Server:
        return Server(source, self._plan.policy_for(source.name, ServerPolicy()))

    def _offer(self) -> None:
        own = [self._host_server] if self._host_server else []
        servers = [*own, *self.servers.servers, *self._connected_services()]
        if servers != self.box.servers:
            self.box.set_servers(servers)


def _described(offer: Offer) -> SessionTool:
    definition = read(offer.definition, dict[str, Any])
    if offer.server is None or offer.tool is None:
        return SessionTool(offer.name, None, offer.name, definition)
    return SessionTool(offer.name, offer.server.source.name, offer.tool.name, definition)
