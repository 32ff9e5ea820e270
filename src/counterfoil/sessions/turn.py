"""The agent loop for one message: ask the model, run its tool calls, and ask again.

A message with tool calls is stored, with the ids of their operations, before any of them is made.
"""

import asyncio
import uuid
from collections.abc import Callable

import msgspec

from counterfoil.engine import StopReason
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.sessions import OwnSettings, SendParams
from counterfoil.sessions.model import Completion
from counterfoil.sessions.model_request import ask_model
from counterfoil.sessions.results import revise
from counterfoil.sessions.settings import DEFAULT_MAX_ROUNDS
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.tool_calls import ToolCalls, request_for

_SUMMARY_CHARACTERS = 100


class RoundLimitError(CounterfoilError):
    """The model kept calling tools."""


class TurnEnding(msgspec.Struct):
    """How the turn of a message ended."""

    aborted: bool = False
    response: events.Event | None = None
    error: events.SessionError | None = None
    event_id: str | None = None


class Prompt:
    """A message that was sent to the session."""

    def __init__(self, params: SendParams) -> None:
        self.id = str(uuid.uuid4())
        self.params = params
        self.ended: asyncio.Future[TurnEnding] = asyncio.get_running_loop().create_future()


class Turn:
    def __init__(
        self, session: SessionState, prompt: Prompt, take_urgent: Callable[[], list[Prompt]]
    ) -> None:
        self.prompts = [prompt]
        """Its message, then those sent with the mode `immediate` while it ran."""
        self.response: events.Event | None = None
        self._session = session
        self._take_urgent = take_urgent
        self._calls: ToolCalls | None = None
        self._tell(prompt)

    async def run(self) -> None:
        session = self._session
        summary = " ".join(self.prompts[0].params.prompt[: 10 * _SUMMARY_CHARACTERS].split())
        if session.conversation.turns == 0:
            await session.log.amend(summary=summary[:_SUMMARY_CHARACTERS])
        limit = (session.settings.counterfoil or OwnSettings()).max_rounds or DEFAULT_MAX_ROUNDS
        await revise(session.conversation, session.shared, session.emit)
        for _ in range(limit):
            turn_id = str(session.conversation.turns)
            session.emit(events.TurnStart(turn_id))
            goes_on = await self._round()
            session.emit(events.TurnEnd(turn_id))
            if not goes_on:
                return
            for prompt in self._take_urgent():
                self.prompts.append(prompt)
                self._tell(prompt)
        raise RoundLimitError(
            f"The model was still calling tools after {limit} rounds. Send a message to let it go"
            " on, or raise counterfoil.maxRounds."
        )

    def stop(self, reason: StopReason) -> None:
        if self._calls is not None:
            self._calls.stop(reason)

    def _tell(self, prompt: Prompt) -> None:
        params = prompt.params
        self._session.emit(events.UserMessage(params.prompt, prompt.id, params.attachments or None))

    async def _round(self) -> bool:
        """Whether the model is to be asked again."""
        session, prompt = self._session, self.prompts[-1]
        offered = await session.tools.offered(retry=self.response is None)
        completion = await ask_model(session, prompt.params, offered)
        requests = self._requests(completion)
        self.response = session.emit(completion.as_event(prompt.id, requests))
        if usage := completion.usage:
            session.emit(
                events.Usage(completion.model, usage.prompt_tokens, usage.completion_tokens)
            )
        await session.log.flush()
        if not requests:
            return False
        calls = self._calls = ToolCalls(session, requests, offered, prompt.params.traceparent)
        await calls.run()
        return not calls.ends_turn

    def _requests(self, completion: Completion) -> list[events.RequestedTool]:
        """Some providers give no call ids, or the same ones in every answer."""
        earlier, engine = self._session.conversation.operation_ids, self._session.shared.engine
        requests: dict[str, events.RequestedTool] = {}
        for call in completion.calls:
            usable = call.id and call.id not in earlier and call.id not in requests
            call_id = call.id if usable else f"call_{uuid.uuid4().hex}"
            requests[call_id] = request_for(call, call_id, engine.new_operation_id())
        return list(requests.values())
