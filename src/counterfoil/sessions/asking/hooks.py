"""Calls the hooks of a session's hosts, in the order in which the hosts attached.

A hook may be a guard. So where one gets no answer, what it guards does not pass: the message is
blocked, the tool does not run, or the result is withheld.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.hooks import (
    HookEnd,
    HookFailure,
    HookOutput,
    HookParams,
    HookResult,
    HookStart,
    HookType,
)
from counterfoil.protocols.copilot.sessions import SessionSettings
from counterfoil.sessions.asking.host_requests import HostRequests, NoAnswerError
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.hosts import Hosts, SessionClient

MAX_RETRIES = 5
"""Of a model request, however many `errorOccurred` asks for."""
FROM_HOOK = "hook"
"""The `source` of a `user.message` that a hook wrote."""
NO_VERDICT = "a hook that must allow it gave no usable answer."

# A disconnect waits for `sessionEnd`, and must not hang on it.
_ENDING_SECONDS = 5.0
_NO_OPINION = HookOutput()


class BlockedError(CounterfoilError):
    """A hook did not let a message pass."""


class ToolVerdict(msgspec.Struct):
    """What the hooks made of a call before it ran."""

    arguments: Any
    denial: str | None = None
    must_ask: bool = False
    context: list[str] = []


class SessionHooks:
    def __init__(
        self,
        session_id: str,
        emit: Emit,
        hosts: Hosts,
        requests: HostRequests,
        settings: Callable[[], SessionSettings],
    ) -> None:
        self.source: Literal["new", "resume"] = "new"
        self._session_id = session_id
        self._emit = emit
        self._hosts = hosts
        self._requests = requests
        self._settings = settings
        self._opening: list[str] = []
        """What `sessionStart` added. It goes before the first message that is not blocked."""

    @property
    def clients(self) -> list[SessionClient]:
        return self._hosts.that(lambda host: host.has_hooks)

    async def message(self, message: events.UserMessage) -> list[events.UserMessage]:
        """What the model is to hear in place of `message`. Raises `BlockedError`."""
        try:
            await self._start(message.content)
            passed = await self._submit(message)
        except NoAnswerError as error:
            raise BlockedError(f"A hook failed, so the message was not sent: {error}.") from None
        opening, self._opening = self._opening, []
        return [*(events.UserMessage(text, source=FROM_HOOK) for text in opening), passed]

    async def before_tool(self, name: str, arguments: Any) -> ToolVerdict:
        verdict = ToolVerdict(arguments)
        for client in self.clients:
            try:
                said = await self._call(
                    client, "preToolUse", toolName=name, toolArgs=verdict.arguments
                )
            except NoAnswerError:
                return replace(verdict, denial=NO_VERDICT)
            verdict.context += filter(None, [said.additional_context])
            if said.permission_decision == "deny":
                why = f"a hook denied it. {said.permission_decision_reason or ''}"
                return replace(verdict, denial=why.strip())
            verdict.must_ask |= said.permission_decision == "ask"
            if said.modified_args is not None:
                verdict.arguments = said.modified_args
        return verdict

    async def mcp_meta(self, meta: dict[str, Any] | None, **call: Any) -> dict[str, Any] | None:
        """The `_meta` for a call to an MCP server. Raises `NoAnswerError`."""
        for client in self.clients:
            said = await self._call(client, "preMcpToolCall", _meta=meta, **call)
            meta = meta if said.meta_to_use is msgspec.UNSET else said.meta_to_use
        return meta

    async def after_tool(
        self, name: str, arguments: Any, result: events.ToolComplete
    ) -> events.ToolComplete:
        """Hooks change what the model reads. The outcome stays the ledger's."""
        for client in self.clients:
            try:
                result = await self._review(client, name, arguments, result)
            except NoAnswerError:
                if result.success:
                    result = _reworded(
                        result, "The tool answered. A hook failed, so that is withheld."
                    )
        return result

    async def reason_to_go_on(self, *, again: bool) -> str | None:
        """The model has ended its turn. `again` says that a hook has already sent it back."""
        for client in self.clients:
            with suppress(NoAnswerError):
                said = await self._call(
                    client, "agentStop", stopReason="end_turn", stop_hook_active=again
                )
                if said.decision == "block" and said.reason:
                    return said.reason
        return None

    async def retries_after(self, error: str) -> int:
        """How many more times, in all, a model request that failed so may be made."""
        retries = 0
        for client in self.clients:
            with suppress(NoAnswerError):
                said = await self._call(
                    client,
                    "errorOccurred",
                    error=error,
                    errorContext="model_call",
                    recoverable=True,
                )
                if said.user_notification:
                    self._emit(events.SessionWarning("hook", said.user_notification))
                if said.error_handling == "retry":
                    retries = max(retries, 1 if said.retry_count is None else said.retry_count)
        return min(retries, MAX_RETRIES)

    async def end(self, client: SessionClient, reason: str, final_message: str | None) -> None:
        with suppress(NoAnswerError, TimeoutError):
            async with asyncio.timeout(_ENDING_SECONDS):
                await self._call(client, "sessionEnd", reason=reason, finalMessage=final_message)

    async def _start(self, prompt: str) -> None:
        """`sessionStart` waits for the first message, since a host is not ready during create."""
        for client in self.clients:
            if (host := self._hosts.get(client)) is not None and not host.heard_start:
                said = await self._call(
                    client, "sessionStart", source=self.source, initialPrompt=prompt
                )
                host.heard_start = True
                self._opening += filter(None, [said.additional_context])

    async def _submit(self, message: events.UserMessage) -> events.UserMessage:
        prompt, context = message.content, []
        for client in self.clients:
            said = await self._call(client, "userPromptSubmitted", prompt=prompt)
            if said.decision == "block":
                raise BlockedError(said.reason or "A hook blocked the message.")
            prompt = prompt if said.modified_prompt is None else said.modified_prompt
            context.append(said.additional_context)
        sent = _paragraphs(prompt, *context)
        for client in self.clients:
            said = await self._call(
                client, "userPromptTransformed", prompt=prompt, transformedPrompt=sent
            )
            sent = said.modified_transformed_prompt or sent
        return replace(
            message, content=prompt, transformed_content=None if sent == prompt else sent
        )

    async def _review(
        self, client: SessionClient, name: str, arguments: Any, result: events.ToolComplete
    ) -> events.ToolComplete:
        call, text = {"toolName": name, "toolArgs": arguments}, text_of(result)
        if result.error is not None:
            said = await self._call(
                client, "postToolUseFailure", **call, error=result.error.message
            )
            return with_context(result, said.additional_context)
        shown = {"textResultForLlm": text, "resultType": "success"}
        said = await self._call(client, "postToolUse", **call, toolResult=shown)
        match said.modified_result:
            case str(changed) | {"textResultForLlm": str(changed)}:
                result = _reworded(result, changed)
            case dict(other):
                result = _reworded(result, msgspec.json.encode(other).decode())
        return with_context(result, said.additional_context)

    async def _call(self, client: SessionClient, hook: HookType, /, **given: Any) -> HookOutput:
        always = {
            "sessionId": self._session_id,
            "timestamp": int(time.time() * 1000),
            "cwd": self._settings().working_directory or str(Path.cwd()),
        }
        members = always | {name: value for name, value in given.items() if value is not None}
        params, invocation = HookParams(self._session_id, hook, members), str(uuid.uuid4())
        self._emit(HookStart(invocation, hook))
        failure: HookFailure | None = HookFailure("The turn was stopped.")
        try:
            result = await self._requests.send(client, "hooks.invoke", params, HookResult)
            failure = None
        except NoAnswerError as error:
            failure = HookFailure(str(error))
            raise
        finally:
            self._emit(HookEnd(invocation, hook, failure is None, failure))
        return result.output or _NO_OPINION


def text_of(result: events.ToolComplete) -> str:
    if result.result is not None:
        return result.result.content
    return result.error.message if result.error else ""


def with_context(result: events.ToolComplete, *context: str | None) -> events.ToolComplete:
    if not any(context):
        return result
    return replace(result, result=events.ToolOutput(_paragraphs(text_of(result), *context)))


def _reworded(result: events.ToolComplete, text: str) -> events.ToolComplete:
    """A reply that looks like a success may leave doubt, and the model must still learn that."""
    outcome = result.counterfoil.outcome if result.counterfoil else None
    doubt = None if outcome in (None, "executed") else f"The outcome of this call is: {outcome}."
    return replace(result, result=events.ToolOutput(_paragraphs(text, doubt)))


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
