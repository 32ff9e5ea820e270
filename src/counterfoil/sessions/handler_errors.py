"""What it proves when a stock SDK says that a host's handler threw.

Nothing, for a write: a timeout, a dropped connection and a result that cannot be encoded all arrive
as that one `error`, and each can follow the effect. So it counts as a lost reply, as it does for a
Python function. A handler says that it failed by returning a failure.
"""

from collections.abc import Callable

from msgspec.structs import replace

from counterfoil.operations.policy import Policy
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.base import Message
from counterfoil.protocols.copilot.tools import AnswerDetails, ToolAnswerParams
from counterfoil.sources.mcp.redaction import scrub

_MAX_CHARACTERS = 2000
_THREW = "Its handler threw an error, whose details the application does not share"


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
