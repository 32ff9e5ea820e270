"""The tools of several servers as one list, and the routing of calls by the names on it."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

import msgspec

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.engine.calls import Call
from counterfoil.engine.engine import Engine, Stoppable, wait_for_answer
from counterfoil.engine.naming import Naming, distinct_name, offered_name, prefix_of
from counterfoil.engine.server import Server
from counterfoil.engine.status import answer_status, status_definition
from counterfoil.errors import CounterfoilError
from counterfoil.operations.conditions import StopReason
from counterfoil.presentation import answers
from counterfoil.presentation.answers import Answer
from counterfoil.sources.interface import Caller, ListedTool, SourceError

log = logging.getLogger(__name__)

# Once one server has listed its tools, the others get this long. They are announced when they come.
STRAGGLER_WAIT_S = 4.0
_MAX_CALLERS = 256
_DEFAULT_NAMING = Naming()


class Offer(msgspec.Struct, frozen=True):
    """A tool as callers see it. The status tool has no server."""

    name: str
    definition: bytes
    server: Server | None = None
    tool: ListedTool | None = None


class _LateError(SourceError):
    """The server has neither listed its tools nor failed."""


class _Deferred:
    """A call that needs some work before the engine can take it, or that is answered here."""

    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None
        self.waiter: Stoppable | None = None

    @property
    def operation_id(self) -> str | None:
        return None if self.waiter is None else self.waiter.operation_id

    def delivered(self) -> None:
        if self.waiter is not None:
            self.waiter.delivered()

    def stop(self, reason: StopReason = "stop") -> None:
        if self.waiter is not None:
            self.waiter.stop(reason)
        elif self.task is not None:
            self.task.cancel()


class Toolbox:
    def __init__(
        self, engine: Engine, servers: Iterable[Server], naming: Naming = _DEFAULT_NAMING
    ) -> None:
        self.engine = engine
        self.naming = naming
        self.servers: list[Server] = []
        self.failures: dict[str, SourceError] = {}
        """Why a server's tools were missing from the latest listing, by its name."""
        self.on_late_tools: Callable[[], None] | None = None
        """Called when a server that a listing did not wait for has come up, or has failed to."""
        self.has_siblings = False
        """The caller's other servers have gateways of their own, as after `wrap`."""
        self._prefixes: dict[Server, str] = {}
        self._offers: dict[Caller, dict[str, Offer]] = {}
        self._discoveries: dict[tuple[Server, Caller], asyncio.Task[None]] = {}
        self._late: set[Server] = set()
        self._background = Background()
        self.set_servers(servers)

    def set_servers(self, servers: Iterable[Server], naming: Naming | None = None) -> None:
        """Replace the servers. Calls under way go on, and no source is closed."""
        previous, self.servers = self.servers, list(servers)
        self.naming = naming or self.naming
        prefixed = len(self.servers) > 1 or self.naming.always_prefix
        self._prefixes = {
            server: prefix_of(server.name)
            if prefixed and server.name not in self.naming.unprefixed
            else ""
            for server in self.servers
        }
        for server in previous:
            if server not in self._prefixes:
                self.engine.detach(server)
                self.failures.pop(server.name, None)
                self._late.discard(server)
        for (server, _), discovery in self._discoveries.items():
            if server not in self._prefixes:
                discovery.cancel()
        for server in self.servers:
            self.engine.attach(server)
        self._offers.clear()

    async def list_tools(self, caller: Caller) -> list[Offer]:
        """A server that cannot list its tools keeps those of its last whole listing."""
        discoveries = {self._discover(server, caller): server for server in self._reached(caller)}
        waiting = {task for task, server in discoveries.items() if server not in self._late}
        while waiting and not self._has_tools(caller):
            _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        if waiting:
            _, waiting = await asyncio.wait(waiting, timeout=STRAGGLER_WAIT_S)
        for task in waiting:
            server = discoveries[task]
            self._late.add(server)
            self._fail(server, _LateError(f"'{server.name}' has not listed its tools yet"))
        return list(self._index(caller).values())

    def _reached(self, caller: Caller) -> list[Server]:
        """A server is not even started for a caller who has nothing on it."""
        return [each for each in self.servers if self.engine.rights(caller, each.name).reaches]

    def starting(self) -> tuple[str, ...]:
        """The prefixes of the servers that the latest listing did not wait for."""
        late = (each for each in self._late if isinstance(self.failures.get(each.name), _LateError))
        return tuple(self._prefixes[server] for server in late)

    def find(self, name: str, caller: Caller) -> Offer | None:
        """The tool on offer under this name, by what has been discovered so far. Makes no I/O."""
        offer = self._offers.get(caller, {}).get(name)
        if offer is not None and offer.server is not None and offer.tool is not None:
            tools = offer.server.source.snapshot(caller)
            if tools is None or tools.get(offer.tool.name) is offer.tool:
                return offer
        return self._index(caller).get(name)

    def submit(self, call: Call, deliver: Callable[[Answer], None]) -> Stoppable:
        """Start a call by its offered name. See `Engine.submit`."""
        offer = self._offers.get(call.caller, {}).get(call.tool)
        if offer is None or offer.server is None or offer.tool is None:
            deferred = _Deferred()
            deferred.task = self._background.start(self._route(call, deliver, deferred))
            return deferred
        if offer.tool.name != call.tool:
            call = msgspec.structs.replace(call, tool=offer.tool.name)
        return self.engine.submit(offer.server, call, deliver)

    async def call(self, call: Call) -> Answer:
        return await wait_for_answer(lambda deliver: self.submit(call, deliver))

    async def _route(
        self, call: Call, deliver: Callable[[Answer], None], deferred: _Deferred
    ) -> None:
        try:
            if call.tool == self.naming.status_tool:
                others = self.has_siblings
                deliver(await answer_status(self.engine, self.servers, call, other_servers=others))
            elif (route := await self._find(call.tool, call.caller)) is None:
                advice = "List the tools to see those on offer."
                deliver(answers.invalid(f"Unknown tool: {call.tool[:200]}. {advice}"))
            else:
                call = msgspec.structs.replace(call, tool=route[1])
                deferred.waiter = self.engine.submit(route[0], call, deliver)
        except (CounterfoilError, ValueError) as error:
            deliver(answers.refused(error, error))

    async def _find(self, name: str, caller: Caller) -> tuple[Server, str] | None:
        """A tool that is not listed still goes to its server, which may know better."""
        offer = self._index(caller).get(name)
        candidates = [server for server in self.servers if name.startswith(self._prefixes[server])]
        may_be_shortened = len(name) == self.naming.max_length or len(candidates) != 1
        if offer is None and may_be_shortened:
            unknown = [
                self._discover(server, caller)
                for server in self._reached(caller)
                if server.source.snapshot(caller) is None
                and name.startswith(self._prefixes[server][:8])
            ]
            if unknown:
                await asyncio.wait(unknown)
            offer = self._index(caller).get(name)
        if offer is not None and offer.server is not None and offer.tool is not None:
            return offer.server, offer.tool.name
        candidates = [server for server in candidates if server in self._prefixes]
        if not candidates:
            return await self._find_for_app(name, caller)
        server = max(candidates, key=lambda server: len(self._prefixes[server]))
        tool = name.removeprefix(self._prefixes[server])
        return None if server.policy_for(tool, caller).hide else (server, tool)

    async def _find_for_app(self, name: str, caller: Caller) -> tuple[Server, str] | None:
        """An MCP App was written for its own server, so it calls a tool without our prefix."""
        if any(server.source.snapshot(caller) is None for server in self._reached(caller)):
            await self.list_tools(caller)
        servers = [
            offer.server
            for offer in self._index(caller).values()
            if offer.server and offer.tool and offer.tool.name == name and _is_for_apps(offer.tool)
        ]
        return (servers[0], name) if len(servers) == 1 else None

    def _has_tools(self, caller: Caller) -> bool:
        remote = [server for server in self.servers if server.name not in self.naming.unprefixed]
        return len(remote) > 1 and any(server.source.snapshot(caller) for server in remote)

    def _discover(self, server: Server, caller: Caller) -> asyncio.Task[None]:
        async def discover() -> None:
            try:
                await server.source.discover(caller)
            except SourceError as error:
                is_news = isinstance(self.failures.get(server.name), _LateError)
                self._fail(server, error)
            else:
                is_news = server in self._late
                self.failures.pop(server.name, None)
                self._late.discard(server)
            if is_news and self.on_late_tools is not None:
                self.on_late_tools()

        key = server, caller
        if key not in self._discoveries or self._discoveries[key].done():
            task = self._discoveries[key] = self._background.start(discover())
            task.add_done_callback(
                lambda _: self._discoveries.get(key) is task and self._discoveries.pop(key)
            )
        return self._discoveries[key]

    def _fail(self, server: Server, error: SourceError) -> None:
        if str(self.failures.get(server.name)) != str(error):
            log.warning("%s: %s%s", server.name, error, f"\n{error.hint}" if error.hint else "")
        self.failures[server.name] = error

    def _index(self, caller: Caller) -> dict[str, Offer]:
        offers: dict[str, Offer] = {}
        status, limit = self.naming.status_tool, self.naming.max_length
        for server, prefix in self._prefixes.items():
            tools: Mapping[str, ListedTool] = server.source.snapshot(caller) or {}
            may_call = self.engine.rights(caller, server.name).may_call
            for tool in tools.values():
                if server.treatment_of(tool.name, tool).policy.hide or not may_call(tool.name):
                    continue
                name = offered_name(server.name, tool.name, prefix, limit)
                if name in offers or name == status or self._is_anothers(name, server):
                    name = distinct_name(server.name, tool.name, prefix, limit)
                offers[name] = Offer(name, _renamed(tool, name), server, tool)
        if status is not None:
            offers[status] = Offer(status, status_definition(status))
        if len(self._offers) >= _MAX_CALLERS:
            self._offers.clear()
        self._offers[caller] = offers
        return offers

    def _is_anothers(self, name: str, server: Server) -> bool:
        """Another server could have this name. Judged by prefix, so it holds while that is down."""
        own = self._prefixes[server]
        position = self.servers.index(server)
        return any(
            name.startswith(prefix) and (len(prefix), -index) > (len(own), -position)
            for index, prefix in enumerate(self._prefixes.values())
            if prefix and own
        )


def _is_for_apps(tool: ListedTool) -> bool:
    match rawjson.loads(tool.definition):
        case {"_meta": {"ui": {"visibility": [*visibility]}}}:
            return "app" in visibility
        case {"_meta": {"ui": {}}}:  # The default visibility is both the model and apps.
            return True
    return False


def _renamed(tool: ListedTool, name: str) -> bytes:
    if name == tool.name:
        return tool.definition
    return rawjson.dumps({**rawjson.members(tool.definition), "name": name})
