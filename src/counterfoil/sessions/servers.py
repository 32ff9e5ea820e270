"""A session's MCP servers: which are wanted, which run, and what their hosts are told of them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec
from msgspec.structs import replace

from counterfoil.credentials.cache import DEFAULT_TIMEOUT_S, HeaderCache
from counterfoil.engine import Server
from counterfoil.operations.policy_reader import suggest
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.events import ServerStatusChanged
from counterfoil.protocols.copilot.mcp import ServerSource, ServerState, ServerStatus
from counterfoil.protocols.copilot.sessions import OwnSettings, SessionSettings
from counterfoil.sessions.asking.questions import HostQuestions
from counterfoil.sessions.asking.sign_in import HostToken
from counterfoil.sessions.channel import SessionChannel
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.shared import Blueprint, ServerFactory, ServerPlan, Shared
from counterfoil.sources.base import close_after, try_to_connect
from counterfoil.sources.host import HOST
from counterfoil.sources.interface import Caller
from counterfoil.sources.mcp.source import McpSource

# Time for the calls of a server that is taken away to end, and for their lookups.
DRAIN_S = 10.0

_TTL = "headersRefreshTtlMs"
_STATUS: dict[str, ServerStatus] = {
    "connected": "connected",
    "failed": "failed",
    "needs_auth": "needs-auth",
    "closed": "stopped",
}


class Wanted(msgspec.Struct, frozen=True):
    """One server as the settings describe it."""

    blueprint: Blueprint | None
    problem: str | None = None
    source: ServerSource = "user"
    display_name: str | None = None
    refresh: tuple[str, float | None, float] | None = None
    """Its URL, the lifetime of its headers and the wait for them, if the host supplies them."""
    sign_in_url: str | None = None
    """Its URL, if the host supplies its OAuth token."""

    def same_as(self, other: "Wanted") -> bool:
        mine, theirs = (w.blueprint and w.blueprint.settings for w in (self, other))
        return mine == theirs and replace(self, blueprint=None) == replace(other, blueprint=None)


class Wishes(msgspec.Struct):
    plan: ServerPlan
    servers: dict[str, Wanted]
    shadowed: list[str]
    """Managed servers that are left out, because the user has a server of that name."""


def read_wishes(settings: SessionSettings, factory: ServerFactory, host_signs_in: bool) -> Wishes:
    own, entries = settings.counterfoil or OwnSettings(), dict(settings.mcp_servers or {})
    directory, policy = settings.working_directory, own.servers or {}
    plan = factory.plan(entries, directory, policy)
    managed = dict(settings.managed_mcp_servers or {})
    shadowed = [name for name in managed if name in plan.blueprints or name in plan.broken]
    for name in shadowed:
        del managed[name]
    if managed:
        entries |= {n: {"type": "http", **msgspec.to_builtins(s)} for n, s in managed.items()}
        plan = factory.plan(entries, directory, policy)
    within_s = own.headers_timeout_ms / 1000 if own.headers_timeout_ms else DEFAULT_TIMEOUT_S
    servers = {name: Wanted(None, problem) for name, problem in plan.broken.items()}
    for name, blueprint in plan.blueprints.items():
        servers[name] = _wanted(blueprint, entries.get(name, {}), name in managed, within_s)
        if host_signs_in and blueprint.may_sign_in and servers[name] == Wanted(blueprint):
            url = _without_secrets(entries[name].get("url", ""))
            servers[name] = Wanted(replace(blueprint, personal=True), sign_in_url=url)
    for name in managed.keys() & servers.keys():
        shown = managed[name].display_name
        servers[name] = replace(servers[name], source="managed", display_name=shown)
    if HOST in servers:
        servers[HOST] = Wanted(None, f"The name '{HOST}' stands for the host's tools. Rename it.")
    return Wishes(plan, servers, shadowed)


def _wanted(
    blueprint: Blueprint, entry: Mapping[str, Any], managed: bool, within_s: float
) -> Wanted:
    ttl_ms = entry.get(_TTL)
    if ttl_ms is None and not managed:
        return Wanted(blueprint)
    if not isinstance(entry.get("url"), str):
        return Wanted(None, f"Only a server with a url takes {_TTL}.")
    if ttl_ms is not None and (type(ttl_ms) not in (int, float) or not 0 <= ttl_ms < 2**53):
        return Wanted(None, f"{_TTL} must be a number, zero or more.")
    name = entry.get("displayName")
    return Wanted(
        replace(blueprint, personal=True),
        source="managed",
        display_name=name if isinstance(name, str) else None,
        refresh=(_without_secrets(entry["url"]), ttl_ms, within_s),
    )


def _without_secrets(address: str) -> str:
    url = urlsplit(address)
    return urlunsplit((url.scheme, url.netloc.rpartition("@")[2], url.path, "", ""))


class _LiveServer(msgspec.Struct):
    source: McpSource
    server: Server
    headers: HeaderCache | None
    first_contact: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self.headers is not None:
            self.headers.cancel()
        await self.source.close()


class SessionServers:
    def __init__(
        self, shared: Shared, emit: Emit, questions: HostQuestions, on_change: Callable[[], None]
    ) -> None:
        self._shared = shared
        self._emit = emit
        self._questions = questions
        self._on_change = on_change
        self._caller = Caller()
        self._private_to: str | None = None
        self._wanted: dict[str, Wanted] = {}
        self._off: dict[str, ServerStatus] = {}
        self._running: dict[str, _LiveServer] = {}
        self._told: dict[str, ServerState] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._wanted)

    @property
    def servers(self) -> list[Server]:
        return [self._running[name].server for name in self._wanted if name in self._running]

    @property
    def need_headers(self) -> bool:
        return any(self._wanted[name].refresh is not None for name in self._running)

    def states(self) -> list[ServerState]:
        return [self._state(name) for name in self._wanted]

    def apply(
        self, wanted: dict[str, Wanted], disabled: list[str], caller: Caller, private_to: str | None
    ) -> None:
        """A server that is wanted as before keeps running. `private_to` scopes personal ones."""
        before, self._wanted = self._wanted, wanted
        self._caller, self._private_to = caller, private_to
        stopped = {name: off for name, off in self._off.items() if off == "stopped"}
        self._off = {**stopped, **dict.fromkeys(disabled, "disabled")}
        for name in list(self._running):
            if name in self._off or name not in wanted or not wanted[name].same_as(before[name]):
                self._retire(name, DRAIN_S)
        self._start_missing()

    async def stop(self, name: str) -> None:
        """Calls in flight are lost, and become unconfirmed."""
        self.check_name(name)
        self._off.setdefault(name, "stopped")
        closing = self._retire(name, 0) if name in self._running else None
        self._start_missing()
        if closing is not None:
            await asyncio.shield(closing)

    async def start(self, name: str) -> None:
        self.check_name(name)
        if self._off.get(name) == "disabled":
            raise RequestError(f"The server '{name}' is disabled. Enable it first.")
        self._off.pop(name, None)
        self._start_missing()
        if name in self._running and self._wanted[name].refresh is None:
            await try_to_connect(self._running[name].source, self._caller)

    async def ready(self) -> None:
        """Wait until each server has been tried once, so that no turn starts without its tools."""
        for running in self._running.values():
            self._contact(running)
        await self.started()

    async def started(self, within_s: float | None = None) -> None:
        """Wait for the servers that are being started. Those that wait for use are left alone."""
        contacts = [running.first_contact for running in self._running.values()]
        if waiting := [task for task in contacts if task is not None and not task.done()]:
            await asyncio.wait(waiting, timeout=within_s)

    def check_name(self, name: str) -> None:
        if name not in self._wanted:
            hint = suggest(name, self._wanted) if self._wanted else "it has none"
            raise RequestError(
                f"The server '{name}' is not connected: the session has no such server; {hint}",
                INVALID_PARAMS,
            )

    def close(self) -> list[asyncio.Task[None]]:
        return [self._retire(name, DRAIN_S) for name in list(self._running)]

    def _start_missing(self) -> None:
        for name, wanted in self._wanted.items():
            if wanted.blueprint is not None and name not in self._running and name not in self._off:
                running = self._running[name] = self._build(name, wanted, wanted.blueprint)
                # A host can offer headers only after create has returned, so those wait for use.
                if wanted.refresh is None:
                    self._contact(running)
        self._on_change()
        self._tell()

    def _build(self, name: str, wanted: Wanted, blueprint: Blueprint) -> _LiveServer:
        def connect() -> None:  # A sign-in may outlast the attempt to connect that asked for it.
            self._shared.background.start(try_to_connect(source, self._caller))

        headers = None
        if wanted.refresh is not None:
            headers = self._questions.headers.cache_for(name, *wanted.refresh)
        elif wanted.sign_in_url is not None:
            headers = HostToken(self._questions.sign_ins, name, wanted.sign_in_url, connect)
        source, policy = blueprint.build(headers), blueprint.policy
        if blueprint.personal and self._private_to and policy.scope is None:
            policy = replace(policy, scope=f"{source.identity} {self._private_to}")
        source.on_status = lambda _: self._tell()
        # So that it hears of changed tools.
        source.watch(self._caller, SessionChannel(self._questions.elicitations, name))
        return _LiveServer(source, Server(source, policy, origin=blueprint.origin), headers)

    def _contact(self, running: _LiveServer) -> asyncio.Task[None]:
        if running.first_contact is None:
            running.first_contact = self._shared.background.start(
                try_to_connect(running.source, self._caller)
            )
        return running.first_contact

    def _state(self, name: str) -> ServerState:
        wanted, running = self._wanted[name], self._running.get(name)
        status, error = self._off.get(name, "failed"), wanted.problem
        if running is not None:
            status, error = status_of(running.source)
        return ServerState(name, status, wanted.source, wanted.display_name, error)

    def _tell(self) -> None:
        before, self._told = self._told, {state.name: state for state in self.states()}
        for name, state in self._told.items():
            if state != before.get(name, state):
                self._emit(ServerStatusChanged(name, state.status, state.error))

    def _retire(self, name: str, drain_s: float) -> asyncio.Task[None]:
        running = self._running.pop(name)
        running.source.on_status = None
        if running.first_contact is not None:
            running.first_contact.cancel()
        ends = (self._shared.engine.idle(running.server), self._shared.closing.wait())
        return self._shared.background.start(close_after(running, *ends, seconds=drain_s))


def status_of(source: McpSource) -> tuple[ServerStatus, str | None]:
    status = source.status
    return _STATUS.get(status.state, "pending"), str(status.cause) if status.cause else None
