"""Puts the runtime's questions to the application's hooks: may this run, and with which headers.

A hook that raises has not said yes. Only its exception's type is passed on, since the text may
hold a secret. A hook that is still running when its question ends is cancelled.
"""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from counterfoil.protocols.copilot.base import Success
from counterfoil.protocols.copilot.events import HeadersRequired, PermissionRequested
from counterfoil.protocols.copilot.mcp import HeadersAnswer, HeadersAnswerParams
from counterfoil.protocols.copilot.tools import (
    McpPermission,
    PermissionAnswerParams,
    PermissionDecision,
)
from counterfoil.sdk.sessions.channel import Requester
from counterfoil.sdk.sessions.host_tools import RecentIds
from counterfoil.sdk.sessions.options import Headers, HeadersRequest, PermissionRequest
from counterfoil.sdk.sessions.settings import milliseconds
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.threads import call_sync_or_async

logger = logging.getLogger(__name__)

_Hook = Callable[[Any], Any]


class _HookFailed(Exception):
    """Its text is safe to pass on."""


class Questions:
    def __init__(self, session_id: str, channel: Requester, seen: RecentIds) -> None:
        self.permit: _Hook | None = None
        self.refresh_headers: _Hook | None = None
        self._session_id = session_id
        self._channel = channel
        self._seen = seen
        self._asking: dict[str, asyncio.Task[None]] = {}

    def permission(self, event: PermissionRequested, variables: contextvars.Context) -> None:
        if self.permit is not None and self._seen.add(event.request_id):
            self._start(event.request_id, self._decide(self.permit, event), variables)

    def headers(self, event: HeadersRequired, variables: contextvars.Context) -> None:
        if self.refresh_headers is not None and self._seen.add(event.request_id):
            self._start(event.request_id, self._refresh(self.refresh_headers, event), variables)

    def cancel(self, request_id: str) -> None:
        if (task := self._asking.pop(request_id, None)) is not None:
            task.cancel()

    def cancel_all(self) -> None:
        for request_id in list(self._asking):
            self.cancel(request_id)

    def _start(
        self, request_id: str, work: Coroutine[Any, Any, None], variables: contextvars.Context
    ) -> None:
        self._asking[request_id] = self._channel.tasks.start(work, variables.copy())

    async def _ask(self, request_id: str, hook: _Hook, question: object) -> Any:
        task = self._asking[request_id]
        try:
            answer = await call_sync_or_async(hook, question)
        except asyncio.CancelledError:
            if task.cancelling():
                raise
            raise _HookFailed("was cancelled") from None
        except Exception as error:
            raise _HookFailed(f"raised {type(error).__name__}") from None
        finally:
            self._asking.pop(request_id, None)
        if task.cancelling():  # The hook caught its cancellation. Its answer is no longer wanted.
            raise asyncio.CancelledError
        return answer

    async def _decide(self, hook: _Hook, event: PermissionRequested) -> None:
        about = event.permission_request
        question = PermissionRequest(
            tool=about.tool_name,
            server=about.server_name if isinstance(about, McpPermission) else None,
            arguments=about.args,
            tool_call_id=about.tool_call_id,
        )
        try:
            decision = _decision_of(await self._ask(event.request_id, hook, question))
        except _HookFailed as failure:
            logger.warning("The permit hook %s, so %s did not run.", failure, about.tool_name)
            decision = PermissionDecision("user-not-available")
        await self._channel.call(
            "session.permissions.handlePendingPermissionRequest",
            PermissionAnswerParams(self._session_id, event.request_id, decision),
            Success,
        )

    async def _refresh(self, hook: _Hook, event: HeadersRequired) -> None:
        question = HeadersRequest(
            server=event.server_name, url=event.server_url, reason=event.reason
        )
        try:
            answer = _headers_of(await self._ask(event.request_id, hook, question))
        except _HookFailed as failure:
            logger.warning("refresh_headers %s for the server %s.", failure, event.server_name)
            answer = HeadersAnswer("error", message=f"refresh_headers {failure}")
        await self._channel.call(
            "session.mcp.headers.handlePendingHeadersRefreshRequest",
            HeadersAnswerParams(self._session_id, event.request_id, answer),
            Success,
        )


def _decision_of(answer: object) -> PermissionDecision:
    if answer is True:
        return PermissionDecision("approve-once")
    # A plain `reject` would end the turn. After this, the model reads the refusal and goes on.
    return PermissionDecision(
        "denied-interactively-by-user", answer if isinstance(answer, str) else None
    )


def _headers_of(answer: object) -> HeadersAnswer:
    if answer is None:
        return HeadersAnswer("none")
    values, ttl = (answer.values, answer.ttl) if isinstance(answer, Headers) else (answer, None)
    if not isinstance(values, Mapping) or not all(
        isinstance(part, str) for pair in values.items() for part in pair
    ):
        raise _HookFailed("must return Headers, a mapping of text to text, or None")
    try:
        return HeadersAnswer("headers", dict(values), milliseconds(ttl, "ttl"))
    except UsageError:
        raise _HookFailed("gave a ttl that is not a number of seconds, zero or more") from None
