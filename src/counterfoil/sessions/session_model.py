"""A session's model: which one it is, and the asking of it with the session's credentials."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.models import ProviderToken, ProviderTokenParams
from counterfoil.protocols.copilot.sessions import Provider, SendParams, SessionSettings
from counterfoil.sessions.asking.host_requests import HostRequests, NoAnswerError
from counterfoil.sessions.hosts import Hosts
from counterfoil.sessions.model import (
    AnswerListener,
    ChatMessage,
    Completion,
    Json,
    ModelError,
    ModelQuery,
)
from counterfoil.sessions.providers import (
    Models,
    endpoint_of,
    merge_headers,
    model_from_environment,
    provider_from_environment,
)


class SessionModel:
    def __init__(
        self,
        session_id: str,
        models: Models,
        settings: Callable[[], SessionSettings],
        hosts: Hosts,
        requests: HostRequests,
    ) -> None:
        self.had_provider = False
        """A conversation that began with its own provider never goes to the default one."""
        self._session_id = session_id
        self._models = models
        self._settings = settings
        self._hosts = hosts
        self._requests = requests

    @property
    def name(self) -> str | None:
        settings = self._settings()
        provider_model = settings.provider and settings.provider.model_id
        return settings.model or provider_model or model_from_environment()

    @property
    def window(self) -> int | None:
        """The most tokens that a request may have, if the host has said."""
        provider = self._settings().provider
        return int(provider.max_prompt_tokens) if provider and provider.max_prompt_tokens else None

    def warm_up(self) -> None:
        """Load the provider's client while the host prepares its first message."""
        provider = self._settings().provider
        self._models.warm_up("anthropic" if provider and provider.type == "anthropic" else "openai")

    async def ask(
        self,
        messages: Sequence[ChatMessage],
        params: SendParams | None = None,
        *,
        tools: Sequence[Json] = (),
        listener: AnswerListener | None = None,
        shaped: bool = False,
    ) -> Completion:
        """One answer, or `ModelError`. With a `listener` it is streamed.

        `params` gives the request's headers and, if `shaped`, the format of the answer.
        """
        settings, provider = self._settings(), self._provider()
        if not (model := provider.wire_model or self.name):
            raise RequestError("The session has no model. Give `model`, or set COPILOT_MODEL.")
        if provider.has_bearer_token_provider:
            provider = replace(provider, bearer_token=await self._token())
        endpoint = endpoint_of(provider, model, settings.client_name)
        if params is not None:
            endpoint.headers = merge_headers(endpoint.headers, params.request_headers)
        shape = params.response_format if params and shaped else None
        query = ModelQuery(
            model=model,
            messages=messages,
            tools=tools,
            reasoning_effort=settings.reasoning_effort,
            max_output_tokens=int(provider.max_output_tokens or 0) or None,
            response_format=shape.json_schema if shape else None,
        )
        return await self._models.complete(endpoint, query, listener)

    def _provider(self) -> Provider:
        provider = self._settings().provider
        if provider is None and self.had_provider:
            raise RequestError("A provider is never stored. Give it again when you resume.")
        if (provider := provider or provider_from_environment()) is None:
            raise RequestError(
                "The session has no model provider. Give `provider` when you create or resume it,"
                " or set OPENAI_API_KEY or OPENAI_BASE_URL for the runtime."
            )
        return provider

    async def _token(self) -> str:
        """Asked before every request, since the host knows when a token expires and we do not."""
        params = ProviderTokenParams(self._session_id, "default")
        try:
            if not (clients := self._hosts.that(lambda host: host.gives_tokens)):
                raise NoAnswerError("the client with the token callback has left")
            method = "providerToken.getToken"
            token = (await self._requests.send(clients[-1], method, params, ProviderToken)).token
            if not token.strip():
                raise NoAnswerError("the callback's answer is empty")
        except NoAnswerError as error:
            raise ModelError(f"There is no token for the model provider: {error}.") from None
        return token
