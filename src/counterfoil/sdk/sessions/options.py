"""What an application says about a session, and what its hooks are asked."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from counterfoil.sdk.hooks import Elicitation
from counterfoil.sdk.sessions.events import Event


@dataclass(frozen=True, slots=True)
class Model:
    """A model and its provider. Without `base_url`, the environment names one."""

    name: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    api: Literal["completions", "responses", "anthropic"] = "completions"
    token: Callable[[], str | Awaitable[str]] | None = None
    """Asked for a bearer token before every request, in place of `api_key`. Sync or async."""
    max_prompt_tokens: int | None = None
    """The model's window, by which the conversation is compacted."""


@dataclass(frozen=True, slots=True)
class ManagedServer:
    """A remote MCP server whose headers come from `Servers.refresh_headers`. Experimental."""

    url: str = field(repr=False)
    _: KW_ONLY
    display_name: str | None = None
    tools: Sequence[str] | None = None
    """The only tools to offer. None offers all."""
    timeout: float | None = None
    """Seconds for one call."""
    headers_ttl: float | None = None
    """The most seconds for which one answer of the handler is used."""


@dataclass(frozen=True, kw_only=True, slots=True)
class HeadersRequest:
    server: str
    url: str = field(repr=False)
    reason: str
    """`startup`, `ttl-expired` or `auth-failed`.

    For `sign_in`: `initial`, `refresh`, `reauth` or `upscope`.
    """
    scope: str | None = None
    """For `sign_in`: the scopes that the server asks for."""


@dataclass(frozen=True, slots=True)
class Headers:
    """Headers that are good for `ttl` seconds, and at most for the server's `headers_ttl`."""

    values: Mapping[str, str] = field(repr=False)
    ttl: float | None = None


_HeadersAnswer = Headers | Mapping[str, str] | None
_Values = Mapping[str, Any] | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Servers:
    """A session's MCP servers, beside those in the runtime's config."""

    mcp: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """Entries as under `mcpServers` in a config file. Variables are not expanded."""
    managed: Mapping[str, ManagedServer] = field(default_factory=dict)
    refresh_headers: (
        Callable[[HeadersRequest], _HeadersAnswer | Awaitable[_HeadersAnswer]] | None
    ) = None
    """Sync or async. None as an answer means that there are no headers to add."""
    sign_in: Callable[[HeadersRequest], str | Awaitable[str | None] | None] | None = None
    """Gives the OAuth access token that a server of `mcp` asks for, or None. Sync or async."""
    headers_timeout: float | None = None
    """Seconds that `refresh_headers` may take."""
    policy: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By server, as under `counterfoil.servers` in a config file."""


@dataclass(frozen=True, kw_only=True, slots=True)
class PermissionRequest:
    tool: str
    server: str | None
    """None for a host tool."""
    arguments: Any
    tool_call_id: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionOptions:
    """Credentials and functions are never stored, so a resume is given its options again."""

    model: Model | None = None
    instructions: str | None = None
    tools: Sequence[Callable[..., Any]] = ()
    """Host tools: what `counterfoil.tool` makes, or plain functions."""
    servers: Servers | None = None
    permit: Callable[[PermissionRequest], bool | str | Awaitable[bool | str]] | None = None
    """Asked before each tool call. Only True lets it run; text is a refusal that the model reads.

    Sync or async. Without it, every call may run.
    """
    hooks: Mapping[str, Callable[[dict[str, Any]], _Values | Awaitable[_Values]]] | None = None
    """By the protocol's names, such as `preToolUse`, and with its inputs and outputs."""
    ask_user: Callable[[str, list[str]], str | Awaitable[str]] | None = None
    """Lets the model ask the user. It gets the question and the choices, and returns the answer."""
    elicit: Callable[[Elicitation], _Values | Awaitable[_Values]] | None = None
    """Has the user fill in a server's form, or ours about a held call. None declines."""
    on_event: Callable[[Event], object] | None = None
    """Called on the event loop from the first event on, so it must not block."""
    principal: str | None = None
    """The user that the session acts for. Sessions of one user guard each other's repeats."""
    working_directory: str | os.PathLike[str] | None = None
    streaming: bool = True
    max_rounds: int | None = None
    """How many times the model may be called for one message."""
    host_timeout: float | None = None
    """Seconds that a host tool, a hook or a question may take."""
    compact_at: float | None = None
    """The share of the model's window at which older messages are summarised."""
    max_result_bytes: int | None = None
    """How much of one tool result the model is shown."""
