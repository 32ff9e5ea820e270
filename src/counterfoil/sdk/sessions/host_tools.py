"""Runs a session's host tools, and cancels them by request id.

Each request has one claim, which goes to whatever comes first: the handler's ending, the runtime's
word that the request is complete, or a teardown. All of them run on the event loop, so the claim
is atomic. An ending that lost is held back until the runtime is known to have closed the request.
Then it can only become evidence, and the model never reads it as the call's answer.
"""

import asyncio
import contextvars
import logging
from collections.abc import Mapping
from typing import Any, Literal

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import Success
from counterfoil.protocols.copilot.events import HostToolOperation, HostToolRequested
from counterfoil.protocols.copilot.tools import (
    AnswerDetails,
    HandlerEndedParams,
    ToolAnswerParams,
    ToolResult,
)
from counterfoil.sdk.sessions.channel import Requester
from counterfoil.sdk.sessions.errors import DisconnectedError, SessionError
from counterfoil.sources.function_context import Lost, ToolContext
from counterfoil.sources.function_run import FunctionRun, RunEnd
from counterfoil.sources.function_tool import KEY_ARGUMENT, FunctionTool

logger = logging.getLogger(__name__)

REMEMBERED_REQUESTS = 4096
"""Only an open request is ever announced again, and far fewer than this are open at once."""

_ADVICE = (
    "For a plain failure, raise counterfoil.Failed or list the exception's type in failures=."
    ' Give a tool that only reads effect="read".'
)


class RecentIds:
    """The requests that a client has seen. It outlives a session object, as a request can."""

    def __init__(self) -> None:
        self._ids: dict[str, None] = {}

    def add(self, request_id: str) -> bool:
        """False if it was there already."""
        if request_id in self._ids:
            return False
        self._ids[request_id] = None
        if len(self._ids) > REMEMBERED_REQUESTS:
            del self._ids[next(iter(self._ids))]
        return True


class _HostRequest:
    def __init__(
        self, tool: FunctionTool[..., Any], arguments: bytes | None, context: ToolContext
    ) -> None:
        self.run = FunctionRun(tool, arguments, context, self._ended)
        self.ending: asyncio.Future[RunEnd] = asyncio.get_running_loop().create_future()
        self.claim: Literal["handler", "cancellation"] | None = None
        self.closed = asyncio.Event()
        """The runtime will take no answer of ours as the call's result."""

    def cancel(self, reason: str) -> None:
        if self.claim is None:
            self.claim = "cancellation"
            self.run.cancel(reason)

    def _ended(self, ending: RunEnd) -> None:
        self.claim = self.claim or "handler"
        if not self.ending.done():
            self.ending.set_result(ending)


class HostTools:
    def __init__(self, session_id: str, channel: Requester, seen: RecentIds) -> None:
        self.tools: Mapping[str, FunctionTool[..., Any]] = {}
        self._session_id = session_id
        self._channel = channel
        self._seen = seen
        self._requests: dict[str, _HostRequest] = {}

    def requested(self, event: HostToolRequested, variables: contextvars.Context) -> None:
        """A tool that is not ours is another client's to answer."""
        request_id, tool = event.request_id, self.tools.get(event.tool_name)
        if tool is None or request_id in self._requests or not self._seen.add(request_id):
            return
        request = _HostRequest(tool, _own_arguments(event.arguments), _context_of(event))
        self._requests[request_id] = request
        request.run.start(variables.copy())
        reporting = self._channel.tasks.start(self._report(request_id, request))
        reporting.add_done_callback(lambda _: self._requests.pop(request_id).cancel("shutdown"))

    def completed(self, request_id: str) -> None:
        self._seen.add(request_id)
        if (request := self._requests.get(request_id)) is not None:
            request.cancel("completed")
            request.closed.set()

    def cancel_all(self, reason: str) -> None:
        for request in self._requests.values():
            request.cancel(reason)

    def close_all(self, reason: str) -> None:
        """The session is detached. A handler that ends later is still reported."""
        for request in self._requests.values():
            request.cancel(reason)
            request.closed.set()

    async def _report(self, request_id: str, request: _HostRequest) -> None:
        ending = await request.ending
        if request.claim != "handler":
            await request.closed.wait()
            if ending.kind == "cancelled":
                ended = HandlerEndedParams(self._session_id, request_id)
                await self._channel.call("counterfoil.tools.handlerEnded", ended, Success)
                return
        try:
            await self._answer(request_id, ending)
        except DisconnectedError:
            logger.warning("The runtime was gone when the handler of %s ended.", request_id)
        except SessionError as error:  # It is too large or too deep, and the call must still end.
            text = f"The function ended, but what it returned could not be passed on. {error}"
            await self._answer(request_id, RunEnd(ending.kind, text))

    async def _answer(self, request_id: str, ending: RunEnd) -> None:
        answer = ToolAnswerParams(self._session_id, request_id)
        if ending.kind in ("result", "failed"):
            answer.result = ToolResult(ending.text, "failure" if ending.kind == "failed" else None)
        else:
            answer.error = ending.text
            unrun = ending.kind == "not_run"
            answer.counterfoil = AnswerDetails("not_executed" if unrun else "unconfirmed")
            if ending.kind == "lost" and not isinstance(ending.error, Lost | None):
                answer.counterfoil.advice = _ADVICE
        await self._channel.call("session.tools.handlePendingToolCall", answer, Success)


def _own_arguments(arguments: Any) -> bytes | None:
    if isinstance(arguments, dict):
        arguments = {name: value for name, value in arguments.items() if name != KEY_ARGUMENT}
    return None if arguments is None else rawjson.dumps(arguments)


def _context_of(event: HostToolRequested) -> ToolContext:
    operation = event.counterfoil or HostToolOperation(event.request_id)
    return ToolContext(
        operation_id=operation.operation_id,
        key=str(operation.key or operation.operation_id),
        principal=operation.principal or "local",
        session_id=event.session_id,
        tool_call_id=event.tool_call_id,
    )
