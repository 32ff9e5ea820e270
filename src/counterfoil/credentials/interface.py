"""What an HTTP source needs from whoever supplies its credentials.

A provider never sends an MCP request, so whether a call is sent again stays the engine's decision.
"""

from collections.abc import Mapping
from typing import Protocol

from counterfoil.errors import CounterfoilError

Headers = Mapping[str, str]


class CredentialError(CounterfoilError):
    """No credentials could be had, so nothing was sent."""


class AuthorizationRequiredError(CredentialError):
    """A person has to give consent first. The message says how."""


class HeaderProvider(Protocol):
    """Supplies the headers for one server. They win over static ones, not over the transport's."""

    can_widen: bool
    """Whether, after a 403 for missing scopes, it can get a token that has them."""

    def current(self) -> Headers | None:
        """The headers to send now, without I/O, or None if `fetch` is needed.

        It is the same object until a refresh replaces it, and it may be empty.
        """

    async def fetch(self) -> Headers:
        """The current headers, refreshed if need be. Raises `CredentialError`.

        Concurrent callers share one refresh, and cancelling one of them does not end it.
        """

    def rejected(self, headers: Headers, challenge: str | None) -> None:
        """The server refused `headers`, the very object that was handed out: 401, or a scope's 403.

        `challenge` is its `WWW-Authenticate` value. Newer headers are never dropped.
        """
