"""What is known about a server: what it says of itself, and how our connection to it stands."""

from typing import Any, Literal

import msgspec

from counterfoil.credentials.interface import AuthorizationRequiredError
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.exchange import UnauthorizedError

State = Literal["idle", "connecting", "connected", "failed", "needs_auth", "closed"]


class Health(msgspec.Struct, frozen=True):
    state: State
    cause: SourceError | None = None

    @classmethod
    def after(cls, error: SourceError) -> "Health":
        """A provider that merely failed is a failure. Only a person can cure `needs_auth`."""
        needs_person = isinstance(error.__cause__, AuthorizationRequiredError | None)
        needs_auth = needs_person and isinstance(error, UnauthorizedError)
        return cls("needs_auth" if needs_auth else "failed", error)


class Description(msgspec.Struct, frozen=True):
    """A server's answer to `initialize` or `server/discover`."""

    version: str
    capabilities: dict[str, Any]
    instructions: str | None
    info: dict[str, Any]

    def offers(self, capability: str, feature: str) -> bool:
        features = self.capabilities.get(capability)
        return isinstance(features, dict) and features.get(feature) is True

    def has_extension(self, name: str) -> bool:
        extensions = self.capabilities.get("extensions")
        return isinstance(extensions, dict) and name in extensions
