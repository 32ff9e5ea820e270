"""Asks a model through its vendor's official client, which is imported when it is first needed."""

import asyncio
import importlib
import os
from collections.abc import Callable
from typing import Any

from counterfoil import rawjson
from counterfoil.sessions.model import (
    AnswerListener,
    BrokenAnswerError,
    Completion,
    ContextOverflowError,
    ModelApi,
    ModelError,
    ModelQuery,
)
from counterfoil.sessions.providers.completions import ChatCompletions
from counterfoil.sessions.providers.endpoints import ModelEndpoint
from counterfoil.sessions.providers.errors import error_in
from counterfoil.sessions.providers.history import ToolNames, fit_to_send
from counterfoil.sessions.providers.messages import AnthropicMessages
from counterfoil.sessions.providers.responses import OpenAiResponses
from counterfoil.wire.network import tls_context

RETRY_PAUSES_S = (0.25, 1.0)
"""Before each new try of an answer that broke off. The clients retry what fails before that."""

_MAX_ERROR_CHARACTERS = 1000
_CLIENT_CLASSES = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}
# The clients add these from the environment, where they were meant for another provider.
_AMBIENT_HEADERS = ("Authorization", "X-Api-Key", "OpenAI-Organization", "OpenAI-Project")


class Models:
    """The connections to model providers, shared by all sessions."""

    def __init__(self) -> None:
        self._loading: dict[str, asyncio.Task[_VendorClient]] = {}
        self._refuse_max_tokens: set[tuple[str, str]] = set()
        """By URL and model: OpenAI's own models, reached through a proxy."""

    def warm_up(self, vendor: str) -> "asyncio.Task[_VendorClient]":
        """Importing a client takes about a second, which the event loop must not spend."""
        if vendor not in self._loading:
            self._loading[vendor] = asyncio.create_task(asyncio.to_thread(_VendorClient, vendor))
        return self._loading[vendor]

    async def complete(
        self, endpoint: ModelEndpoint, query: ModelQuery, listener: AnswerListener | None = None
    ) -> Completion:
        """Ask for one answer, or raise `ModelError`. With `listener` it is streamed."""
        names = ToolNames(tool["name"] for tool in query.tools)
        query = fit_to_send(query, endpoint.api, names)
        completion = await self._ask_until_whole(endpoint, query, listener)
        if completion.cut_by is not None and completion.calls:
            full = completion.cut_by == "model_context_window_exceeded"
            raise (ContextOverflowError if full else ModelError)(
                f"The model was cut off within a tool call ({completion.cut_by}), so none was made."
            )
        completion.model = query.model
        for call in completion.calls:
            call.name = names.own(call.name)
        return completion

    async def close(self) -> None:
        for loading in self._loading.values():
            await (await loading).close()

    async def _ask_until_whole(
        self, endpoint: ModelEndpoint, query: ModelQuery, listener: AnswerListener | None
    ) -> Completion:
        for pause_s in RETRY_PAUSES_S:
            try:
                return await self._ask(endpoint, query, listener)
            except BrokenAnswerError as error:
                if listener is not None:
                    listener.retrying(str(error))
            await asyncio.sleep(pause_s)
        return await self._ask(endpoint, query, listener)

    async def _ask(
        self, endpoint: ModelEndpoint, query: ModelQuery, listener: AnswerListener | None
    ) -> Completion:
        api, where = self._api_for(endpoint, query), (endpoint.base_url, query.model)
        client = await asyncio.shield(self.warm_up(api.vendor))
        try:
            return await client.ask(api, endpoint, query, listener.text if listener else None)
        except ModelError as error:
            named_other = error.status_code == 400 and "max_completion_tokens" in str(error)
            if not named_other or where in self._refuse_max_tokens or not query.max_output_tokens:
                raise
        self._refuse_max_tokens.add(where)
        return await self._ask(endpoint, query, listener)

    def _api_for(self, endpoint: ModelEndpoint, query: ModelQuery) -> ModelApi:
        if endpoint.api == "messages":
            return AnthropicMessages()
        if endpoint.api == "responses":
            return OpenAiResponses()
        # OpenAI's reasoning models refuse `max_tokens`. Ollama and others ignore its successor.
        if endpoint.is_openai or (endpoint.base_url, query.model) in self._refuse_max_tokens:
            return ChatCompletions("max_completion_tokens")
        return ChatCompletions("max_tokens")


class _VendorClient:
    """The two vendors' packages come from one generator, so the same calls serve both."""

    def __init__(self, vendor: str) -> None:
        self._package: Any = importlib.import_module(vendor)
        custom = os.environ.get(f"{vendor.upper()}_CUSTOM_HEADERS", "").splitlines()
        self._ambient = [*_AMBIENT_HEADERS, *(line.partition(":")[0].strip() for line in custom)]
        self._client = getattr(self._package, _CLIENT_CLASSES[vendor])(
            api_key="unused",
            base_url="http://unused.invalid",
            # A redirect would carry keys in custom headers to another origin.
            http_client=self._package.DefaultAsyncHttpxClient(
                follow_redirects=False, verify=tls_context() or True
            ),
        )

    async def close(self) -> None:
        await self._client.close()

    async def ask(
        self,
        api: ModelApi,
        endpoint: ModelEndpoint,
        query: ModelQuery,
        on_text: Callable[[str], None] | None,
    ) -> Completion:
        request = api.request(query, streamed=on_text is not None)
        body = {name: value for name, value in request.items() if value or value is False}
        try:
            await self._exchange(api, endpoint, body, on_text)
            completion = api.completion()
        except Exception as error:
            explained = self._explain(error)
            text = endpoint.scrub(rawjson.whole_characters(str(explained)))
            explained.args = (text[:_MAX_ERROR_CHARACTERS],)
            raise explained from None
        if completion is None:
            raise BrokenAnswerError("The model provider's answer is empty, or ended too soon.")
        return completion

    async def _exchange(
        self,
        api: ModelApi,
        endpoint: ModelEndpoint,
        body: object,
        on_text: Callable[[str], None] | None,
    ) -> None:
        given = {name.lower() for name in endpoint.headers}
        headers = {
            name: self._package.Omit() for name in self._ambient if name.lower() not in given
        }
        if endpoint.client_name and "user-agent" not in given:
            headers["User-Agent"] = f"{endpoint.client_name} {self._client.user_agent}"
        options = {"headers": headers | endpoint.headers, "params": endpoint.query}
        # `post` skips the typed methods' walk over every message, which is slow on a long history.
        url, post = endpoint.base_url + api.path, self._client.post
        if on_text is None:
            api.read(await post(url, cast_to=bytes, body=body, options=options))
            return
        kind = self._package.AsyncStream[object]
        events = await post(
            url, cast_to=object, body=body, options=options, stream=True, stream_cls=kind
        )
        async with events:
            try:
                # An error under status 200, or a server that cannot stream.
                if "json" in events.response.headers.get("Content-Type", ""):
                    on_text(api.read(await events.response.aread()))
                    return
                async for event in events:
                    on_text(api.read(rawjson.dumps(event)))
            except Exception as error:
                if isinstance(error, ModelError | ValueError) or getattr(error, "body", None):
                    raise
                raise _broke_off(error.__cause__ or error) from None

    def _explain(self, error: Exception) -> ModelError:
        if isinstance(error, ModelError):
            return error
        if isinstance(error, self._package.APIConnectionError):
            cause = error.__cause__ or error
            if type(cause).__name__.startswith("Connect"):
                return ModelError(
                    f"The model provider cannot be reached; check its baseUrl. {cause}"
                )
            return ModelError(str(_broke_off(cause)))  # The client has tried again already.
        if isinstance(error, self._package.APIError):
            status = getattr(error, "status_code", 200)
            return error_in(error.body or error.message, None if status == 200 else status)
        why = f"{type(error).__name__}: {error}"
        return ModelError(f"The model provider's answer cannot be read; check its type. {why}")


def _broke_off(cause: BaseException) -> BrokenAnswerError:
    why = f"{type(cause).__name__}: {cause}"
    return BrokenAnswerError(f"The connection to the model provider broke off. {why}")
