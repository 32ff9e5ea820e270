"""Connectors: OAuth-protected servers from a catalog. Experimental. No message has a credential."""

from typing import Literal

from counterfoil.protocols.copilot.base import Confidential, Message, SessionParams

Availability = Literal["enabled", "disabled", "unavailable"]
ConnectorState = Literal["not_connected", "pending", "connected", "error", "unknown"]
RuntimeServerStatus = Literal["connected", "failed", "needs_auth", "pending", "disabled", "stopped"]


class Capabilities(Message):
    api_version: int
    availability: Availability
    consent_continuation: bool
    opaque_account_selection: bool
    max_poll_attempts: int
    max_poll_interval_ms: int
    max_deadline_ms: int


class Connector(Message):
    name: str
    display_name: str
    status: ConnectorState
    runtime_server_ids: list[str]
    description: str | None = None


class Catalog(Message):
    revision: int
    refreshed_at_ms: int
    connectors: list[Connector]


class RuntimeServer(Message):
    runtime_server_id: str
    connector_name: str
    status: RuntimeServerStatus


class Status(Message):
    api_version: int
    availability: Availability
    runtime_servers: list[RuntimeServer]
    pending_connections: int
    account_id: str | None = None
    catalog: Catalog | None = None


class AccountParams(SessionParams):
    account_id: str


class ConnectorParams(AccountParams):
    connector_name: str


class ConsentReturn(Confidential):
    callback_url: str
    """Where the browser came back to, with its query, if that was the application's address."""


class ContinueParams(SessionParams):
    continuation_id: str
    max_attempts: int
    poll_interval_ms: int
    deadline_ms: int
    counterfoil: ConsentReturn | None = None


class ReconcileParams(AccountParams):
    refresh_catalog: bool | None = None
    force_connector_name: str | None = None


class ConnectorResult(Message):
    """`connected` has a status, `consent_required` a URL and an id, `pending` an id."""

    kind: Literal["connected", "consent_required", "pending"]
    status: Status | None = None
    consent_url: str | None = None
    continuation_id: str | None = None


class DisconnectResult(Message):
    disconnected: bool
    status: Status
