"""Where an MCP server is and how to reach it. Neither a repr nor an identity shows a secret."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from counterfoil import rawjson
from counterfoil.ledger.variables import credential_variables
from counterfoil.sources.mcp.redaction import names_tenant, scrub, scrub_arguments, scrub_value

STARTUP_SECONDS = 60.0
"""A first `npx` or `uvx` run downloads the server before it can answer."""

# Each holds a secret of ours, or says where one is. A provider's URL may have a key in it.
_NEVER_INHERITED = (
    "COPILOT_CONNECTION_TOKEN",
    "COPILOT_PROVIDER_",
    "COPILOT_SDK_AUTH_TOKEN",
    "COUNTERFOIL_TOKEN_KEY",
)


class StdioEndpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A server that runs as our child process."""

    command: str
    args: tuple[str, ...] = ()
    env: Mapping[str, str | None] = {}
    """Added to our own environment. None removes a variable."""
    cwd: str | None = None
    startup_seconds: float = STARTUP_SECONDS
    withheld: frozenset[str] = frozenset()
    """Further variables of ours that the child must not inherit, such as callers' tokens."""

    def __repr__(self) -> str:
        return f"StdioEndpoint({self.label!r})"

    @property
    def label(self) -> str:
        """Names it in messages."""
        return scrub(self.command)

    @property
    def identity(self) -> str:
        """A digest of the command, arguments, directory and settings, without their secrets."""
        settings = {name: value and scrub_value(name, value) for name, value in self.env.items()}
        directory = str(Path(self.cwd or ".").resolve())
        return _digest([self.label, scrub_arguments(self.args), directory, settings])

    def environment(self) -> dict[str, str]:
        """The child's environment: ours without our own secrets, then what is configured."""
        inherited = {
            name: value for name, value in os.environ.items() if not self._keeps(name, value)
        }
        merged = {**inherited, **self.env}
        return {name: value for name, value in merged.items() if value is not None}

    def _keeps(self, name: str, value: str) -> bool:
        is_ours = name.startswith("COUNTERFOIL_") and scrub_value(name, value) != value
        withheld = self.withheld | credential_variables
        return is_ours or name.startswith(_NEVER_INHERITED) or name in withheld


class HttpEndpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A server at a URL."""

    url: str
    headers: Mapping[str, str] = {}
    transport: Literal["auto", "http", "sse"] = "auto"
    """`auto` tries streamable HTTP and falls back to legacy SSE."""
    startup_seconds: float = STARTUP_SECONDS

    def __repr__(self) -> str:
        return f"HttpEndpoint({self.label!r})"

    @property
    def label(self) -> str:
        """Names it in messages: only the origin, since some services put a token in the path."""
        try:
            parts = urlsplit(self.url)
        except ValueError:
            return "an invalid URL"
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    @property
    def identity(self) -> str:
        """A digest of the URL without its secrets, and of the headers that choose a tenant."""
        tenant = {
            name.lower(): scrub(value) for name, value in self.headers.items() if names_tenant(name)
        }
        return _digest([scrub(self.url), *([tenant] if tenant else [])])


Endpoint = StdioEndpoint | HttpEndpoint


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(rawjson.canonical(rawjson.dumps(parts))).hexdigest()[:32]
