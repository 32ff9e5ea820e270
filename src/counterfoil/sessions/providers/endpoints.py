"""Which model endpoint a session uses, and how it is addressed. Nothing here is ever stored."""

import os
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlsplit, urlunsplit

import msgspec

from counterfoil.credentials.headers import check_headers
from counterfoil.credentials.interface import CredentialError
from counterfoil.protocols.copilot.base import INVALID_PARAMS, Confidential, RequestError
from counterfoil.protocols.copilot.events import ApiName
from counterfoil.protocols.copilot.sessions import Provider

# A shorter value would be found in ordinary words.
_SHORTEST_SECRET = 6
_OPENAI_DOMAINS = (".openai.com", ".openai.azure.com")


class ModelEndpoint(Confidential):
    api: ApiName
    base_url: str
    query: dict[str, str]
    headers: dict[str, str]
    is_openai: bool
    """OpenAI itself or Azure, and not another server of the same API."""
    client_name: str | None
    """The application's name, for `User-Agent`."""

    def scrub(self, text: str) -> str:
        """Providers quote the key that they reject."""
        values = [*self.headers.values(), *self.query.values(), urlsplit(self.base_url).password]
        secrets = {part for value in values if value for part in (value, value.split(" ")[-1])}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[redacted]")
        return text


def provider_from_environment(environ: Mapping[str, str] = os.environ) -> Provider | None:
    """The provider of sessions that name none. A key goes only to the URL of its own family."""
    if url := environ.get("COPILOT_PROVIDER_BASE_URL"):
        fields = {
            "baseUrl": url,
            "type": environ.get("COPILOT_PROVIDER_TYPE") or None,
            "wireApi": environ.get("COPILOT_PROVIDER_WIRE_API") or None,
            "apiKey": environ.get("COPILOT_PROVIDER_API_KEY"),
            "bearerToken": environ.get("COPILOT_PROVIDER_BEARER_TOKEN"),
            "azure": {"apiVersion": environ.get("COPILOT_PROVIDER_AZURE_API_VERSION")},
        }
        try:
            return msgspec.convert(fields, Provider)
        except msgspec.ValidationError:
            raise RequestError(
                "COPILOT_PROVIDER_TYPE must be openai, azure or anthropic, and"
                " COPILOT_PROVIDER_WIRE_API must be completions or responses."
            ) from None
    url, key = environ.get("OPENAI_BASE_URL"), environ.get("OPENAI_API_KEY")
    return Provider(url or "https://api.openai.com/v1", api_key=key) if url or key else None


def model_from_environment() -> str | None:
    return os.environ.get("COPILOT_MODEL") or None


def check_provider(provider: Provider) -> None:
    """Refuse what is not served, while the host can still be told."""
    if provider.api_key_command and not provider.has_bearer_token_provider:
        raise _refusal("apiKeyCommand is not supported; give a token callback, or apiKey")
    for name in ("max_output_tokens", "max_prompt_tokens"):
        if not 0 <= (getattr(provider, name) or 0) < 2**31:
            raise _refusal(f"a limit on tokens must be from 1 to {2**31 - 1}")
    endpoint_of(provider, "model")


def endpoint_of(provider: Provider, model: str, client_name: str | None = None) -> ModelEndpoint:
    try:
        url = urlsplit(provider.base_url.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise _refusal("baseUrl must be an http or https URL, such as http://localhost:11434/v1")
    path, query = url.path.rstrip("/"), dict(parse_qsl(url.query))
    api: ApiName = (
        "messages" if provider.type == "anthropic" else provider.wire_api or "completions"
    )
    if provider.type == "anthropic":
        path = f"{path.removesuffix('/v1')}/v1"
    elif provider.type == "azure":
        version = provider.azure.api_version if provider.azure else None
        if version:
            query["api-version"] = version
        if "/openai/" not in path:
            path = f"{path.removesuffix('/openai')}/openai{_azure_route(api, version, model)}"
    return ModelEndpoint(
        api,
        urlunsplit((url.scheme, url.netloc, path, "", "")),
        query,
        merge_headers(_credentials_of(provider), provider.headers),
        provider.type == "azure" or (url.hostname or "").endswith(_OPENAI_DOMAINS),
        client_name and quote(client_name, safe="/ @"),
    )


def _azure_route(api: ApiName, version: str | None, model: str) -> str:
    if not version:
        return "/v1"
    return "" if api == "responses" else f"/deployments/{quote(model, safe='')}"


def _credentials_of(provider: Provider) -> dict[str, str]:
    if provider.bearer_token:
        return {"Authorization": f"Bearer {provider.bearer_token.strip()}"}
    if not (key := (provider.api_key or "").strip()):
        return {}
    if provider.type == "azure":
        return {"api-key": key}
    # Anthropic reads either. Of the servers that follow its API, some read only one.
    also = {"x-api-key": key} if provider.type == "anthropic" else {}
    return {"Authorization": f"Bearer {key}", **also}


def merge_headers(first: Mapping[str, str], second: Mapping[str, str] | None) -> dict[str, str]:
    """Check both, and let the second win whatever the case of its names."""
    try:
        pairs = [*check_headers(first).items(), *check_headers(second or {}).items()]
    except CredentialError as error:
        raise _refusal(str(error)) from None
    return {name.title(): value for name, value in pairs}


def _refusal(problem: str) -> RequestError:
    return RequestError(f"The model provider cannot be used: {problem}.", INVALID_PARAMS)
