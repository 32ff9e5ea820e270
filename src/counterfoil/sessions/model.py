"""One call to a chat completions endpoint, through the official `openai` client."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.copilot.base import read
from counterfoil.sessions.providers import Endpoint

if TYPE_CHECKING:
    import openai

_MAX_ERROR_CHARACTERS = 1000


class ModelError(CounterfoilError):
    """The model gave no usable answer."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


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
    tool_calls: list[_CallPart] | None = None


class _Choice(msgspec.Struct):
    message: _Part | None = None
    delta: _Part | None = None
    finish_reason: str | None = None


class TokenCount(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: TokenCount | None = None


class ModelCall(msgspec.Struct):
    """A tool call as the model wrote it."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: Any = None


class Completion:
    """A whole answer, put together from one response or from the chunks of a stream."""

    def __init__(self) -> None:
        self.calls: list[ModelCall] = []
        self.reasoning = ""
        self.usage: TokenCount | None = None
        self.finish_reason: str | None = None
        self._texts: list[str] = []
        self._by_index: dict[int | None, ModelCall] = {}

    @property
    def text(self) -> str:
        return "".join(self._texts)

    def add(self, received: object) -> str:
        """Take in a response or a chunk, and return the text that it adds."""
        try:
            chunk = read(rawjson.dumps(received), _Chunk)
        except ValueError as error:
            raise ModelError(f"The answer is not a chat completion: {error}") from None
        self.usage = chunk.usage or self.usage
        if not chunk.choices:
            return ""
        choice = chunk.choices[0]
        whole = choice.delta is None and choice.message is not None
        self.finish_reason = choice.finish_reason or ("stop" if whole else self.finish_reason)
        part = choice.delta or choice.message or _Part()
        for call in part.tool_calls or ():
            self._add_call(call, whole=whole)
        self.reasoning += part.reasoning_content or ""
        self._texts.append(part.content or part.refusal or "")
        return self._texts[-1]

    def _add_call(self, part: _CallPart, *, whole: bool) -> None:
        call = self._by_index.get(part.index)
        # Some providers give every call the index 0, or none.
        if whole or call is None or (part.id and call.id and part.id != call.id):
            call = self._by_index[part.index] = ModelCall()
            self.calls.append(call)
        function = part.function or _Function()
        call.id, call.name = part.id or call.id, function.name or call.name
        call.extra_content = part.extra_content or call.extra_content
        if isinstance(function.arguments, dict):
            call.arguments = rawjson.dumps(function.arguments).decode()
        else:
            call.arguments += function.arguments or ""


class Models:
    """The connections to model providers, shared by all sessions."""

    def __init__(self) -> None:
        self._loading: asyncio.Task[openai.AsyncOpenAI] | None = None

    def warm_up(self) -> "asyncio.Task[openai.AsyncOpenAI]":
        """Importing `openai` takes about a second, which the event loop must not spend."""
        if self._loading is None:
            self._loading = asyncio.create_task(asyncio.to_thread(_load_client))
        return self._loading

    async def complete(
        self, endpoint: Endpoint, body: dict[str, Any], on_text: Callable[[str], None] | None
    ) -> Completion:
        """Ask for one answer. With `on_text` it is streamed."""
        client = await asyncio.shield(self.warm_up())
        try:
            completion = await _ask(client, endpoint, body, on_text)
        except Exception as error:
            raise _explain(error, endpoint) from None
        if completion.finish_reason is None:
            raise ModelError("The model provider's answer is empty, or ended before it was whole.")
        if completion.finish_reason == "length" and completion.calls:
            raise ModelError("The model ran out of tokens within a tool call, so none was made.")
        return completion

    async def close(self) -> None:
        if self._loading is not None:
            await (await self._loading).close()


def _load_client() -> "openai.AsyncOpenAI":
    import openai

    # A redirect would carry keys in custom headers to another origin.
    http = openai.DefaultAsyncHttpxClient(follow_redirects=False)
    return openai.AsyncOpenAI(api_key="unused", base_url="http://unused.invalid", http_client=http)


async def _ask(
    client: "openai.AsyncOpenAI",
    endpoint: Endpoint,
    body: dict[str, Any],
    on_text: Callable[[str], None] | None,
) -> Completion:
    import openai

    # The client reads these from the environment, where they were meant for another provider.
    ambient = ["Authorization", "OpenAI-Organization", "OpenAI-Project"]
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
        ambient.append(line.partition(":")[0].strip())
    given = {name.lower() for name in endpoint.headers}
    omitted = {name: openai.Omit() for name in ambient if name.lower() not in given}
    options: Any = {"headers": {**omitted, **endpoint.headers}, "params": endpoint.query}
    # `post` skips the typed methods' walk over every message, which is slow on a long history.
    url, completion = f"{endpoint.base_url}/chat/completions", Completion()
    if on_text is None:
        completion.add(await client.post(url, cast_to=object, body=body, options=options))
        return completion
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    chunks = await client.post(
        url,
        cast_to=object,
        body=body,
        options=options,
        stream=True,
        stream_cls=openai.AsyncStream[object],
    )
    async with chunks:
        async for chunk in chunks:
            if text := completion.add(chunk):
                on_text(text)
    return completion


def _explain(error: Exception, endpoint: Endpoint) -> ModelError:
    import openai

    status = None
    if isinstance(error, openai.APIStatusError):
        status = error.status_code
        said = error.body.get("message") if isinstance(error.body, dict) else None
        text = f"The model provider answered HTTP {status}: {said or error.body}"
    elif isinstance(error, openai.APIConnectionError):
        text = (
            f"The model provider cannot be reached; check its baseUrl. {error.__cause__ or error}"
        )
    elif isinstance(error, ModelError):
        text = str(error)
    else:
        text = f"The model provider's answer broke off: {type(error).__name__}: {error}"
    printable = text.encode(errors="replace").decode()
    return ModelError(endpoint.scrub(printable)[:_MAX_ERROR_CHARACTERS], status)
