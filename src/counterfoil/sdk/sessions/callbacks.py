"""Answers the runtime's own requests: hooks, the model's questions, and a provider's token."""

from collections.abc import Callable, Mapping
from typing import Any

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    RequestError,
    read,
)
from counterfoil.protocols.copilot.hooks import HookParams
from counterfoil.protocols.copilot.models import ProviderToken
from counterfoil.protocols.copilot.questions import UserInput, UserInputParams
from counterfoil.sdk.sessions.options import SessionOptions
from counterfoil.sources.threads import call_sync_or_async


async def answer_request(options: SessionOptions, method: str, params: bytes) -> bytes:
    """Raises `RequestError`. Of an exception it gives only the type: the text may hold a secret."""
    if method == "hooks.invoke":
        asked = read(params, HookParams)
        if (hook := (options.hooks or {}).get(asked.hook_type)) is None:
            return b"{}"
        output = await _call(asked.hook_type, Mapping | None, hook, asked.input)
        try:
            return rawjson.dumps({"output": output and dict(output)})
        except TypeError:
            raise RequestError(
                f"{asked.hook_type} must return JSON values", INTERNAL_ERROR
            ) from None
    if method == "userInput.request" and options.ask_user is not None:
        question = read(params, UserInputParams)
        choices = question.choices or []
        said = await _call("ask_user", str, options.ask_user, question.question, choices)
        return rawjson.dumps(UserInput(said, said not in choices))
    if method == "providerToken.getToken" and options.model and options.model.token:
        return rawjson.dumps(ProviderToken(await _call("token", str, options.model.token)))
    raise RequestError(f"This client does not answer {method}.", METHOD_NOT_FOUND)


async def _call(name: str, expected: Any, function: Callable[..., Any], *given: object) -> Any:
    try:
        answer = await call_sync_or_async(function, *given)
    except Exception as error:
        raise RequestError(f"{name} raised {type(error).__name__}", INTERNAL_ERROR) from None
    if not isinstance(answer, expected):
        raise RequestError(f"{name} cannot return a {type(answer).__name__}", INTERNAL_ERROR)
    return answer
