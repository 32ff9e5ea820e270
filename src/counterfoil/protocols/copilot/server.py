"""The handshake, and the methods that belong to no session."""

from typing import Any

from counterfoil.protocols.copilot.base import Confidential, Message


class ConnectParams(Confidential):
    token: str | None = None


class ConnectResult(Message):
    ok: bool
    protocol_version: int
    version: str


class PingParams(Message):
    message: str | None = None


class PingResult(Message):
    message: str
    timestamp: str | int
    """RFC 3339. Unix milliseconds for the older clients that never call `connect`."""
    protocol_version: int


class StatusResult(Message):
    version: str
    protocol_version: int


class AuthStatusResult(Message):
    is_authenticated: bool
    status_message: str | None = None


class Model(Message):
    id: str
    name: str
    capabilities: dict[str, Any]

    @classmethod
    def named(cls, name: str) -> "Model":
        return cls(name, name, {"supports": {}, "limits": {}})


class ModelList(Message):
    models: list[Model]
