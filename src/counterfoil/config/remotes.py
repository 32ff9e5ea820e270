"""Reads the entry of a server at a URL: its address, headers and way to sign in."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from counterfoil.config.dialects import URL_KEYS, Dialect
from counterfoil.config.documents import Place
from counterfoil.config.errors import ConfigError
from counterfoil.config.model import Credentials, ServerConfig, Transport
from counterfoil.config.variables import Variables
from counterfoil.credentials.settings import OAuthSettings, read_oauth
from counterfoil.sources.mcp.endpoints import HttpEndpoint

HELPER_KEYS = ("headersHelper", "http_headers_helper")

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def read_remote(
    name: str, entry: Place, transport: Transport, variables: Variables
) -> ServerConfig:
    url = variables.text(entry.first(*URL_KEYS)).strip()
    endpoint = HttpEndpoint(url=url, headers=_read_headers(entry, variables), transport=transport)
    with entry.blamed():
        checked(endpoint)
    helper, ttl = entry.first(*HELPER_KEYS), entry["headersRefreshTtlMs"]
    credentials = Credentials(
        headers_command=helper.text() if helper.value else None,
        headers_ttl=ttl.number() / 1000 if ttl.given else None,
        directory=variables.base,
        oauth=_read_client_oauth(entry, variables),
    )
    return ServerConfig(name=name, endpoint=endpoint, credentials=credentials)


def checked(endpoint: HttpEndpoint) -> HttpEndpoint:
    """Raise `ConfigError`, without a place, for a URL or a header that cannot be sent."""
    try:
        parts = urlsplit(endpoint.url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("expected a URL that starts with http:// or https:// and names a host")
    for name, value in endpoint.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError("a header's name has a space, a colon or another odd character")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise ConfigError(f"the header {name} has a line break or a control character in it")
    return endpoint


def _read_headers(entry: Place, variables: Variables) -> dict[str, str]:
    in_options = entry["requestOptions"]["headers"]
    written = in_options if in_options.given else entry.first("headers", "http_headers")
    headers = {name: variables.text(place).strip() for name, place in written.members()}
    if variables.dialect is Dialect.CONTINUE and entry["apiKey"].given:
        headers.setdefault("Authorization", f"Bearer {variables.text(entry['apiKey'])}")
    for name, place in entry["env_http_headers"].members():
        if value := os.environ.get(place.text()):
            headers[name] = value
    if (bearer := entry["bearer_token_env_var"]).given:
        if not os.environ.get(bearer.text()):
            raise bearer.error("the environment variable that this names is not set. Set it")
        headers["Authorization"] = f"Bearer {os.environ[bearer.value]}"
    return headers


def _read_client_oauth(entry: Place, variables: Variables) -> OAuthSettings | None:
    oauth = entry.first("oauth", "auth")
    if not isinstance(oauth.value, Mapping) or oauth["enabled"].value is False:
        return None
    texts = {
        "client_id": oauth.first("clientId", "CLIENT_ID", "client_id"),
        "client_secret": oauth.first("clientSecret", "CLIENT_SECRET", "client_secret"),
        "redirect_uri": oauth["redirectUri"],
    }
    fields = {name: variables.text(place) for name, place in texts.items() if place.value}
    if port := int(oauth["callbackPort"].number()):
        fields["redirect_uri"] = f"http://localhost:{port}/callback"
    if oauth["scopes"].given:
        fields["scopes"] = oauth["scopes"].value
    return replace(oauth, value=fields).read(read_oauth)
