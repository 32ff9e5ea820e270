"""The clients attached to one session, and what each brought with it."""

import logging
import re
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from counterfoil.operations.policy import PolicyFields
from counterfoil.operations.policy_reader import PolicyError, read_policy
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.sessions import SessionSettings, ToolDefinition

log = logging.getLogger(__name__)

MAX_INTERESTS = 1000
"""For one client in one session. The SDKs register one or two."""

_TOOL_NAME = re.compile(r"[^\s*?\[\]]{1,256}")

RequestSender = Callable[[str, bytes], Awaitable[bytes]]
"""Sends a client a request, and returns the result. Raises `RpcError` or `PeerClosedError`."""


class SessionClient:
    """One connection, as sessions see it."""

    def __init__(self, on_event: Callable[[bytes], None], request: RequestSender | None) -> None:
        self.on_event = on_event
        self.request = request
        self.gone = False


class Host(msgspec.Struct):
    """What one client brought to one session."""

    tools: dict[str, ToolDefinition]
    policy: dict[str, PolicyFields]
    asks_permission: bool
    approves_all: bool
    interests: dict[str, str] = {}
    """Event types, by handle."""
    gives_tokens: bool = False
    answers_questions: bool = False
    elicits: bool = False
    has_hooks: bool = False
    heard_start: bool = False


def host_from(settings: SessionSettings) -> Host:
    tools: dict[str, ToolDefinition] = {}
    for tool in settings.tools or ():
        if tool.name in tools or not _TOOL_NAME.fullmatch(tool.name):
            raise RequestError(
                f"The tool name {tool.name[:80]!r} is empty, too long, given twice, or has a space"
                " or a wildcard in it.",
                INVALID_PARAMS,
            )
        tools[tool.name] = tool
    policy = {name: _policy_of(name, tool.metadata or {}) for name, tool in tools.items()}
    approves_all = bool(settings.counterfoil and settings.counterfoil.approve_all)
    host = Host(tools, policy, bool(settings.request_permission), approves_all)
    host.gives_tokens = bool(settings.provider and settings.provider.has_bearer_token_provider)
    host.answers_questions = bool(settings.request_user_input)
    host.elicits, host.has_hooks = bool(settings.request_elicitation), bool(settings.hooks)
    return host


def _policy_of(name: str, metadata: dict[str, Any]) -> PolicyFields:
    try:
        return read_policy(metadata.get("counterfoil") or {})
    except PolicyError as error:
        message = f"The metadata.counterfoil of the tool '{name}': {error}"
        raise RequestError(message, INVALID_PARAMS) from None


class Hosts(dict[SessionClient, Host]):
    """In the order of attaching. Where two declare a tool of one name, the later one counts."""

    def broadcast(self, notification: bytes) -> None:
        for client in tuple(self):
            try:
                client.on_event(notification)
            except Exception:
                log.exception("A client's event callback failed")

    def tool(self, name: str) -> ToolDefinition | None:
        return next((h.tools[name] for h in reversed(self.values()) if name in h.tools), None)

    def that(self, can: Callable[[Host], bool]) -> list[SessionClient]:
        return [client for client, host in self.items() if can(host)]

    def need_asking(self) -> bool:
        hosts = self.values()
        return any(h.asks_permission for h in hosts) or not any(h.approves_all for h in hosts)

    def listen_for(self, event_type: str) -> bool:
        return any(event_type in host.interests.values() for host in self.values())

    def register_interest(self, client: SessionClient, event_type: str) -> str:
        interests = self[client].interests
        if len(interests) >= MAX_INTERESTS:
            raise RequestError(f"A client may hold {MAX_INTERESTS} interests. Release some.")
        handle = str(uuid.uuid4())
        interests[handle] = event_type
        return handle
