"""The servers behind the gateway, and what they add up to. A slow one never holds up the rest."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from counterfoil import rawjson
from counterfoil.app.assembly import Assembly
from counterfoil.background import Background
from counterfoil.config.review import review_access
from counterfoil.engine import Engine, Server
from counterfoil.operations.access import Rights
from counterfoil.operations.policy import ServerPolicy
from counterfoil.protocols.mcp.translation import capabilities_for
from counterfoil.sources.interface import Caller, SourceError
from counterfoil.sources.mcp.source import McpSource
from counterfoil.sources.mcp.status import Description
from counterfoil.version import __version__

logger = logging.getLogger(__name__)

T = TypeVar("T")

SERVER_INFO = rawjson.dumps({"name": "counterfoil", "version": __version__})

PATIENCE_SECONDS = 3.0
"""How long one of several servers may keep a greeting or a list waiting. Later, it is announced."""
SOLE_PATIENCE_SECONDS = 20.0
"""The only server delays nobody else, but clients give up on a handshake after 30 seconds."""

_ASSUMED: dict[str, Any] = {
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}
"""What is offered for a server that has not said. A legacy caller is told only once."""
_ROUTABLE = frozenset({*_ASSUMED, "tools", "tasks", "extensions"})
"""With several servers, a capability that we do not know would lead to no server."""


class Upstream(NamedTuple):
    name: str
    source: McpSource
    server: Server
    engine: Engine

    @property
    def policy(self) -> ServerPolicy:
        return self.server.policy

    def rights(self, caller: Caller) -> Rights:
        return self.engine.rights(caller, self.name)

    async def admit(self, caller: Caller, method: str, tool: str | None = None) -> None:
        await self.engine.admit_request(self.server, caller, method, tool)


class _Connecting(NamedTuple):
    task: "asyncio.Task[Description | None]"
    began: float


def explain(cause: BaseException) -> str:
    hint = cause.hint if isinstance(cause, SourceError) else None
    return f"{cause}\n{hint}" if hint else str(cause)


class Directory:
    """`on_late` is called when a server turns up for a caller who was answered without it."""

    def __init__(self, assembly: Assembly, on_late: Callable[[Caller], None]) -> None:
        self._assembly = assembly
        self._on_late = on_late
        self._connecting: dict[tuple[McpSource, Caller], _Connecting] = {}
        self._missed: set[tuple[McpSource, Caller]] = set()
        self._failed: set[McpSource] = set()
        self.background = Background()
        self.refresh()

    def refresh(self) -> None:
        self.upstreams = [
            Upstream(server.source.name, server.source, server, self._assembly.engine)
            for server in self._assembly.servers
            if isinstance(server.source, McpSource)
        ]
        is_alone = len(self.upstreams) == 1 and not self._assembly.toolbox.naming.always_prefix
        self.sole = self.upstreams[0] if is_alone else None
        self.broken = dict(self._assembly.config.broken)
        self._patience = SOLE_PATIENCE_SECONDS if self.sole else PATIENCE_SECONDS
        self._failed &= {upstream.source for upstream in self.upstreams}
        self._unreviewed = list(self.upstreams)

    def review_access(self, caller: Caller) -> None:
        """Warn once of each name in `access` that is no tool of a server that has listed them."""
        if (access := self._assembly.config.options.access) is None:
            return
        for upstream in self._unreviewed[:]:
            if tools := upstream.source.snapshot(caller):
                self._unreviewed.remove(upstream)
                for finding in review_access(access, upstream.name, tools):
                    logger.warning("%s: %s", upstream.name, finding.message)

    def named(self, name: str) -> Upstream | None:
        return next((upstream for upstream in self.upstreams if upstream.name == name), None)

    def reached_by(self, caller: Caller) -> list[Upstream]:
        return [upstream for upstream in self.upstreams if upstream.rights(caller).reaches]

    def sole_for(self, caller: Caller) -> Upstream | None:
        """The only server, if its own lists may be shown to this caller as they are."""
        return self.sole if self.sole and self.sole.rights(caller).is_whole else None

    async def describe(self, caller: Caller) -> list[tuple[Upstream, Description]]:
        """The servers that answer in time. One that has kept us waiting is not waited for again."""
        connecting = [
            (each, self._connect(each.source, caller)) for each in self.reached_by(caller)
        ]
        for upstream, (task, began) in connecting:
            left = began + self._patience - task.get_loop().time()
            has_failed = upstream.source in self._failed and not self.sole
            if not task.done():
                await asyncio.wait([task], timeout=0 if has_failed else max(left, 0))
        described = []
        for upstream, (task, _) in connecting:
            if not task.done():
                self._missed.add((upstream.source, caller))
            elif not task.cancelled() and (description := task.result()):
                described.append((upstream, description))
        return described

    def _connect(self, source: McpSource, caller: Caller) -> _Connecting:
        if (source, caller) not in self._connecting:
            task = self.background.start(self._describe(source, caller))
            task.add_done_callback(partial(self._connected, source, caller))
            self._connecting[source, caller] = _Connecting(task, task.get_loop().time())
        return self._connecting[source, caller]

    async def _describe(self, source: McpSource, caller: Caller) -> Description | None:
        try:
            description = await source.describe(caller)
        except SourceError:  # the listing of its tools reports the cause
            self._failed.add(source)
            return None
        self._failed.discard(source)
        return description

    def _connected(
        self, source: McpSource, caller: Caller, task: "asyncio.Task[Description | None]"
    ) -> None:
        del self._connecting[source, caller]
        if (source, caller) in self._missed:
            self._missed.remove((source, caller))
            if not task.cancelled() and task.result():
                self._on_late(caller)

    async def in_time(self, requests: Mapping[str, Coroutine[Any, Any, T]]) -> list[T]:
        """What each server, by name, answers in time. The others are logged and left out."""
        patience = self._patience
        waits = [asyncio.wait_for(request, patience) for request in requests.values()]
        outcomes = await asyncio.gather(*waits, return_exceptions=True)
        answers = []
        for name, outcome in zip(requests, outcomes, strict=True):
            if isinstance(outcome, TimeoutError):
                logger.warning("%s: did not answer within %g seconds", name, patience)
            elif isinstance(outcome, BaseException):
                logger.warning("%s: %s", name, explain(outcome))
            else:
                answers.append(outcome)
        return answers

    async def greeting(self, caller: Caller) -> dict[str, Any]:
        """The capabilities and instructions, for `initialize` and `server/discover`."""
        described = await self.describe(caller)
        offers = [
            capabilities_for(caller.protocol_version, said.version, said.capabilities)
            for _, said in described
        ]
        if len(described) < len(self.reached_by(caller)):
            offers.append(_ASSUMED)
        capabilities = _merged([{"tools": {"idempotency": {}}}, *offers])
        if not self.sole:
            capabilities = {k: v for k, v in capabilities.items() if k in _ROUTABLE}
        # Whatever the servers say, a reload of the config changes our lists.
        for kind in capabilities.keys() & {"tools", "prompts", "resources"}:
            capabilities[kind] = _merged([capabilities[kind], {"listChanged": True}])
        instructions = "\n\n".join(
            said.instructions if self.sole else f"# {upstream.name}\n\n{said.instructions}"
            for upstream, said in described
            if said.instructions
        )
        return {"capabilities": capabilities} | (
            {"instructions": instructions} if instructions else {}
        )


def _merged(offers: Iterable[object]) -> dict[str, Any]:
    """Everything that any of them offers."""
    merged: dict[str, Any] = {}
    for offer in offers:
        for name, value in offer.items() if isinstance(offer, dict) else ():
            if isinstance(value, dict):
                merged[name] = _merged([merged.get(name), value])
            elif not merged.get(name):
                merged[name] = value
    return merged
