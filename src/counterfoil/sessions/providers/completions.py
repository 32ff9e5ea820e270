"""OpenAI's chat completions, as OpenAI and the many servers that follow it speak them."""

from typing import Any, ClassVar

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import read
from counterfoil.protocols.copilot.events import ApiName
from counterfoil.sessions.model import (
    SIGNED,
    ChatMessage,
    Completion,
    Json,
    ModelCall,
    ModelQuery,
    TokenCount,
)
from counterfoil.sessions.providers.errors import error_in

# Servers have many words for a normal end, so it is the others that are listed.
_CUT_SHORT = {
    "length",
    "model_length",
    "content_filter",
    "error",
    "abort",
    "insufficient_system_resource",
}
# The kinds of OpenRouter's `reasoning_details` that are streamed in pieces, and what is cut up.
_PIECEWISE = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPart(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallPart] | None = None


class _Choice(msgspec.Struct):
    message: _Part | None = None
    delta: _Part | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: TokenCount | None = None
    error: Any = None


class ChatCompletions:
    name: ClassVar[ApiName] = "completions"
    vendor: ClassVar[str] = "openai"
    path: ClassVar[str] = "/chat/completions"

    def __init__(self, limit_name: str = "max_tokens") -> None:
        self._limit_name = limit_name
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._details: list[Json] = []
        self._calls: list[ModelCall] = []
        self._by_index: dict[int | None, ModelCall] = {}
        self._echoes: list[ModelCall] = []
        """Calls that so far are only the name of the one before, said again."""
        self._usage: TokenCount | None = None
        self._finish_reason: str | None = None

    def request(self, query: ModelQuery, *, streamed: bool) -> Json:
        shape = query.response_format and msgspec.to_builtins(query.response_format)
        return {
            "model": query.model,
            "messages": [_with_details(message) for message in query.messages],
            "tools": [{"type": "function", "function": tool} for tool in query.tools],
            "reasoning_effort": query.reasoning_effort,
            self._limit_name: query.max_output_tokens,
            "response_format": shape and {"type": "json_schema", "json_schema": shape},
            "stream": streamed or None,
            "stream_options": {"include_usage": True} if streamed else None,
        }

    def read(self, received: bytes) -> str:
        chunk = read(received, _Chunk)
        choice = chunk.choices[0] if chunk.choices else _Choice()
        if error := chunk.error or choice.error:
            raise error_in(error)
        self._usage = chunk.usage or self._usage
        whole = choice.delta is None and choice.message is not None
        self._finish_reason = choice.finish_reason or ("stop" if whole else self._finish_reason)
        part = choice.delta or choice.message or _Part()
        for call in part.tool_calls or ():
            self._add_call(call, whole=whole)
        for detail in part.reasoning_details or ():
            if whole or not self._continue_detail(detail):
                self._details.append(detail)
        self._thoughts.append(part.reasoning_content or "")
        self._texts.append(part.content or part.refusal or "")
        return self._texts[-1]

    def completion(self) -> Completion | None:
        if self._finish_reason is None:
            return None
        echoes = {id(call) for call in self._echoes if not call.arguments}
        return Completion(
            api=self.name,
            text="".join(self._texts),
            calls=[call for call in self._calls if id(call) not in echoes],
            reasoning="".join(self._thoughts),
            signed=list(self._details),
            usage=self._usage,
            cut_by=self._finish_reason if self._finish_reason in _CUT_SHORT else None,
        )

    def _add_call(self, part: _CallPart, *, whole: bool) -> None:
        function = part.function or _Function()
        before = call = None if whole else self._by_index.get(part.index)
        if call is None or _begins_another(call, part.id, function.name):
            call = self._by_index[part.index] = ModelCall()
            self._calls.append(call)
            if before is not None and not part.id and function.name == before.name:
                self._echoes.append(call)
        call.id, call.name = part.id or call.id, function.name or call.name
        call.extra_content = part.extra_content or call.extra_content
        if isinstance(function.arguments, dict):
            call.arguments = rawjson.dumps(function.arguments).decode()
        else:
            call.arguments += function.arguments or ""

    def _continue_detail(self, piece: Json) -> bool:
        """A signature covers a block's whole text, so the pieces are joined again.

        Their `index` is no guide, since a stream may give every block the index 0.
        """
        last, member = (
            self._details[-1] if self._details else {},
            _PIECEWISE.get(piece.get("type", "")),
        )
        if member is None or last.get("type") != piece["type"]:
            return False
        if last.get("signature") and piece.get(member):
            return False
        text = f"{last.get(member) or ''}{piece.get(member) or ''}"
        last.update({name: value for name, value in piece.items() if value}, **{member: text})
        return True


def _begins_another(call: ModelCall, call_id: str | None, name: str | None) -> bool:
    """Some providers give every call the index 0, and some of those give no ids either."""
    if call_id and call.id:
        return call_id != call.id
    if not (name and call.name):
        return False
    return name != call.name or _is_whole(call.arguments)


def _is_whole(arguments: str) -> bool:
    try:
        return arguments.rstrip().endswith("}") and isinstance(
            rawjson.loads(arguments.encode()), dict
        )
    except ValueError:
        return False


def _with_details(message: ChatMessage) -> ChatMessage:
    if SIGNED not in message:
        return message
    return {"reasoning_details" if key == SIGNED else key: value for key, value in message.items()}
