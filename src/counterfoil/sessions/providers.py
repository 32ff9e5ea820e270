"""Which model endpoint a session uses, and how it is addressed. Nothing here is ever stored."""

import os
from collections.abc import Mapping
from urllib.parse import parse_qsl, quote, urlsplit, urlunsplit

import msgspec

from counterfoil.credentials.headers import check_headers
from counterfoil.credentials.interface import CredentialError
from counterfoil.protocols.copilot.base import INVALID_PARAMS, Confidential, RequestError
from counterfoil.protocols.copilot.sessions import Provider

# A shorter value would be found in ordinary words.
_SHORTEST_SECRET = 6


class Endpoint(Confidential):
    base_url: str
    query: dict[str, str]
    headers: dict[str, str]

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
            "apiKey": environ.get("COPILOT_PROVIDER_API_KEY"),
            "bearerToken": environ.get("COPILOT_PROVIDER_BEARER_TOKEN"),
            "azure": {"apiVersion": environ.get("COPILOT_PROVIDER_AZURE_API_VERSION")},
        }
        try:
            return msgspec.convert(fields, Provider)
        except msgspec.ValidationError:
            raise RequestError("COPILOT_PROVIDER_TYPE must be openai or azure.") from None
    url, key = environ.get("OPENAI_BASE_URL"), environ.get("OPENAI_API_KEY")
    return Provider(url or "https://api.openai.com/v1", api_key=key) if url or key else None


def model_from_environment() -> str | None:
    return os.environ.get("COPILOT_MODEL") or None


def check_provider(provider: Provider) -> None:
    """Refuse what is not served, while the host can still be told."""
    if provider.type == "anthropic":
        raise _refusal("type 'anthropic' is not supported; use its OpenAI-compatible endpoint")
    if provider.wire_api == "responses":
        raise _refusal("wireApi 'responses' is not supported; use 'completions'")
    if provider.has_bearer_token_provider or provider.api_key_command:
        raise _refusal("token callbacks and commands are not supported; give apiKey or bearerToken")
    endpoint_of(provider, "model")


def endpoint_of(provider: Provider, model: str) -> Endpoint:
    try:
        url = urlsplit(provider.base_url.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise _refusal("baseUrl must be an http or https URL, such as http://localhost:11434/v1")
    path, query = url.path.rstrip("/"), dict(parse_qsl(url.query))
    headers = {}
    if provider.type == "azure":
        version = provider.azure.api_version if provider.azure else None
        if version:
            query["api-version"] = version
        if "/openai/" not in path:
            route = f"deployments/{quote(model, safe='')}" if version else "v1"
            path = f"{path.removesuffix('/openai')}/openai/{route}"
    if provider.bearer_token:
        headers["Authorization"] = f"Bearer {provider.bearer_token.strip()}"
    elif provider.api_key and provider.type == "azure":
        headers["api-key"] = provider.api_key
    elif provider.api_key:
        headers["Authorization"] = f"Bearer {provider.api_key.strip()}"
    base_url = urlunsplit((url.scheme, url.netloc, path, "", ""))
    return Endpoint(base_url, query, merge_headers(headers, provider.headers))


def merge_headers(first: Mapping[str, str], second: Mapping[str, str] | None) -> dict[str, str]:
    """Check both, and let the second win whatever the case of its names."""
    try:
        pairs = [*check_headers(first).items(), *check_headers(second or {}).items()]
    except CredentialError as error:
        raise _refusal(str(error)) from None
    return {name.title(): value for name, value in pairs}


def _refusal(problem: str) -> RequestError:
    return RequestError(f"The model provider cannot be used: {problem}.", INVALID_PARAMS)
