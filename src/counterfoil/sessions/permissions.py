"""Asks a session's hosts whether a tool call may run.

Every request ends in exactly one `permission.completed`, and only an explicit yes is a yes.
"""

import asyncio
import uuid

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
REJECTED = PermissionResult("denied-interactively-by-user")
"""With no feedback for the model, so the turn ends."""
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


class _OpenPermission(msgspec.Struct):
    asked: PermissionRequested
    decided: asyncio.Future[PermissionResult]
    deadline: asyncio.TimerHandle


class Permissions:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._open: dict[str, _OpenPermission] = {}
        self._standing: set[tuple[str | None, str]] = set()

    async def ask(
        self, about: ToolPermission | McpPermission, within_s: float, *, insists: bool = False
    ) -> PermissionResult:
        if _tool_of(about) in self._standing and not insists:
            return APPROVED
        asked = PermissionRequested(str(uuid.uuid4()), about)
        self.reopen(asked, within_s)
        return await self.ask_again(asked)

    def reopen(self, asked: PermissionRequested, within_s: float) -> None:
        """Take answers to a request from now on, without sending it."""
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(within_s, self.end, asked.request_id, NOBODY_ANSWERED)
        self._open[asked.request_id] = _OpenPermission(asked, loop.create_future(), deadline)

    async def ask_again(self, asked: PermissionRequested) -> PermissionResult:
        """Send an open request, and wait for its answer."""
        decided = self._open[asked.request_id].decided
        self._emit(asked)
        return await asyncio.shield(decided)

    def announce_open(self) -> None:
        for request in list(self._open.values()):
            self._emit(request.asked)

    def answer(self, request_id: str, decision: PermissionDecision) -> bool:
        """False if the request is unknown or has ended."""
        if request_id not in self._open or decision.kind == "no-result":
            return False
        if decision.kind in _FROM_NOW_ON:
            self._standing.add(_tool_of(self._open[request_id].asked.permission_request))
        if decision.kind in _ONCE or decision.kind in _FROM_NOW_ON:
            result = APPROVED
        elif decision.kind in ("user-not-available", NOBODY_ANSWERED.kind):
            result = NOBODY_ANSWERED
        elif decision.kind == "reject" and not decision.feedback:
            result = REJECTED
        else:
            result = PermissionResult(REJECTED.kind, decision.feedback or "")
        self.end(request_id, result)
        return True

    def end(self, request_id: str, result: PermissionResult) -> None:
        request = self._open.pop(request_id)
        request.deadline.cancel()
        call_id = request.asked.permission_request.tool_call_id
        self._emit(PermissionCompleted(request_id, result, call_id))
        request.decided.set_result(result)

    def end_all(self, result: PermissionResult) -> None:
        for request_id in list(self._open):
            self.end(request_id, result)

    def forget_all(self) -> None:
        """The turn has stopped. Whoever ends it on record completes its requests."""
        while self._open:
            self._open.popitem()[1].deadline.cancel()


def _tool_of(about: ToolPermission | McpPermission) -> tuple[str | None, str]:
    return about.server_name if isinstance(about, McpPermission) else None, about.tool_name
