"""The tool calls of one model answer, run side by side.

Each goes on from where its record ends, so a turn that is continued after a crash runs the same
code as a new one. After `stop`, nothing more is submitted and no answer is heard.
"""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.engine import Call, Stoppable, StopReason, through_rounds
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
from counterfoil.sessions.asking.hooks import NO_VERDICT, ToolVerdict, with_context
from counterfoil.sessions.asking.host_requests import NoAnswerError
from counterfoil.sessions.asking.user_input import ask_user
from counterfoil.sessions.channel import SessionChannel
from counterfoil.sessions.interrupted import InterruptedCalls
from counterfoil.sessions.model import ModelCall
from counterfoil.sessions.permissions import APPROVED, CANCELLED, NOBODY_ANSWERED
from counterfoil.sessions.records import CallProgress
from counterfoil.sessions.results import not_run, result_of
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.toolset import ASKING_TOOL, SessionTool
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
        offered: Mapping[str, SessionTool],
        traceparent: str | None,
        interrupted: InterruptedCalls | None = None,
    ) -> None:
        self._session = session
        self._offered = offered
        self._traceparent = traceparent
        self._interrupted = interrupted
        self._tasks: list[asyncio.Task[None]] = []
        self._waiters: dict[str, Stoppable] = {}

    async def run(self) -> None:
        """Give a result to each call that has none."""
        latest: dict[tuple[str, bytes], asyncio.Task[None]] = {}
        for call in self._session.conversation.unanswered:
            alike = call.request.name, rawjson.canonical(rawjson.dumps(call.request.arguments))
            latest[alike] = asyncio.create_task(self._run_one(call, latest.get(alike)))
            self._tasks.append(latest[alike])
        await asyncio.gather(*self._tasks)

    def stop(self, reason: StopReason) -> None:
        for task in self._tasks:
            task.cancel()
        waiters, self._waiters = self._waiters, {}
        for call_id, waiter in waiters.items():
            call = self._session.conversation.calls[call_id]
            # A call that joined an identical one shares that one's fate.
            call.operation_id = waiter.operation_id or call.operation_id
            waiter.stop(reason)

    async def _run_one(self, call: CallProgress, twin: asyncio.Task[None] | None) -> None:
        """`twin` is an identical call of the same answer. Side by side, the two would be joined."""
        session = self._session
        if twin is not None:
            await asyncio.shield(twin)
            await session.log.flush()
        if self._interrupted is not None and await self._interrupted.finish(call):
            return
        result = await self._result_of(call)
        if call.asked is not None and call.decision is None:  # It was reopened, and never needed.
            session.permissions.end(call.asked.request_id, CANCELLED)
        session.emit(result)
        if (waiter := self._waiters.pop(call.id, None)) is not None:
            # A result that a crash could still lose has not reached the model.
            session.log.when_stored(waiter.delivered, otherwise=waiter.stop)

    async def _result_of(self, call: CallProgress) -> ToolComplete:
        session, name = self._session, call.request.name
        tool = self._offered.get(name)
        verdict = await self._start(call, tool)
        if tool is None:
            return not_run(call.id, self._why_unknown(name))
        if verdict.denial is not None:
            return not_run(call.id, verdict.denial, "denied")
        if not isinstance(call.arguments, dict):
            depth = f"at most {MAX_ARGUMENT_DEPTH} levels deep"
            return not_run(call.id, f"the arguments must be one JSON object, {depth}.")
        decision = await self._permission(call, tool, insists=verdict.must_ask)
        if decision == NOBODY_ANSWERED:
            return not_run(call.id, "it needs permission, and nobody gave it.", "denied")
        if decision != APPROVED:
            why = f"the user denied permission. {decision.feedback or ''}".strip()
            return not_run(call.id, why, "denied")
        try:
            extra = await self._extra_for(call, tool)
        except NoAnswerError:
            return not_run(call.id, NO_VERDICT, "denied")
        if not session.tools.allows(tool):
            return not_run(call.id, "the tool has been taken away.", "denied")
        result = await session.hooks.after_tool(
            name, call.arguments, await self._make(call, tool, extra)
        )
        return with_context(result, *verdict.context)

    async def _start(self, call: CallProgress, tool: SessionTool | None) -> ToolVerdict:
        """From here on, the call is what the hooks made of it.

        Nothing waits between this event and a denial or a request for permission, so a crash
        cannot store the one without the other.
        """
        session, verdict = self._session, ToolVerdict(call.arguments)
        if call.start is not None:
            return verdict
        if session.hooks.clients and tool is not None and isinstance(call.arguments, dict):
            verdict = await session.hooks.before_tool(tool.name, call.arguments)
            await session.log.flush()  # Another process may have taken the session meanwhile.
        start = ToolStart(call.id, call.request.name, verdict.arguments)
        if tool is not None and tool.server not in (None, HOST):
            start.mcp_server_name, start.mcp_tool_name = tool.server, tool.own_name
        session.emit(start)
        return verdict

    def _why_unknown(self, name: str) -> str:
        hint = suggest(name, self._offered) if self._offered else "this session has no tools"
        down = [state for state in self._session.tools.states() if state.error]
        causes = "".join(f" The server '{s.name}' is unavailable: {s.error}" for s in down)
        return f"there is no tool '{name}'; {hint.removesuffix('?')}.{causes}"

    async def _permission(
        self, call: CallProgress, tool: SessionTool, *, insists: bool
    ) -> PermissionResult:
        """With `insists`, a hook wants a person asked, whatever would otherwise skip that."""
        session = self._session
        if insists and not session.hosts.need_asking():
            return NOBODY_ANSWERED
        if call.asked is not None and call.decision is None and not session.hosts.need_asking():
            session.permissions.end(call.asked.request_id, APPROVED)
        if call.decision is not None:
            decision = call.decision
        elif call.asked is not None:
            decision = await session.permissions.ask_again(call.asked)
        elif insists or self._needs_permission(tool):
            about, within_s = _about(call, tool), session.tools.host.deadline_s
            decision = await session.permissions.ask(about, within_s, insists=insists)
        else:
            return APPROVED
        await session.log.flush()  # Another process may have taken the session during the wait.
        return decision

    def _needs_permission(self, tool: SessionTool) -> bool:
        hosts = self._session.hosts
        declared = hosts.tool(tool.own_name) if tool.server == HOST else None
        skipped = tool.server is None or (declared is not None and declared.skip_permission)
        return hosts.need_asking() and not skipped

    async def _extra_for(self, call: CallProgress, tool: SessionTool) -> Mapping[str, Raw]:
        if tool.server in (None, HOST):
            return host_extra(call.id, self._traceparent)
        session, meta = self._session, {"progressToken": call.id}
        if self._traceparent and _TRACEPARENT.match(self._traceparent):
            meta["traceparent"] = self._traceparent
        if not session.hooks.clients:
            return {"_meta": Raw(rawjson.dumps(meta))}
        about = {"serverName": tool.server, "toolName": tool.own_name, "toolCallId": call.id}
        changed = await session.hooks.mcp_meta(meta, arguments=call.arguments, **about)
        await session.log.flush()
        return {} if changed is None else {"_meta": Raw(rawjson.dumps(changed))}

    async def _make(
        self, progress: CallProgress, tool: SessionTool, extra: Mapping[str, Raw]
    ) -> ToolComplete:
        session, call_id = self._session, progress.id
        if tool is ASKING_TOOL:
            return await ask_user(
                session.id, session.hosts, session.requests, call_id, progress.arguments
            )
        elicitations, on_progress = (
            session.questions.elicitations,
            partial(self._progressed, call_id),
        )
        channel = SessionChannel(elicitations, tool.server or HOST, call_id, on_progress)
        call = Call(tool.name, rawjson.dumps(progress.arguments), session.tools.caller)
        call.request_id, call.operation_id = call_id, progress.operation_id
        call.extra, call.channel, call.confirms_delivery = extra, channel, True
        if traced := _TRACEPARENT.match(self._traceparent or ""):
            call.trace_id = traced[1]
        try:
            answer = await through_rounds(
                session.shared.engine,
                call,
                partial(self._submit, call_id),
                lambda _, method, params: channel.request(method, params),
            )
        finally:
            elicitations.open.end_all(call_id)
        return result_of(call_id, answer, session.tools.host.thrown.pop(call_id, None))

    def _submit(self, call_id: str, call: Call) -> asyncio.Future[Answer]:
        if (earlier_round := self._waiters.get(call_id)) is not None:
            earlier_round.delivered()
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiters[call_id] = self._session.tools.box.submit(
            call, lambda answer: None if answered.done() else answered.set_result(answer)
        )
        return answered

    def _progressed(self, call_id: str, text: str) -> None:
        self._session.emit(ToolProgress(call_id, text))


def _about(call: CallProgress, tool: SessionTool) -> ToolPermission | McpPermission:
    if tool.server is None or tool.server == HOST:
        return ToolPermission(tool.own_name, tool.description, call.arguments, call.id)
    hints = tool.definition.get("annotations")
    read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    title = str(tool.definition.get("title") or tool.own_name)
    return McpPermission(tool.server, tool.own_name, title, read_only, call.arguments, call.id)
