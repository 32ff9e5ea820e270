"""What it proves when a host's handler threw, or its answer cannot be read.

Nothing, for a write: a timeout, a dropped connection and a result that cannot be encoded all arrive
as that one `error`, and each can follow the effect. So it counts as a lost reply, as it does for a
Python function. A handler says that it failed by returning a failure.
"""

import re
from collections.abc import Callable

from msgspec.structs import replace

from counterfoil.operations.policy import Policy
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.tools import AnswerDetails, ToolAnswerParams
from counterfoil.sources.mcp.redaction import scrub

_MAX_CHARACTERS = 2000
_THREW = "Its handler threw an error, whose details the application does not share"
# The head of a message may end within the id, whose first 36 characters name its operation.
_REQUEST_ID = re.compile(rb'"requestId"\s*:\s*"([\w.-]{36,})')


class HandlerErrors:
    def __init__(self, policy_of: Callable[[str], Policy]) -> None:
        self._policy_of = policy_of
        self._open: dict[str, events.HostToolRequested] = {}
        self._thrown: dict[str, str | None] = {}
        """By the id of each of the model's calls that is under way."""

    def apply(self, event: Message) -> None:
        match event:
            case events.HostToolRequested():
                self._open[event.request_id] = event
            case events.HostToolCompleted():
                self._open.pop(event.request_id, None)
            case events.ToolStart():
                self._thrown[event.tool_call_id] = None
            case events.ToolComplete():
                self._thrown.pop(event.tool_call_id, None)

    def judge(self, answer: ToolAnswerParams) -> ToolAnswerParams:
        """The answer to act on. A write's error text reaches neither the model nor the evidence."""
        if not _threw(answer):
            return answer
        request = self._open.get(answer.request_id)
        if request is None:
            return as_lost(answer)
        text = scrub((answer.error or "")[:_MAX_CHARACTERS])
        policy = self._policy_of(request.tool_name)
        if policy.effect == "read" and not policy.effect_when:
            return replace(answer, error=text)
        if request.tool_call_id in self._thrown:
            self._thrown[request.tool_call_id] = text
        return as_lost(answer)

    def in_place_of(self, unreadable: bytes, problem: str) -> ToolAnswerParams | None:
        """The answer that ends the request which `unreadable` names. No SDK sends a second one."""
        named = _REQUEST_ID.search(unreadable)
        for request_id, request in self._open.items():
            if named and request_id.startswith(named[1].decode()):
                answer = ToolAnswerParams(request.session_id, request_id)
                why = f"Its answer cannot be read. {problem}"
                return replace(answer, error=why, counterfoil=AnswerDetails("unconfirmed"))
        return None

    def thrown_by(self, tool_call_id: str) -> str | None:
        """For the application's eyes: its SDK has swallowed the exception."""
        return self._thrown.get(tool_call_id)


def as_lost(answer: ToolAnswerParams) -> ToolAnswerParams:
    """Any answer but a handler's exception is returned as it is."""
    if not _threw(answer):
        return answer
    return replace(answer, error=_THREW, counterfoil=AnswerDetails("unconfirmed"))


def _threw(answer: ToolAnswerParams) -> bool:
    judged = answer.counterfoil is not None and answer.counterfoil.outcome is not None
    return answer.error is not None and answer.result is None and not judged
