"""Python functions as a source of tools."""

import asyncio
import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from counterfoil import rawjson
from counterfoil.operations.destinations import Whereabouts
from counterfoil.operations.policy import PolicyFields
from counterfoil.sources.base import BaseSource
from counterfoil.sources.function_context import (
    FUNCTIONS_SERVER,
    FunctionError,
    ToolContext,
    UsageError,
)
from counterfoil.sources.function_run import FunctionRun, RunEnd
from counterfoil.sources.function_tool import KEY_ARGUMENT, FunctionTool
from counterfoil.sources.function_whereabouts import whereabouts_of
from counterfoil.sources.interface import ListedTool, Listener, Reply, ToolRequest
from counterfoil.sources.mcp.redaction import Redactor
from counterfoil.sources.threads import call_sync_or_async

_IDLE_POLL_S = 0.01


def tools_by_name(tools: Iterable[FunctionTool[..., Any]]) -> dict[str, FunctionTool[..., Any]]:
    """The tools, and a hidden one for each lookup."""
    named: dict[str, FunctionTool[..., Any]] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise _name_taken(tool.name)
        if tool.lookup is not None:
            named[tool.lookup_name] = _lookup_tool(tool, tool.lookup)
    return named


class FunctionSource(BaseSource):
    """Each lookup is served as one more tool, which `policies` hides."""

    def __init__(
        self, name: str, variables: Mapping[str, contextvars.Context], program: str = ""
    ) -> None:
        """`variables` has, by operation id, the context variables of whoever started it."""
        self.name = name
        self.identity = f"python functions\0{program}" if program else "python functions"
        self._program = program
        self._variables = variables
        self._functions: dict[str, FunctionTool[..., Any]] = {}
        self._tools: dict[str, ListedTool] = {}
        self._secrets = Redactor().secrets
        self._request_ids = itertools.count(1)
        self._open: set[_FunctionAttempt] = set()

    def add(self, tools: Mapping[str, FunctionTool[..., Any]]) -> None:
        """Serve what `tools_by_name` gave: all of it, or none if a name is taken."""
        if taken := tools.keys() & self._functions.keys():
            raise _name_taken(min(taken))
        self._tools = self._tools | {name: _describe(name, tool) for name, tool in tools.items()}
        self._functions.update(tools)

    @property
    def policies(self) -> dict[str, PolicyFields]:
        """What the functions' authors declared, as the `tools` of a `ServerPolicy`."""
        return {name: tool.policy for name, tool in self._functions.items()}

    def whereabouts(self, tool: str) -> Whereabouts:
        if tool not in self._functions:
            return Whereabouts()
        is_named = bool(self._program) or self.name != FUNCTIONS_SERVER
        return whereabouts_of(self._functions[tool].function, self._program, is_named=is_named)

    def prepare(self, request: ToolRequest, listener: Listener) -> "_FunctionAttempt":
        return _FunctionAttempt(self, request, listener)

    async def idle(self) -> None:
        """Wait until every function has ended, the cancelled ones too."""
        while self._open:
            await asyncio.sleep(_IDLE_POLL_S)

    async def close(self) -> None:
        for attempt in list(self._open):
            attempt.close()
        await asyncio.sleep(0)  # lets the cancelled functions begin their cleanup


class _FunctionAttempt:
    protocol_version = None

    def __init__(self, source: FunctionSource, request: ToolRequest, listener: Listener) -> None:
        self.request_id = next(source._request_ids)
        self._source = source
        self._request = request
        self._listener: Listener | None = listener
        self._loop = asyncio.get_running_loop()
        self._run: FunctionRun | None = None

    def send(self) -> None:
        request = self._request
        tool = self._source._functions.get(request.name)
        if tool is None:
            self._report(RunEnd("not_run", f"There is no function named '{request.name}'."))
            return
        context = ToolContext(
            operation_id=request.operation_id,
            key=str(request.destination_key or request.operation_id),
            principal=request.caller.principal,
            on_progress=self._progress_from_any_thread,
        )
        self._run = FunctionRun(tool, _without_key(request, tool), context, self._report)
        self._source._open.add(self)
        # The engine sends from the context of whichever caller woke it, which must not leak.
        variables = self._source._variables.get(request.operation_id, contextvars.Context())
        self._run.start(variables.copy())

    def cancel(self, reason: str) -> None:
        if self._run is not None:
            self._run.cancel(reason)

    def abandon(self) -> None:
        self._listener = None

    def close(self) -> None:
        self.cancel("shutdown")
        self._report(RunEnd("lost", "counterfoil closed while the function was running."))

    def _report(self, ending: RunEnd) -> None:
        self._source._open.discard(self)
        listener, self._listener = self._listener, None
        if listener is None:
            return
        secrets = self._source._secrets
        if ending.kind == "result":
            listener.replied(Reply("result", ending.as_mcp_result(), secrets=secrets))
        elif ending.kind == "failed":
            listener.replied(Reply("tool_error", ending.as_mcp_result(), secrets=secrets))
        elif ending.kind == "cancelled":
            listener.ended()
        else:
            cause = FunctionError(ending.text)
            cause.__cause__ = ending.error
            if ending.kind == "not_run":
                listener.refused(cause, retry=False)
            else:
                listener.lost(cause)

    def _progress_from_any_thread(
        self, done: float, total: float | None, message: str | None
    ) -> None:
        params = rawjson.dumps({"progress": done, "total": total, "message": message})
        with contextlib.suppress(RuntimeError):  # the loop has closed under a thread that runs on
            self._loop.call_soon_threadsafe(self._notify_progress, params)

    def _notify_progress(self, params: bytes) -> None:
        channel = self._listener.channel if self._listener is not None else None
        if channel is not None:
            channel.notify("notifications/progress", params)


def _name_taken(name: str) -> UsageError:
    return UsageError(f"Two tools are named '{name}'. Give one another name=.")


def _without_key(request: ToolRequest, tool: FunctionTool[..., Any]) -> bytes | None:
    if request.arguments is None or tool.policy.get("key_argument") != KEY_ARGUMENT:
        return request.arguments
    arguments = rawjson.members(request.arguments)
    arguments.pop(KEY_ARGUMENT, None)
    return rawjson.dumps(arguments)


def _lookup_tool(
    tool: FunctionTool[..., Any], lookup: Callable[[str], object]
) -> FunctionTool[..., Any]:
    async def look_up(key: str) -> dict[str, object]:
        found = await call_sync_or_async(lookup, key)
        if found:
            return {"found": True, "result": found}
        return {"found": False, "fenced": tool.fences}

    hidden: FunctionTool[..., Any] = FunctionTool(look_up)
    hidden.name = tool.lookup_name
    hidden.policy = {"hide": True}
    return hidden


def _describe(name: str, tool: FunctionTool[..., Any]) -> ListedTool:
    definition = {"name": name, "description": tool.description, "inputSchema": tool.input_schema}
    return ListedTool(
        name, rawjson.dumps(definition), read_only_hint=tool.policy.get("effect") == "read"
    )
