"""Has the model summarise messages, in as many requests as its window needs."""

from collections import deque
from collections.abc import Iterable

from counterfoil.protocols.copilot.events import TokensUsed
from counterfoil.protocols.copilot.sessions import SendParams
from counterfoil.sessions.model import ChatMessage, ContextOverflowError
from counterfoil.sessions.state import SessionState
from counterfoil.sessions.summary import shortened
from counterfoil.sessions.tokens import BYTES_PER_TOKEN, text_of

_SYSTEM = "You write summaries from which an assistant can continue a conversation."
_REQUEST = (
    "Summarize the conversation so far in at most {words} words. Keep the user's goals and"
    " constraints, decisions, names, ids and figures, and what remains to be done."
)
# A request takes this many summaries' worth of messages: with the last summary and the new one,
# that fills a window.
_PART_SIZE = 3
_SMALLEST_PART_BYTES = 400


class Summariser:
    def __init__(
        self, session: SessionState, params: SendParams | None, wishes: str | None, tokens: int
    ) -> None:
        """`tokens` is the most that the summary may have."""
        self.tokens_used = TokensUsed(0, 0)
        self._model = session.model
        self._params = params
        self._wishes = wishes or ""
        self._part_bytes = _PART_SIZE * tokens * BYTES_PER_TOKEN

    async def summarise(self, summary: str, messages: Iterable[ChatMessage]) -> str:
        """Each part is read after the summary of those before it."""
        unread = deque(map(_as_plain_text, messages))
        while unread:
            part, room = [unread.popleft()], self._part_bytes
            while unread and (room := room - _size(part[-1])) > _size(unread[0]):
                part.append(unread.popleft())
            try:
                summary = await self._ask(self._fitted(summary), part) or summary
            except ContextOverflowError:
                if self._part_bytes < _SMALLEST_PART_BYTES:
                    raise
                self._part_bytes //= 2
                unread.extendleft(reversed(part))
        return self._fitted(summary)

    def _fitted(self, summary: str) -> str:
        return shortened(summary, self._part_bytes // _PART_SIZE)

    async def _ask(self, summary: str, part: list[tuple[str, str]]) -> str:
        words = min(2000, self._part_bytes // _PART_SIZE // 8)
        texts = [
            ("system", _SYSTEM),
            *([("user", f"The conversation before this, in short:\n{summary}")] if summary else []),
            *((role, shortened(text, self._part_bytes)) for role, text in part if text.strip()),
            ("user", f"{_REQUEST.format(words=words)} {self._wishes}".strip()),
        ]
        messages = [{"role": role, "content": text} for role, text in texts]
        completion = await self._model.ask(messages, self._params)
        if usage := completion.usage:
            self.tokens_used.input_tokens += usage.prompt_tokens or 0
            self.tokens_used.output_tokens += usage.completion_tokens or 0
        return completion.text.strip()


def _as_plain_text(message: ChatMessage) -> tuple[str, str]:
    """A request without tools must have no tool calls in it, and a part may begin anywhere."""
    if message["role"] == "tool":
        return "user", f"[The tool's result]\n{text_of(message)}"
    functions = (call["function"] for call in message.get("tool_calls", ()))
    calls = [f"[Called {each['name']} with {each['arguments']}]" for each in functions]
    return message["role"], "\n".join(filter(None, [text_of(message), *calls]))


def _size(message: tuple[str, str]) -> int:
    return len(message[1].encode()) + 40  # with the role and punctuation around it
