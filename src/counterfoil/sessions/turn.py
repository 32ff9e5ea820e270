"""The agent loop for one message: ask the model, run its tool calls, and ask again.

An answer with tool calls is stored, with the ids of their operations, before any of them is made.
What to do next is read from the conversation, so another process can take over at any point.
"""

import uuid
from collections.abc import Callable, Mapping
from functools import partial

from counterfoil.engine import StopReason
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot import events
from counterfoil.protocols.copilot.sessions import OwnSettings
from counterfoil.sessions.asking.hooks import FROM_HOOK, BlockedError
from counterfoil.sessions.compaction import Compactor
from counterfoil.sessions.interrupted import InterruptedCalls
from counterfoil.sessions.model import Completion
from counterfoil.sessions.model_request import ask_model
from counterfoil.sessions.permissions import REJECTED
from counterfoil.sessions.prompts import Prompt
from counterfoil.sessions.records import CallProgress, MessageEnded
from counterfoil.sessions.results import revise
from counterfoil.sessions.settings import DEFAULT_MAX_ROUNDS
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.tool_calls import ToolCalls, request_for
from counterfoil.sessions.toolset import SessionTool

_SUMMARY_CHARACTERS = 100


class RoundLimitError(CounterfoilError):
    """The model kept calling tools."""


class Turn:
    """With `interrupted`, it continues a turn whose prompts the conversation already has."""

    def __init__(
        self,
        session: SessionState,
        compactor: Compactor,
        prompts: list[Prompt],
        take_urgent: Callable[[], list[Prompt]],
        interrupted: InterruptedCalls | None = None,
    ) -> None:
        self.prompts = prompts
        """Its message, then those sent with the mode `immediate` while it ran."""
        self.response: events.Event | None = None
        self.unheard: list[Prompt] = []
        """Those of them that the hooks have still to pass."""
        self._session = session
        self._compactor = compactor
        self._take_urgent = take_urgent
        self._interrupted = interrupted
        self._calls: ToolCalls | None = None
        self._was_sent_back = False
        if interrupted is None:
            self._tell(prompts[0])

    async def run(self) -> None:
        session = self._session
        if self.unheard and not await self._pass_hooks():
            return
        summary = " ".join(self.prompts[0].params.prompt[: 10 * _SUMMARY_CHARACTERS].split())
        if session.conversation.turns == 0:
            await session.log.amend(summary=summary[:_SUMMARY_CHARACTERS])
        limit = (session.settings.counterfoil or OwnSettings()).max_rounds or DEFAULT_MAX_ROUNDS
        review = session.hooks.after_tool if session.hooks.clients else None
        await revise(session.conversation, session.shared, session.emit, review)
        if self._interrupted is not None and not await self._finish_interrupted_round():
            return
        for _ in range(limit):
            await self._pass_hooks()
            if not await self._round() and not await self._is_sent_back():
                return
        raise RoundLimitError(
            f"The model was still calling tools after {limit} rounds. Send a message to let it go"
            " on, or raise counterfoil.maxRounds."
        )

    def stop(self, reason: StopReason) -> None:
        self._session.permissions.forget_all()
        if self._calls is not None:
            self._calls.stop(reason)

    def _tell(self, prompt: Prompt) -> None:
        if self._session.hooks.clients:
            self.unheard.append(prompt)
        else:
            self._session.emit(prompt.as_event())

    async def _pass_hooks(self) -> bool:
        """Tell the model the messages that wait for hooks. False if all of them were blocked."""
        session, passed = self._session, False
        while self.unheard:
            prompt = self.unheard[0]
            try:
                messages = await session.hooks.message(prompt.as_event())
            except BlockedError as error:
                session.emit(events.SessionWarning("policy_blocked", str(error), prompt.id))
                session.record(MessageEnded(prompt.id))
            else:
                passed, prompt.params.prompt = True, messages[-1].content
                for message in messages:
                    session.emit(message)
            del self.unheard[0]
        return passed

    async def _is_sent_back(self) -> bool:
        """Whether a hook has the model go on, now that it has given its answer."""
        session, answer = self._session, self._session.conversation.answer
        if answer is None or answer.data.tool_requests:
            return False
        if (reason := await session.hooks.reason_to_go_on(again=self._was_sent_back)) is None:
            return False
        self._was_sent_back = True
        session.emit(events.UserMessage(reason, source=FROM_HOOK))
        return True

    async def _round(self) -> bool:
        """Whether the model is to be asked again."""
        session, prompt = self._session, self.prompts[-1]
        session.emit(events.TurnStart(str(session.conversation.turns)))
        offered = await session.tools.offered(retry=self.response is None)
        ask = partial(ask_model, session, prompt.params, offered)
        completion = await self._compactor.within_window(ask, prompt.params)
        requests = self._requests(completion)
        self.response = session.emit(completion.as_event(prompt.id, requests))
        if usage := completion.usage:
            session.emit(
                events.Usage(completion.model, usage.prompt_tokens, usage.completion_tokens)
            )
        await session.log.flush()
        await self._run_calls(offered)
        return self._end_round()

    async def _finish_interrupted_round(self) -> bool:
        session = self._session
        self.response = session.conversation.answer
        await session.tools.wait_for_header_interest()
        if session.conversation.unanswered:
            await self._run_calls(await session.tools.offered(retry=True), self._interrupted)
        return self._end_round() or await self._is_sent_back()

    async def _run_calls(
        self, offered: Mapping[str, SessionTool], interrupted: InterruptedCalls | None = None
    ) -> None:
        traceparent = self.prompts[-1].params.traceparent
        self._calls = ToolCalls(self._session, offered, traceparent, interrupted)
        await self._calls.run()

    def _end_round(self) -> bool:
        """Whether the model is to be asked again."""
        conversation = self._session.conversation
        if conversation.open_turn is not None:
            self._session.emit(events.TurnEnd(conversation.open_turn))
        if conversation.answer is not None and not conversation.answer.data.tool_requests:
            return False
        if any(map(self._ends_turn, conversation.latest_calls)):
            return False
        for prompt in self._take_urgent():
            self.prompts.append(prompt)
            self._tell(prompt)
        return True

    def _ends_turn(self, call: CallProgress) -> bool:
        """The user said no and gave no reason, or a tool that is marked as terminal succeeded."""
        declared = self._session.hosts.tool(call.request.name)
        terminal = declared is not None and bool(declared.is_terminal)
        return call.decision == REJECTED or (terminal and call.code == "ok")

    def _requests(self, completion: Completion) -> list[events.RequestedTool]:
        """Some providers give no call ids, or the same ones in every answer."""
        earlier, engine = self._session.conversation.calls, self._session.shared.engine
        requests: dict[str, events.RequestedTool] = {}
        for call in completion.calls:
            usable = call.id and call.id not in earlier and call.id not in requests
            call_id = call.id if usable else f"call_{uuid.uuid4().hex}"
            requests[call_id] = request_for(call, call_id, engine.new_operation_id())
        return list(requests.values())
