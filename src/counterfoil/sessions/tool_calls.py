"""The tool calls of one model answer, run side by side on callbacks, with no task for each.

After `stop`, nothing more is submitted and no answer is heard. `results.repair` does the rest.
"""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.engine import Call, Stoppable, StopReason
from counterfoil.operations.policy_reader import suggest
from counterfoil.presentation.answers import Answer
from counterfoil.protocols.copilot.events import (
    CallNotes,
    RequestedTool,
    ToolComplete,
    ToolProgress,
    ToolStart,
)
from counterfoil.protocols.copilot.tools import McpPermission, PermissionResult, ToolPermission
from counterfoil.rawjson import Raw
from counterfoil.sessions.channel import SessionChannel
from counterfoil.sessions.model import ModelCall
from counterfoil.sessions.permissions import APPROVED, CANCELLED, NOBODY_ANSWERED
from counterfoil.sessions.results import not_run, result_of
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import SessionTool
from counterfoil.sources.host import HOST, host_extra

# Beyond this, some clients cannot read the event that carries the arguments.
MAX_ARGUMENT_DEPTH = 100

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
# A fraction is kept as it was written, so that no digit is rounded away.
_read_arguments = msgspec.json.Decoder(
    dict[str, Any], float_hook=lambda text: Raw(text.encode())
).decode


def request_for(call: ModelCall, call_id: str, operation_id: str) -> RequestedTool:
    """Arguments that are not a JSON object are kept as their text, and the call is never made."""
    arguments: Any
    try:
        arguments = _read_arguments(call.arguments.strip() or "{}")
    except (msgspec.DecodeError, RecursionError):
        arguments = call.arguments
    if _nests_deeper(arguments, MAX_ARGUMENT_DEPTH):
        arguments = call.arguments
    return RequestedTool(call_id, call.name, arguments, CallNotes(operation_id, call.extra_content))


def _nests_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(child, levels - 1) for child in children)


class ToolCalls:
    def __init__(
        self,
        session: SessionState,
        requests: list[RequestedTool],
        offered: Mapping[str, SessionTool],
        traceparent: str | None,
    ) -> None:
        self.ends_turn = False
        """A tool that its host marked as terminal has succeeded."""
        self._session = session
        self._requests = requests
        self._offered = offered
        self._traceparent = traceparent
        self._unanswered = len(requests)
        self._waiters: dict[str, Stoppable] = {}
        self._stopped = False
        self._done = asyncio.Event()

    async def run(self) -> None:
        for request in self._requests:
            self._begin(request)
        await self._done.wait()

    def stop(self, reason: StopReason) -> None:
        self._stopped = True
        self._session.permissions.end_all(CANCELLED)
        waiters, self._waiters = self._waiters, {}
        for call_id, waiter in waiters.items():
            place = self._session.conversation.unanswered[call_id]
            # A call that joined an identical one shares that one's fate.
            place.operation_id = waiter.operation_id or place.operation_id
            waiter.stop(reason)

    def _begin(self, request: RequestedTool) -> None:
        session, tool = self._session, self._offered.get(request.name)
        start = ToolStart(request.tool_call_id, request.name, request.arguments)
        if tool is not None and tool.server not in (None, HOST):
            start.mcp_server_name, start.mcp_tool_name = tool.server, tool.own_name
        session.emit(start)
        if tool is None:
            self._finish(not_run(request.tool_call_id, self._why_unknown(request.name)))
        elif not isinstance(request.arguments, dict):
            why = (
                f"the arguments must be one JSON object, at most {MAX_ARGUMENT_DEPTH} levels deep."
            )
            self._finish(not_run(request.tool_call_id, why))
        elif (about := self._permission_for(request, tool)) is None:
            self._decided(request, tool, APPROVED)
        else:
            decided = partial(self._decided, request, tool)
            session.permissions.ask(about, session.tools.host.deadline_s, decided)

    def _why_unknown(self, name: str) -> str:
        hint = suggest(name, self._offered) if self._offered else "this session has no tools"
        down = [state for state in self._session.tools.states() if state.error]
        causes = "".join(f" The server '{s.name}' is unavailable: {s.error}" for s in down)
        return f"there is no tool '{name}'; {hint.removesuffix('?')}.{causes}"

    def _permission_for(
        self, request: RequestedTool, tool: SessionTool
    ) -> ToolPermission | McpPermission | None:
        hosts, call = self._session.hosts, (request.arguments, request.tool_call_id)
        if tool.server is None or not hosts.need_asking():
            return None
        if tool.server != HOST:
            hints = tool.definition.get("annotations")
            read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
            title = str(tool.definition.get("title") or tool.own_name)
            return McpPermission(tool.server, tool.own_name, title, read_only, *call)
        declared = hosts.tool(tool.own_name)
        if declared is not None and declared.skip_permission:
            return None
        return ToolPermission(tool.own_name, tool.description, *call)

    def _decided(self, request: RequestedTool, tool: SessionTool, result: PermissionResult) -> None:
        call_id = request.tool_call_id
        if self._stopped:
            return
        if result == NOBODY_ANSWERED:
            self._finish(not_run(call_id, "it needs permission, and nobody gave it.", "denied"))
        elif result != APPROVED:
            why = f"the user denied permission. {result.feedback or ''}".strip()
            self._finish(not_run(call_id, why, "denied"))
        elif not self._session.tools.allows(tool):
            self._finish(not_run(call_id, "the tool has been taken away.", "denied"))
        else:
            self._submit(request, tool)

    def _submit(self, request: RequestedTool, tool: SessionTool) -> None:
        session, call_id = self._session, request.tool_call_id
        call = Call(tool.name, rawjson.dumps(request.arguments), session.tools.caller)
        call.request_id = call_id
        call.operation_id = session.conversation.operation_ids[call_id]
        if traced := _TRACEPARENT.match(self._traceparent or ""):
            call.trace_id = traced[1]
        if tool.server == HOST:
            call.extra = host_extra(call_id, self._traceparent)
        else:
            parent = {"traceparent": self._traceparent} if traced else {}
            call.extra = {"_meta": Raw(rawjson.dumps({"progressToken": call_id, **parent}))}
            call.channel = SessionChannel(partial(self._progressed, call_id))
        answered = partial(self._answered, call_id, tool)
        self._waiters[call_id] = session.tools.box.submit(call, answered)

    def _progressed(self, call_id: str, text: str) -> None:
        self._session.emit(ToolProgress(call_id, text))

    def _answered(self, call_id: str, tool: SessionTool, answer: Answer) -> None:
        self._waiters.pop(call_id, None)
        result = result_of(call_id, answer, self._session.tools.host.thrown.pop(call_id, None))
        declared = self._session.hosts.tool(tool.own_name) if tool.server == HOST else None
        self.ends_turn |= bool(result.success and declared and declared.is_terminal)
        self._finish(result)

    def _finish(self, result: ToolComplete) -> None:
        self._session.emit(result)
        self._unanswered -= 1
        if not self._unanswered:
            self._done.set()
