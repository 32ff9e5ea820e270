"""What all sessions of one service share, and what they need from the reader of configs."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

import msgspec

from counterfoil.connectors.settings import ConnectorSettings
from counterfoil.credentials.interface import HeaderProvider
from counterfoil.engine import Engine, Naming
from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sessions.model import Models
from counterfoil.sources.mcp.source import McpSource

log = logging.getLogger(__name__)

T = TypeVar("T")


class Recipe(msgspec.Struct, frozen=True):
    """How to make one MCP server."""

    settings: object
    """Equal for two recipes that make the same server."""
    policy: ServerPolicy
    origin: str | None
    personal: bool
    """Its host gave it credentials, which may be one user's."""
    build: Callable[[HeaderProvider | None], McpSource]


class Plan(msgspec.Struct, frozen=True):
    """A session's MCP servers: the runtime's own, then those that its host gave."""

    recipes: Mapping[str, Recipe]
    broken: Mapping[str, str]
    policy_for: Callable[[str, ServerPolicy], ServerPolicy]
    """Lays the host's policy, then the operator's, over that of a server made elsewhere."""


class ServerFactory(Protocol):
    @property
    def naming(self) -> Naming: ...

    @property
    def connectors(self) -> ConnectorSettings | None: ...

    def plan(
        self, entries: Mapping[str, Any], directory: str | None, policy: Mapping[str, Any]
    ) -> Plan:
        """Read `mcpServers` entries and policy by server. Nothing is started.

        A bad entry breaks that server alone. A bad policy raises `CounterfoilError`.
        """


class Shared:
    def __init__(self, engine: Engine, factory: ServerFactory) -> None:
        self.engine = engine
        self.ledger: Ledger = engine.ledger
        self.factory = factory
        self.models = Models()
        self.closing = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that must finish, whether or not anybody still waits for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, CounterfoilError):
            log.error("A session's task failed", exc_info=error)
