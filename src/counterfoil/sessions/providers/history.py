"""Makes a conversation fit to send: what any provider would refuse is left out or renamed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from msgspec.structs import replace

from counterfoil.protocols.copilot.events import ApiName
from counterfoil.sessions.model import SIGNED, ChatMessage, Json, ModelQuery

_MAX_NAME_CHARACTERS = 64
_DIGEST_CHARACTERS = 8
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class ToolNames:
    """Providers take only `[A-Za-z0-9_-]{1,64}`, so `orders.refund` travels as `orders_refund`."""

    def __init__(self, offered: Iterable[str]) -> None:
        names = sorted(offered, key=lambda name: (safe_name(name) != name, name))
        self._own: dict[str, str] = {}
        for name in names:
            sent = safe_name(name)
            if sent in self._own:
                digest = sha256(name.encode()).hexdigest()[:_DIGEST_CHARACTERS]
                sent = f"{sent[: _MAX_NAME_CHARACTERS - _DIGEST_CHARACTERS - 1]}_{digest}"
            self._own[sent] = name
        self._sent = {name: sent for sent, name in self._own.items()}

    def sent(self, name: str) -> str:
        return self._sent.get(name) or safe_name(name)

    def own(self, sent: str) -> str:
        return self._own.get(sent, sent)


def safe_name(name: str) -> str:
    return _UNSAFE.sub("_", name)[:_MAX_NAME_CHARACTERS] or "_"


def fit_to_send(query: ModelQuery, api: ApiName, names: ToolNames) -> ModelQuery:
    messages = [
        _fitted(message, api, query.model, names) if message["role"] == "assistant" else message
        for message in query.messages
    ]
    tools = [{**tool, "name": names.sent(tool["name"])} for tool in query.tools]
    return replace(query, messages=messages, tools=tools)


def _fitted(message: ChatMessage, api: ApiName, model: str, names: ToolNames) -> ChatMessage:
    """Signed reasoning goes only to the model that made it. Another would refuse the request."""
    fitted = dict(message)
    signed = fitted.pop(SIGNED, None)
    if signed and (signed["api"], signed["model"]) == (api, model):
        fitted[SIGNED] = signed["parts"]
    if calls := message.get("tool_calls"):
        fitted["tool_calls"] = [
            {**call, "function": {**call["function"], "name": names.sent(call["function"]["name"])}}
            for call in calls
        ]
    return fitted


def with_calls(parts: Sequence[Json | None], calls: Iterable[Json]) -> Iterator[Json]:
    """Put each call in its place among an answer's other parts. Any that are left over go last."""
    waiting = iter(calls)
    for part in parts:
        if (filled := part or next(waiting, None)) is not None:
            yield filled
    yield from waiting


def system_text(messages: Iterable[ChatMessage]) -> str:
    return "\n\n".join(message["content"] for message in messages if message["role"] == "system")
