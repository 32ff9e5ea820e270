"""A rough count of tokens. No one tokenizer fits all providers, and their errors correct us."""

from collections.abc import Iterable

from counterfoil import rawjson
from counterfoil.sessions.model import ChatMessage

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1000


def tokens_in(messages: Iterable[ChatMessage]) -> int:
    return sum(map(_tokens_of, messages))


def text_of(message: ChatMessage) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "[an image]") for part in content)


def _tokens_of(message: ChatMessage) -> int:
    if not isinstance(parts := message.get("content"), list):
        return len(rawjson.dumps(message)) // BYTES_PER_TOKEN
    images = sum("text" not in part for part in parts)
    return len(text_of(message).encode()) // BYTES_PER_TOKEN + images * _IMAGE_TOKENS
