"""A session's settings: which are refused, how they combine, and which are stored."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import INVALID_PARAMS, Message, RequestError
from counterfoil.protocols.copilot.sessions import (
    LargeOutput,
    OwnSettings,
    SessionSettings,
    SystemMessage,
)
from counterfoil.sessions.providers import check_provider

M = TypeVar("M", bound=Message)

FORMAT_VERSION = 1
MAX_SESSION_ID_CHARACTERS = 256
# Enough for a handler that waits for a person. A host without a handler stays silent this long.
DEFAULT_HOST_TIMEOUT_MS = 30 * 60 * 1000
# Long agent tasks take dozens of rounds. A model that loops must not spend without end.
DEFAULT_MAX_ROUNDS = 200
# About 13,000 tokens, so that a few results still leave room in the smallest usual window.
DEFAULT_MAX_RESULT_BYTES = 50 * 1024

# Each restricts a session, or moves it elsewhere. Ignoring one would drop a guard.
_GUARDS = {
    "enableFileHooks": "use hooks",
    "hookDirectories": "use hooks",
    "sandboxConfig": "start the runtime itself in a sandbox",
    "sessionLimits": "use counterfoil.maxRounds, or your provider's budget",
    "managedSettings": "use excludedTools, or a policy",
    "enableManagedSettings": "use excludedTools, or a policy",
    "enforceManagedModelDefaults": "name the model",
    "additionalContentExclusionPolicies": "use excludedTools, or a policy",
    "agent": "use systemMessage and availableTools",
    "providers": "give one provider",
    "cloud": "sessions run where the runtime does",
}
# The SDKs send these unasked, or they switch off something that is not here anyway.
_HARMLESS = {
    "traceparent",
    "tracestate",
    "envValueMode",
    "toolFilterPrecedence",
    "includeSubAgentStreamingEvents",
    "customAgentsLocalOnly",
    "skipCustomInstructions",
    "skipEmbeddingRetrieval",
    "embeddingCacheStorage",
    "mcpOAuthTokenStorage",
}

_STORED = (
    "model",
    "reasoning_effort",
    "working_directory",
    "available_tools",
    "excluded_tools",
    "streaming",
    "system_message",
    "default_agent",
    "disabled_mcp_servers",
    "infinite_sessions",
    "large_output",
)

_FOUNDATION = (
    "You are a helpful assistant. A tool result may say that a call is unconfirmed or held: it may"
    " then have taken effect. Tell the user so, and do not try it again in other words."
)


class StoredSettings(Message):
    version: int
    settings: SessionSettings
    had_provider: bool
    scope: str | None = None
    """The id of the session whose calls this one's are compared with: its own, unless a fork."""
    name: str | None = None
    name_was_chosen: bool = False


def unserved_options(params: Mapping[str, Any], served: type[Message]) -> list[str]:
    """The options that are switched on and have no effect. One that is a guard is refused."""
    known = {field.encode_name for field in msgspec.structs.fields(served)} | _HARMLESS
    unserved = [name for name, value in params.items() if name not in known and _is_on(value)]
    for name, instead in _GUARDS.items():
        if name in unserved:
            raise RequestError(
                f"The option '{name}' is not supported by counterfoil, and ignoring it would drop"
                f" a guard. Remove it; {instead}.",
                INVALID_PARAMS,
            )
    return unserved


def _is_on(value: object) -> bool:
    return bool(value) and not (isinstance(value, dict) and value.get("enabled") is False)


def check_session_id(session_id: str) -> str:
    if not (0 < len(session_id) <= MAX_SESSION_ID_CHARACTERS and session_id.isprintable()):
        raise RequestError(
            f"A sessionId must have 1 to {MAX_SESSION_ID_CHARACTERS} printable characters.",
            INVALID_PARAMS,
        )
    return session_id


def check_settings(settings: SessionSettings) -> None:
    if settings.provider is not None:
        check_provider(settings.provider)
    own = settings.counterfoil or OwnSettings()
    for name, number in msgspec.to_builtins(own).items():
        if type(number) is int and not 0 < number < 2**31:
            raise RequestError(f"counterfoil.{name} must be from 1 to {2**31 - 1}.", INVALID_PARAMS)
    if settings.large_output and not 0 <= (settings.large_output.max_size_bytes or 0) < 2**53:
        raise RequestError("largeOutput.maxSizeBytes must be a number of bytes.", INVALID_PARAMS)
    compaction = asdict(settings.infinite_sessions) if settings.infinite_sessions else {}
    if any(type(share) is float and not 0 <= share <= 1 for share in compaction.values()):
        raise RequestError("A threshold of infiniteSessions must be from 0 to 1.", INVALID_PARAMS)
    if own.principal == "":
        raise RequestError("counterfoil.principal must not be empty.", INVALID_PARAMS)
    sections = settings.system_message.sections if settings.system_message else None
    if any(section.action == "transform" for section in (sections or {}).values()):
        raise RequestError(
            "A systemMessage section cannot be a callback here. Give its text.", INVALID_PARAMS
        )


def combine(earlier: SessionSettings, given: SessionSettings) -> SessionSettings:
    """What is given wins. What is absent keeps its value, so that a resume drops no guard."""
    own = _overlay(earlier.counterfoil or OwnSettings(), given.counterfoil or OwnSettings())
    return replace(_overlay(earlier, given), counterfoil=own)


def _overlay(earlier: M, given: M) -> M:
    return replace(earlier, **{k: v for k, v in asdict(given).items() if v is not None})


def to_stored(settings: SessionSettings, *, had_provider: bool) -> StoredSettings:
    """Everything that cannot hold a credential. Tools belong to a connection, and are left out."""
    own = settings.counterfoil or OwnSettings()
    kept = SessionSettings(
        **{name: getattr(settings, name) for name in _STORED},
        counterfoil=replace(
            own, servers=_stored_policy(settings), approve_all=None, pending_timeout_ms=None
        ),
    )
    return StoredSettings(FORMAT_VERSION, kept, had_provider)


def _stored_policy(settings: SessionSettings) -> dict[str, dict[str, Any]] | None:
    """Secrets are left out. `account` is kept, or a resume would use the default login."""
    given = (settings.counterfoil or OwnSettings()).servers or {}
    policy = {server: dict(entry) for server, entry in given.items()}
    for entry in policy.values():
        entry.pop("headers_command", None)
        if isinstance(oauth := entry.get("oauth"), dict):
            entry["oauth"] = {key: value for key, value in oauth.items() if key != "client_secret"}
    return policy or None


def restore(held: SessionSettings, stored: SessionSettings) -> SessionSettings:
    """What is stored wins. A policy that nobody has changed keeps the secrets held in memory."""
    own = stored.counterfoil or OwnSettings()
    if own.servers == _stored_policy(held):
        stored = replace(stored, counterfoil=replace(own, servers=None))
    return combine(held, stored)


def from_stored(data: bytes) -> StoredSettings:
    if rawjson.loads(data).get("version") != FORMAT_VERSION:
        raise RequestError("A newer counterfoil stored this session. Upgrade to resume it.")
    return msgspec.json.decode(data, type=StoredSettings)


def system_prompt(message: SystemMessage | None) -> str:
    """Our own text has no sections, so what a host adds to any of them is appended."""
    if message is None:
        return _FOUNDATION
    if message.mode == "replace":
        return message.content or ""
    sections = (message.sections or {}).values()
    added = [section.content for section in sections if section.action != "remove"]
    return "\n\n".join(text for text in (_FOUNDATION, *added, message.content) if text)


def max_result_bytes(settings: SessionSettings) -> int | None:
    """How much of one tool result the model is shown."""
    large = settings.large_output or LargeOutput()
    return None if large.enabled is False else int(large.max_size_bytes or DEFAULT_MAX_RESULT_BYTES)


def principal_of(settings: SessionSettings) -> str | None:
    return settings.counterfoil.principal if settings.counterfoil else None


def stored_name(data: bytes) -> str | None:
    name = rawjson.loads(data).get("name")
    return name if isinstance(name, str) else None


def stored_directory(data: bytes) -> str | None:
    """Unlike `from_stored` it takes any version, so that one session cannot break a listing."""
    match rawjson.loads(data):
        case {"settings": {"workingDirectory": str(directory)}}:
            return directory
    return None
