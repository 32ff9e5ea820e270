"""The parts of a config once it is read: typed values with every variable filled in.

Whatever may hold a secret stays out of reprs.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from counterfoil.connectors.settings import ConnectorSettings
from counterfoil.credentials.settings import OAuthSettings
from counterfoil.operations.access import Access
from counterfoil.operations.policy import ServerPolicy
from counterfoil.sources.mcp.endpoints import Endpoint
from counterfoil.telemetry.webhook_settings import WebhookSettings
from counterfoil.wire.messages import MAX_MESSAGE_BYTES

Transport = Literal["auto", "http", "sse"]


class _Private(msgspec.Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Credentials(_Private, frozen=True, kw_only=True):
    """Where a remote server's short-lived headers come from."""

    headers_command: str | tuple[str, ...] | None = None
    """A text runs in the shell, a tuple without one."""
    headers_ttl: float | None = None
    directory: Path | None = None
    """Where the command runs."""
    oauth: OAuthSettings | None = None


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    endpoint: Endpoint
    credentials: Credentials = Credentials()
    policy: ServerPolicy = ServerPolicy()
    project: str = ""
    """The file that has the entry. Empty for a server that lasts for one session."""


class JwtOptions(msgspec.Struct, frozen=True, kw_only=True):
    issuer: str
    audience: str
    jwks_url: str
    principal_claim: str = "sub"
    groups_claim: str | None = None


class HttpOptions(_Private, frozen=True, kw_only=True):
    """For `serve --http`."""

    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    tokens: Mapping[str, str] = {}
    """Bearer tokens, by principal."""
    jwt: JwtOptions | None = None
    max_sessions: int = 100
    max_idle_connections: int = 128
    session_idle: float = 3600.0


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    max_message_bytes: int = MAX_MESSAGE_BYTES
    max_in_flight: int = 10_000
    connections_per_principal: int | None = None
    calls_per_principal: int | None = None
    calls_per_minute: int | None = None


class PolicyOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The top-level keys of the policy. Times are in seconds."""

    status_tool: str | None = "counterfoil_status"
    max_tool_name_length: int = 64
    retention: float | None = None
    payload_retention: float | None = None
    drain: float = 10.0
    limits: Limits = Limits()
    http: HttpOptions = HttpOptions()
    access: Access | None = None
    connectors: ConnectorSettings | None = None
    webhook: WebhookSettings | None = None
