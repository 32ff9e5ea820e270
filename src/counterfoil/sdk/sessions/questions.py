"""Puts the runtime's questions to the application's hooks: permissions, headers and forms.

A hook that raises has not said yes. Only its exception's type is passed on, since the text may
hold a secret. A hook that is still running when its question ends is cancelled.
"""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import Success, read
from counterfoil.protocols.copilot.events import Event, HeadersRequired, PermissionRequested
from counterfoil.protocols.copilot.mcp import HeadersAnswer, HeadersAnswerParams
from counterfoil.protocols.copilot.questions import (
    BearerChallenge,
    ElicitationAnswer,
    ElicitationAnswerParams,
    ElicitationRequested,
    SignInAnswer,
    SignInAnswerParams,
    SignInRequired,
)
from counterfoil.protocols.copilot.table import EVENTS
from counterfoil.protocols.copilot.tools import (
    McpPermission,
    PermissionAnswerParams,
    PermissionDecision,
)
from counterfoil.sdk.asking import elicited
from counterfoil.sdk.hooks import Elicitation
from counterfoil.sdk.sessions.channel import Requester
from counterfoil.sdk.sessions.host_tools import RecentIds
from counterfoil.sdk.sessions.options import (
    Headers,
    HeadersRequest,
    PermissionRequest,
    Servers,
    SessionOptions,
)
from counterfoil.sdk.sessions.settings import milliseconds
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.threads import call_sync_or_async

logger = logging.getLogger(__name__)

_Hook = Callable[[Any], Any]
_Put = Callable[[_Hook, Any], Coroutine[Any, Any, None]]

_HEADERS_REQUIRED = "mcp.headers_refresh_required"
_SIGN_IN_REQUIRED = "mcp.oauth_required"
_ENDINGS = (
    "permission.completed",
    "elicitation.completed",
    "mcp.headers_refresh_completed",
    "mcp.oauth_completed",
)


class _HookFailed(Exception):
    """Its text is safe to pass on."""


class Questions:
    def __init__(self, session_id: str, channel: Requester, seen: RecentIds) -> None:
        self.options = SessionOptions()
        self._session_id = session_id
        self._channel = channel
        self._seen = seen
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._running_tools: dict[str | None, str] = {}

    @property
    def interests(self) -> list[str]:
        """The events that a runtime sends only to a client that asks for them."""
        servers = self.options.servers or Servers()
        hooks = {_HEADERS_REQUIRED: servers.refresh_headers, _SIGN_IN_REQUIRED: servers.sign_in}
        return [event_type for event_type, hook in hooks.items() if hook is not None]

    def hear(self, event: Event, variables: contextvars.Context) -> None:
        if event.type == "tool.execution_start":
            self._running_tools[event.data["toolCallId"]] = event.data["toolName"]
        elif event.type == "tool.execution_complete":
            self._running_tools.pop(event.data["toolCallId"], None)
        elif event.type in _ENDINGS:
            self.cancel(event.data["requestId"])
        elif (found := self._hook_for(event.type)) and self._seen.add(event.data["requestId"]):
            hook, put = found
            work = put(hook, msgspec.convert(event.data, EVENTS[event.type].data))
            self._asking[event.data["requestId"]] = self._channel.tasks.start(
                work, variables.copy()
            )

    def cancel(self, request_id: str) -> None:
        if (task := self._asking.pop(request_id, None)) is not None:
            task.cancel()

    def cancel_all(self) -> None:
        for request_id in list(self._asking):
            self.cancel(request_id)

    def _hook_for(self, event_type: str) -> tuple[_Hook, _Put] | None:
        servers = self.options.servers or Servers()
        hooks: dict[str, tuple[_Hook | None, _Put]] = {
            "permission.requested": (self.options.permit, self._decide),
            "elicitation.requested": (self.options.elicit, self._elicit),
            _HEADERS_REQUIRED: (servers.refresh_headers, self._refresh),
            _SIGN_IN_REQUIRED: (servers.sign_in, self._sign_in),
        }
        hook, put = hooks.get(event_type, (None, self._decide))
        return None if hook is None else (hook, put)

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

    async def _sign_in(self, hook: _Hook, event: SignInRequired) -> None:
        scope = (event.www_authenticate_params or BearerChallenge()).scope
        question = HeadersRequest(
            server=event.server_name, url=event.server_url, reason=event.reason, scope=scope
        )
        try:
            token = await self._ask(event.request_id, hook, question)
        except _HookFailed as failure:
            logger.warning("sign_in %s for the server %s.", failure, event.server_name)
            token = None
        answer = (
            SignInAnswer("token", token) if isinstance(token, str) else SignInAnswer("cancelled")
        )
        params = SignInAnswerParams(self._session_id, event.request_id, answer)
        await self._channel.call("session.mcp.oauth.handlePendingRequest", params, Success)

    async def _elicit(self, hook: _Hook, event: ElicitationRequested) -> None:
        question = Elicitation(
            tool=self._running_tools.get(event.tool_call_id, ""),
            message=event.message,
            schema=event.requested_schema,
            url=event.url,
        )
        try:
            answer = elicited(question, await self._ask(event.request_id, hook, question))
            result = read(rawjson.dumps(answer), ElicitationAnswer)
        except (_HookFailed, TypeError, ValueError) as failure:
            why = failure if isinstance(failure, _HookFailed) else "gave no JSON object"
            logger.warning("The elicit hook %s.", why)
            result = ElicitationAnswer("cancel")
        params = ElicitationAnswerParams(self._session_id, event.request_id, result)
        await self._channel.call("session.ui.handlePendingElicitation", params, Success)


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
