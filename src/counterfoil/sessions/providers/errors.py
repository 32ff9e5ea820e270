"""Reads the errors of providers, each of which has its own shape and its own words."""

import re
from typing import Any

from counterfoil import rawjson
from counterfoil.sessions.model import BrokenAnswerError, ContextOverflowError, ModelError
from counterfoil.sources.mcp.redaction import scrub

_TOO_LARGE = 413
# A rate limit may also speak of too many tokens, and a shorter history would not lift it.
_RATE_LIMITED = 429
_TOO_LONG = re.compile(
    "|".join(
        [
            r"context.(length|window|size|limit)",  # OpenAI, DeepSeek, vLLM, llama.cpp, Mistral
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
            r"input token count.*exceeds",  # Gemini
            r"maximum prompt length",  # xAI
            r"reduce the length of the messages",  # Groq
            r"string_above_max_length",  # OpenAI, of one huge message
        ]
    ),
    re.IGNORECASE,
)


def error_in(body: Any, status: int | None = None) -> ModelError:
    """`status` is None for an error that came within a successful response."""
    match body:
        case {"error": dict() | str() as inner} | [{"error": inner}, *_]:
            body = inner
    fields = body if isinstance(body, dict) else {"message": body}
    said = _text_of(fields.get("message") or body)
    match fields:
        # OpenRouter's own message is only "Provider returned error".
        case {"metadata": {"raw": cause}} if cause:
            said += f": {scrub(_text_of(cause))}"  # It may quote a key that we do not know.
    code, kind = fields.get("code"), fields.get("type")
    if status is None and type(code) is int:
        status = code
    answered = "reported an error" if status is None else f"answered HTTP {status}"
    text = f"The model provider {answered}: {said}"
    if status == _TOO_LARGE or (status != _RATE_LIMITED and _TOO_LONG.search(f"{code} {said}")):
        return ContextOverflowError(text, status)
    if status is None and kind == "overloaded_error":  # Anthropic's 529, once a stream has begun
        return BrokenAnswerError(text)
    return ModelError(text, status)


def _text_of(value: object) -> str:
    return value if isinstance(value, str) else rawjson.dumps(value).decode()
