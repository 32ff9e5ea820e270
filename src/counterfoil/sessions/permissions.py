"""Asks a session's hosts whether a tool call may run.

Every request ends in exactly one `permission.completed`, and only an explicit yes is a yes.
"""

import asyncio
import uuid
from collections.abc import Callable

import msgspec

from counterfoil.protocols.copilot.events import PermissionCompleted, PermissionRequested
from counterfoil.protocols.copilot.tools import (
    McpPermission,
    PermissionDecision,
    PermissionResult,
    ToolPermission,
)
from counterfoil.sessions.event_log import Emit

APPROVED = PermissionResult("approved")
CANCELLED = PermissionResult("cancelled")
NOBODY_ANSWERED = PermissionResult("denied-no-approval-rule-and-could-not-request-from-user")

_ONCE = ("approve-once", "approved")
# Nothing outlives the session here, so a wider approval counts for the session alone.
_FROM_NOW_ON = (
    "approve-for-session",
    "approve-for-location",
    "approve-permanently",
    "approved-for-session",
    "approved-for-location",
)

Decided = Callable[[PermissionResult], None]


class _OpenPermission(msgspec.Struct):
    tool: tuple[str | None, str]
    tool_call_id: str | None
    decided: Decided
    deadline: asyncio.TimerHandle


class Permissions:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._open: dict[str, _OpenPermission] = {}
        self._standing: set[tuple[str | None, str]] = set()

    def ask(self, about: ToolPermission | McpPermission, within_s: float, decided: Decided) -> None:
        tool = (about.server_name if isinstance(about, McpPermission) else None, about.tool_name)
        if tool in self._standing:
            decided(APPROVED)
            return
        request_id = str(uuid.uuid4())
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(within_s, self._end, request_id, NOBODY_ANSWERED)
        self._open[request_id] = _OpenPermission(tool, about.tool_call_id, decided, deadline)
        self._emit(PermissionRequested(request_id, about))

    def answer(self, request_id: str, decision: PermissionDecision) -> bool:
        """False if the request is unknown or has ended."""
        if request_id not in self._open or decision.kind == "no-result":
            return False
        if decision.kind in _FROM_NOW_ON:
            self._standing.add(self._open[request_id].tool)
        if decision.kind in _ONCE or decision.kind in _FROM_NOW_ON:
            result = APPROVED
        elif decision.kind in ("user-not-available", NOBODY_ANSWERED.kind):
            result = NOBODY_ANSWERED
        else:
            result = PermissionResult("denied-interactively-by-user", decision.feedback)
        self._end(request_id, result)
        return True

    def end_all(self, result: PermissionResult) -> None:
        for request_id in list(self._open):
            self._end(request_id, result)

    def _end(self, request_id: str, result: PermissionResult) -> None:
        request = self._open.pop(request_id)
        request.deadline.cancel()
        self._emit(PermissionCompleted(request_id, result, request.tool_call_id))
        request.decided(result)
