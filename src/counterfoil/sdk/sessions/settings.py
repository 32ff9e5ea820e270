"""Turns a session's options into the parameters of create and resume."""

import inspect
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

import msgspec

from counterfoil.operations.policy_reader import suggest
from counterfoil.protocols.copilot import mcp, sessions
from counterfoil.protocols.copilot.hooks import HookType
from counterfoil.sdk.sessions.options import ManagedServer, Model, Servers, SessionOptions
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.function_tool import FunctionTool


def check_options(options: SessionOptions) -> None:
    """Raises `UsageError` for options that cannot work."""
    if not isinstance(options, SessionOptions):
        raise UsageError("A session takes SessionOptions(model=..., tools=...).")
    if not isinstance(options.tools, Iterable):
        raise UsageError("tools takes a list, such as [create_ticket].")
    servers = options.servers or Servers()
    if not isinstance(servers, Servers):
        raise UsageError('servers takes Servers, such as Servers(mcp={"desk": {"url": ...}}).')
    if not all(isinstance(entry, Mapping) for entry in servers.mcp.values()):
        raise UsageError('Each entry of mcp is a mapping, such as {"url": ...}.')
    for server in servers.managed.values():
        if not isinstance(server, ManagedServer) or isinstance(server.tools, str):
            raise UsageError("Each entry of managed is a ManagedServer(url, tools=[...]).")
    if servers.managed and servers.refresh_headers is None:
        raise UsageError("Managed servers need Servers(refresh_headers=...) for their headers.")
    functions = {
        name: getattr(options, name) for name in ("permit", "ask_user", "elicit", "on_event")
    }
    functions |= {"refresh_headers": servers.refresh_headers, "sign_in": servers.sign_in}
    for name, function in (functions | _hooks_of(options)).items():
        if function is not None and not callable(function):
            raise UsageError(f"{name} takes a function, or None.")
    if inspect.iscoroutinefunction(options.on_event):
        raise UsageError("on_event must not be async. Use `async for event in session.events()`.")


def _hooks_of(options: SessionOptions) -> dict[str, Any]:
    """A hook with a mistyped name would never be called, and it may be a guard."""
    if not isinstance(options.hooks or {}, Mapping):
        raise UsageError('hooks takes a mapping, such as {"preToolUse": check}.')
    for name in options.hooks or {}:
        if name not in get_args(HookType):
            raise UsageError(f"There is no hook {name!r}; {suggest(str(name), get_args(HookType))}")
    return dict(options.hooks or {})


def settings_of(
    session_id: str, options: SessionOptions, tools: Mapping[str, FunctionTool[..., Any]]
) -> sessions.SessionSettings:
    servers = options.servers or Servers()
    settings = sessions.SessionSettings(
        session_id=session_id,
        streaming=options.streaming,
        tools=[_definition(name, tool) for name, tool in tools.items()],
        request_permission=options.permit is not None,
        request_user_input=options.ask_user is not None,
        request_elicitation=options.elicit is not None,
        hooks=bool(options.hooks),
        counterfoil=sessions.OwnSettings(
            principal=options.principal,
            servers=dict(servers.policy) if options.servers else None,
            approve_all=options.permit is None,
            host_timeout_ms=milliseconds(options.host_timeout, "host_timeout"),
            max_rounds=options.max_rounds,
            headers_timeout_ms=milliseconds(servers.headers_timeout, "headers_timeout"),
            pending_timeout_ms=1,  # Our handlers end with their connection, so none will answer.
        ),
    )
    if options.max_result_bytes is not None:
        settings.large_output = sessions.LargeOutput(True, options.max_result_bytes)
    if options.compact_at is not None:
        settings.infinite_sessions = sessions.InfiniteSessions(True, options.compact_at)
    if options.model is not None:
        settings.provider = _provider(options.model)
        settings.model = options.model.name
        settings.reasoning_effort = options.model.reasoning_effort
    if options.instructions is not None:
        settings.system_message = sessions.SystemMessage("append", options.instructions)
    if options.working_directory is not None:
        settings.working_directory = str(Path(options.working_directory).absolute())
    if options.servers is not None:
        settings.mcp_servers = {name: dict(entry) for name, entry in servers.mcp.items()}
        settings.managed_mcp_servers = {
            name: _managed(name, server) for name, server in servers.managed.items()
        }
    return settings


def milliseconds(seconds: float | None, name: str) -> int | None:
    if seconds is None:
        return None
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise UsageError(f"{name} must be a finite number of seconds, zero or more.")
    return math.ceil(seconds * 1000)


def _provider(model: Model) -> sessions.Provider | None:
    if not isinstance(model, Model):
        raise UsageError('model takes a Model, such as Model("gpt-5", base_url=...).')
    if model.api not in ("completions", "responses", "anthropic"):
        raise UsageError("A Model's api is 'completions', 'responses' or 'anthropic'.")
    if model.token is not None and not callable(model.token):
        raise UsageError("token takes a function. Give a fixed one as api_key.")
    if model.base_url is None:
        given = ("api_key", "headers", "max_output_tokens", "max_prompt_tokens", "token")
        if model.api != "completions" or any(getattr(model, name) for name in given):
            raise UsageError("A Model with more than a name and a reasoning_effort needs base_url.")
        return None
    return sessions.Provider(
        model.base_url,
        api_key=model.api_key,
        headers=dict(model.headers or {}),
        max_output_tokens=model.max_output_tokens,
        max_prompt_tokens=model.max_prompt_tokens,
        type="anthropic" if model.api == "anthropic" else None,
        wire_api="responses" if model.api == "responses" else None,
        has_bearer_token_provider=model.token is not None,
    )


def _managed(name: str, server: ManagedServer) -> mcp.ManagedServer:
    return mcp.ManagedServer(
        display_name=server.display_name or name,
        url=server.url,
        tools=None if server.tools is None else list(server.tools),
        timeout=milliseconds(server.timeout, "timeout"),
        headers_refresh_ttl_ms=milliseconds(server.headers_ttl, "headers_ttl"),
    )


def _definition(name: str, tool: FunctionTool[..., Any]) -> sessions.ToolDefinition:
    policy = {key: _as_in_a_config(value) for key, value in tool.policy.items()}
    return sessions.ToolDefinition(
        name, tool.description, tool.input_schema, metadata={"counterfoil": policy}
    )


def _as_in_a_config(value: object) -> object:
    if value is None or value == math.inf:
        return "forever"
    plain = msgspec.to_builtins(value)
    if isinstance(plain, dict):
        return {key: part for key, part in plain.items() if part is not None}
    return plain
