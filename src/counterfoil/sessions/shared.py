"""What all sessions of one service share, and what they need from the reader of configs."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec

from counterfoil.background import Background
from counterfoil.connectors.settings import ConnectorSettings
from counterfoil.credentials.interface import HeaderProvider
from counterfoil.engine import Engine, Naming
from counterfoil.ledger.interface import Ledger
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sessions.providers import Models
from counterfoil.sources.mcp.source import McpSource


class Blueprint(msgspec.Struct, frozen=True):
    """How to make one MCP server."""

    settings: object
    """Equal for two blueprints that make the same server."""
    policy: ServerPolicy
    origin: str | None
    personal: bool
    """Its host gave it credentials, which may be one user's."""
    may_sign_in: bool
    """Its host named a URL and no credentials, so the host's OAuth handler may supply them."""
    build: Callable[[HeaderProvider | None], McpSource]


class ServerPlan(msgspec.Struct, frozen=True):
    """A session's MCP servers: the runtime's own, then those that its host gave."""

    blueprints: Mapping[str, Blueprint]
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
    ) -> ServerPlan:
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
        self.background = Background()
        """Work that must finish, whether or not anybody still waits for it."""
