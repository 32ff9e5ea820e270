"""Keeps a conversation within the model's window, by replacing its older part with a summary.

The model writes the summary's prose. Which writes took effect is not left to it: that list comes
from the ledger, and is carried from each summary into the next.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from counterfoil import rawjson
from counterfoil.operations.evidence import Outcome
from counterfoil.protocols.copilot import events, history
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.sessions import InfiniteSessions, SendParams
from counterfoil.sessions.model import ChatMessage, Completion, ContextOverflowError, ModelError
from counterfoil.sessions.records import CallProgress, Summary, WriteFact
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.summarising import Summariser
from counterfoil.sessions.summary import fact_kind, fact_line, shortened
from counterfoil.sessions.tokens import BYTES_PER_TOKEN, text_of, tokens_in

# For a provider without maxPromptTokens. A smaller window shows itself by refusing a request.
DEFAULT_WINDOW_TOKENS = 128_000
DEFAULT_THRESHOLD = 0.8
# The latest messages, the summary's prose and its list of writes each get this share of a window.
_SHARE = 0.2
_SMALLEST_SHARE_TOKENS = 250
# Compacting less than this share of a request would not help it.
_WORTH_COMPACTING = 0.1
_MAX_ARGUMENT_BYTES = 300


class Compactor:
    def __init__(self, session: SessionState) -> None:
        self._session = session
        self._lock = asyncio.Lock()
        self._uncounted = 0
        """The tokens that the provider counted in the last request, beyond our estimate."""

    @property
    def window(self) -> int:
        return self._session.model.window or DEFAULT_WINDOW_TOKENS

    @property
    def threshold(self) -> int:
        """A request with this many tokens is compacted first."""
        options = self._options
        first = options.background_compaction_threshold or DEFAULT_THRESHOLD
        return int(self.window * min(first, options.buffer_exhaustion_threshold or 1))

    @property
    def _options(self) -> InfiniteSessions:
        return self._session.settings.infinite_sessions or InfiniteSessions()

    async def within_window(
        self, ask: Callable[[], Awaitable[Completion]], params: SendParams
    ) -> Completion:
        """Ask the model, and compact if the request is nearly too long or is refused as such."""
        enabled = self._options.enabled is not False
        if enabled and self._tokens() + self._uncounted >= self.threshold:
            with suppress(ModelError):  # The request may still fit.
                await self._compact_if_worth_it("threshold", params, self.threshold)
        while True:
            try:
                return self._counted(await ask())
            except ContextOverflowError:
                size = min(self.window, self._tokens())
                if enabled and await self._compact_if_worth_it("context_limit_retry", params, size):
                    continue
                if not self._cut_latest_results():
                    self._cut_latest_prompt()
                    raise

    async def compact(self, instructions: str | None) -> history.Compacted:
        """On a host's request. In a running turn, its prompt and its latest calls are kept."""
        async with self._lock:
            conversation = self._session.conversation
            running = bool(conversation.backlog.running)
            older = self._older(0) if running else self._messages()
            if not older:
                return history.Compacted(True, 0, 0)
            return await self._replace(older, "manual", None, self.window, instructions)

    def _messages(self) -> list[ChatMessage]:
        conversation = self._session.conversation
        return conversation.messages[1 if conversation.summary else 0 :]

    def _tokens(self) -> int:
        return tokens_in(self._session.conversation.messages)

    def _counted(self, completion: Completion) -> Completion:
        estimate, usage = self._tokens(), completion.usage
        self._uncounted = max(0, ((usage and usage.prompt_tokens) or 0) - estimate)
        tokens = estimate + self._uncounted + ((usage and usage.completion_tokens) or 0)
        length = len(self._session.conversation.messages) + 1
        self._session.emit(events.ContextUsage(tokens, self.window, length))
        return completion

    async def _compact_if_worth_it(
        self, trigger: events.Trigger, params: SendParams, size: float
    ) -> bool:
        async with self._lock:
            older, total = self._older(_SHARE * size), self._tokens()
            summary_tokens = total - tokens_in(self._messages())
            if not older or not _is_much_of(total, tokens_in(older) + summary_tokens):
                return False
            await self._replace(older, trigger, params, size)
            return True

    def _older(self, kept_tokens: float) -> list[ChatMessage]:
        """What to summarise. A call and its results are never parted.

        The user's last message stays, and so do the latest calls: a model that saw the request
        and not its own calls would make them again.
        """
        messages = self._messages()
        cut = len(messages)
        for index in reversed(range(len(messages))):
            kept_tokens -= tokens_in([messages[index]])
            if messages[index]["role"] != "tool":
                if kept_tokens < 0 and cut < len(messages):
                    break
                cut = index
        prompt = _latest_prompt(messages)
        return [message for message in messages[:cut] if message is not prompt]

    async def _replace(
        self,
        older: list[ChatMessage],
        trigger: events.Trigger,
        params: SendParams | None,
        size: float,
        instructions: str | None = None,
    ) -> history.Compacted:
        session, conversation = self._session, self._session.conversation
        earlier = conversation.summary or Summary("")
        share = max(_SMALLEST_SHARE_TOKENS, int(_SHARE * size))
        session.emit(events.CompactionStart(self._tokens(), trigger))
        summariser = Summariser(session, params, instructions, share)
        try:
            text = await summariser.summarise(earlier.text, older)
            ids = (message.get("tool_call_id", "") for message in older)
            calls = [conversation.calls[id] for id in ids if id in conversation.calls]
            facts = await asyncio.gather(*map(self._fact_of, calls))
            if session.conversation is not conversation:
                raise RequestError("The session was truncated or reopened meanwhile.")
        except BaseException as error:
            session.emit(events.CompactionComplete(False, error=str(error) or "It was stopped."))
            raise
        summary = _with_writes(text, earlier, list(filter(None, facts)), share)
        gone, before = set(map(id, older)), self._tokens()
        kept = [message for message in self._messages() if id(message) not in gone]
        session.record(conversation.checkpoint(summary, kept, session.log.length))
        shown = conversation.messages[0]["content"]
        session.emit(events.CompactionComplete(True, shown, summariser.tokens_used))
        await session.log.flush()
        return history.Compacted(True, max(0, before - self._tokens()), len(older), shown)

    async def _fact_of(self, call: CallProgress) -> WriteFact | None:
        if call.operation_id is None:
            return None
        operation = await self._session.shared.ledger.get(call.operation_id)
        if operation is None:  # It has been pruned, so its last result is all that is known.
            executed, open_question = call.code == "ok", call.code in ("unconfirmed", "running")
        elif operation.effect == "read":
            return None
        else:
            open_question = not operation.settled or bool(operation.contradicted)
            executed = operation.outcome is Outcome.EXECUTED and not open_question
        if not (executed or open_question):
            return None
        arguments = shortened(rawjson.dumps(call.arguments).decode(), _MAX_ARGUMENT_BYTES)
        return WriteFact(call.operation_id, call.request.name, arguments, executed)

    def _cut_latest_results(self) -> bool:
        """Make the longest results a quarter as long, unless that would not help."""
        results = [call.message for call in self._session.conversation.latest_calls]
        longest = max((len(each["content"].encode()) for each in results), default=0)
        longest //= BYTES_PER_TOKEN
        if longest <= _SMALLEST_SHARE_TOKENS or not _is_much_of(self._tokens(), tokens_in(results)):
            return False
        self._cut(results, longest // 4)
        return True

    def _cut_latest_prompt(self) -> None:
        """A message that is too long by itself would make every later one fail too."""
        prompt = _latest_prompt(self._messages())
        if prompt is not None and tokens_in([prompt]) > _SMALLEST_SHARE_TOKENS:
            self._cut([prompt], _SMALLEST_SHARE_TOKENS)

    def _cut(self, messages: list[ChatMessage], tokens: int) -> None:
        session, conversation = self._session, self._session.conversation
        for message in messages:
            message["content"] = shortened(text_of(message), tokens * BYTES_PER_TOKEN)
        kept, count = self._messages(), session.log.length
        session.record(conversation.checkpoint(conversation.summary, kept, count))


def _is_much_of(total: int, tokens: int) -> bool:
    return tokens >= _WORTH_COMPACTING * total


def _latest_prompt(messages: Sequence[ChatMessage]) -> ChatMessage | None:
    return next((message for message in reversed(messages) if message["role"] == "user"), None)


def _with_writes(text: str, earlier: Summary, added: list[WriteFact], tokens: int) -> Summary:
    """When the list is full, the oldest writes are only counted. Unconfirmed ones go last."""
    writes = {write.operation_id: write for write in (*earlier.writes, *added)}
    counted, room = Counter(earlier.counted), tokens * BYTES_PER_TOKEN
    newest_first = reversed(writes.values())
    for write in sorted(newest_first, key=lambda write: write.executed):
        room -= len(fact_line(write)) + 1
        if room < 0:
            counted[fact_kind(writes.pop(write.operation_id))] += 1
    return Summary(text, list(writes.values()), dict(counted))
