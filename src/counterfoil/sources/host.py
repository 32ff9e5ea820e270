"""Tools that an application runs itself, on the far side of a session's connection.

Every request ends in exactly one `external_tool.completed`, since `_end` alone removes it. The wire
has no acknowledgement, so a request that ends without an answer may still have its effect.
"""

import asyncio
import re
import secrets
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.operations.policy import Policy
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.events import (
    HostToolCompleted,
    HostToolOperation,
    HostToolRequested,
)
from counterfoil.protocols.copilot.sessions import ToolDefinition
from counterfoil.protocols.copilot.tools import (
    OpenRequest,
    ToolAnswerParams,
)
from counterfoil.rawjson import Raw
from counterfoil.sources.base import BaseSource
from counterfoil.sources.host_answers import as_lost, reply_of
from counterfoil.sources.interface import Caller, ListedTool, Listener, SourceError, ToolRequest
from counterfoil.sources.mcp.redaction import scrub

HOST = "host"
"""The name of the server that a host's tools belong to."""

_MAX_ERROR_CHARACTERS = 2000
# Only the start of an unreadable message is kept. The id's first 36 characters are enough.
_REQUEST_ID = re.compile(rb'"requestId"\s*:\s*"([\w.-]{36,})')
_ADVICE = (
    'Return a result with resultType "failure" for a plain failure, or give a tool that only reads'
    ' the metadata {"counterfoil": {"effect": "read"}}.'
)


class Thrown(NamedTuple):
    """A write's handler threw. This is for the application, and not for the model."""

    text: str | None
    advice: str


def host_extra(tool_call_id: str, traceparent: str | None) -> Mapping[str, Raw]:
    """The `Call.extra` that tells a host which of the model's calls it is asked to run."""
    values = {"toolCallId": tool_call_id, "traceparent": traceparent}
    return {name: Raw(rawjson.dumps(value)) for name, value in values.items() if value}


def operation_of(request_id: str) -> str:
    """A request names its operation, so a late answer needs nothing kept in memory."""
    return request_id.partition(".")[0]


def _as_tool(definition: ToolDefinition) -> ListedTool:
    described = {
        "name": definition.name,
        "description": definition.description or "",
        "inputSchema": definition.parameters or {"type": "object", "properties": {}},
    }
    return ListedTool(definition.name, rawjson.dumps(described))


class HostSource(BaseSource):
    """The tools of all hosts attached to one session."""

    name = HOST

    def __init__(
        self, session_id: str, emit: Callable[[Message], object], policy_of: Callable[[str], Policy]
    ) -> None:
        self.identity = session_id
        self.thrown: dict[str, Thrown] = {}
        """By tool call."""
        self._policy_of = policy_of
        self.deadline_s = 0.0
        """How long a request stays open. A host with no handler for a tool never answers."""
        self._session_id = session_id
        self._emit = emit
        self._by_host: dict[Hashable, dict[str, ListedTool]] = {}
        self._tools: dict[str, ListedTool] = {}
        self._open: dict[str, _HostAttempt] = {}

    def declare(self, host: Hashable, definitions: Iterable[ToolDefinition]) -> None:
        """Replace one host's tools. Requests that no host can answer any more are lost."""
        self._by_host.pop(host, None)
        if mine := {definition.name: _as_tool(definition) for definition in definitions}:
            self._by_host[host] = mine
        self._tools = {name: tools[name] for tools in self._by_host.values() for name in tools}
        for attempt in list(self._open.values()):
            if host in attempt.hosts and attempt.request.name not in mine:
                self._drop(attempt, host, SourceError("the host left before it answered"))

    def answer(self, host: Hashable, answer: ToolAnswerParams) -> bool:
        """Whether this answer ends its request. The first reply does."""
        attempt = self._open.get(answer.request_id)
        if attempt is None:
            return False
        answer = self._judge(attempt, answer)
        if (reply := reply_of(answer)) is not None:
            self._end(attempt)
            attempt.listener.replied(reply)
            return True
        unrun = answer.counterfoil is not None and answer.counterfoil.outcome == "not_executed"
        what = "did not run the tool" if unrun else "could not tell how the tool ended"
        hint = answer.error if answer.counterfoil else None
        return self._drop(attempt, host, SourceError(f"the host {what}", hint=hint), unrun=unrun)

    def answer_unreadable(self, host: Hashable, head: bytes, problem: str) -> None:
        named = _REQUEST_ID.search(head)
        for request_id, attempt in list(self._open.items()):
            if named and request_id.startswith(named[1].decode()):
                why = f"Its answer cannot be read. {problem}"
                cause = SourceError("the host could not tell how the tool ended", hint=why)
                self._drop(attempt, host, cause)

    def handler_ended(self, host: Hashable, request_id: str) -> bool:
        """Whether the request was still open. Its host will not answer it."""
        attempt = self._open.get(request_id)
        if attempt is not None:
            self._drop(attempt, host, SourceError("the host's handler ended without a result"))
        return attempt is not None

    def reopen(
        self, request_id: str, request: ToolRequest, listener: Listener, within_s: float
    ) -> None:
        """Take an answer to a request that was sent before the session was interrupted."""
        attempt = _HostAttempt(self, request, listener)
        attempt.request_id = request_id
        self._await_answer(attempt, within_s)

    def open_requests(self) -> list[OpenRequest]:
        return [
            OpenRequest(id, each.tool_call_id, each.request.name, each.arguments)
            for id, each in self._open.items()
        ]

    def is_open(self, request_id: str) -> bool:
        return request_id in self._open

    def lose_all(self, why: str) -> None:
        for attempt in list(self._open.values()):
            self._lose(attempt, why)

    def is_ready(self, caller: Caller) -> bool:
        return bool(self._tools)

    async def connect(self, caller: Caller) -> None:
        if not self._tools:
            raise SourceError("no host with tools is attached to the session")

    def prepare(self, request: ToolRequest, listener: Listener) -> "_HostAttempt":
        return _HostAttempt(self, request, listener)

    async def close(self) -> None:
        self._by_host, self._tools = {}, {}
        self.lose_all("the session ended before the host answered")

    def _judge(self, attempt: "_HostAttempt", answer: ToolAnswerParams) -> ToolAnswerParams:
        """A handler's exception is a plain failure only for a read."""
        if (lost := as_lost(answer)) is answer:
            if answer.counterfoil is not None and answer.counterfoil.advice:
                self._note_thrown(attempt, None, answer.counterfoil.advice[:_MAX_ERROR_CHARACTERS])
            return answer
        text = scrub((answer.error or "")[:_MAX_ERROR_CHARACTERS])
        policy = self._policy_of(attempt.request.name)
        if policy.effect == "read" and not policy.effect_when:
            return replace(answer, error=text)
        self._note_thrown(attempt, text, _ADVICE)
        return lost

    def _note_thrown(self, attempt: "_HostAttempt", text: str | None, advice: str) -> None:
        if "toolCallId" in attempt.request.extra:  # A lookup has none, and nobody to tell.
            self.thrown[attempt.tool_call_id] = Thrown(text, advice)

    def _send(self, attempt: "_HostAttempt") -> None:
        request = attempt.request
        attempt.hosts = {host for host, tools in self._by_host.items() if request.name in tools}
        if not attempt.hosts:
            attempt.listener.refused(SourceError("no attached host has this tool"), retry=False)
            return
        self._await_answer(attempt, self.deadline_s)
        traceparent, principal = request.extra.get("traceparent"), request.caller.principal
        self._emit(
            HostToolRequested(
                attempt.request_id,
                self._session_id,
                attempt.tool_call_id,
                request.name,
                attempt.arguments,
                None if traceparent is None else rawjson.loads(traceparent),
                HostToolOperation(request.operation_id, request.destination_key, principal),
            )
        )

    def _await_answer(self, attempt: "_HostAttempt", within_s: float) -> None:
        why = f"the host did not answer within {within_s:g} s"
        loop = asyncio.get_running_loop()
        attempt.deadline = loop.call_later(within_s, self._lose, attempt, why)
        self._open[attempt.request_id] = attempt

    def _end(self, attempt: "_HostAttempt") -> bool:
        if self._open.pop(attempt.request_id, None) is None:
            return False
        if attempt.deadline is not None:
            attempt.deadline.cancel()
        self._emit(HostToolCompleted(attempt.request_id))
        return True

    def _drop(
        self, attempt: "_HostAttempt", host: Hashable, cause: SourceError, *, unrun: bool = False
    ) -> bool:
        """One host will give no reply. That says nothing of the others that got the request."""
        attempt.hosts.discard(host)
        attempt.may_have_run |= not unrun
        if attempt.hosts or not self._end(attempt):
            return False
        if attempt.may_have_run:
            attempt.listener.lost(cause)
        else:
            attempt.listener.refused(cause, retry=False)
        return True

    def _lose(self, attempt: "_HostAttempt", why: str) -> None:
        if self._end(attempt):
            attempt.listener.lost(SourceError(why))


class _HostAttempt:
    protocol_version = None

    def __init__(self, source: HostSource, request: ToolRequest, listener: Listener) -> None:
        self.request_id = f"{request.operation_id}.{secrets.token_hex(6)}"
        self.request = request
        self.listener = listener
        self.hosts: set[Hashable] = set()
        """Those that were sent the request and have a handler for it."""
        self.may_have_run = False
        """Whether a host that has left `hosts` without a reply may have run it."""
        self.deadline: asyncio.TimerHandle | None = None
        self._source = source

    @property
    def tool_call_id(self) -> str:
        given = self.request.extra.get("toolCallId")
        return self.request_id if given is None else str(rawjson.loads(given))

    @property
    def arguments(self) -> Raw:
        return Raw(self.request.arguments or b"{}")

    def send(self) -> None:
        self._source._send(self)

    def cancel(self, reason: str) -> None:
        self._source._lose(self, "a host does not acknowledge a cancellation")

    def abandon(self) -> None:
        self._source._end(self)
