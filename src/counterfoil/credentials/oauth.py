"""MCP authorization by `mcp.client.oauth`, over our token store and with our errors.

The library does discovery, registration, PKCE, state, the resource indicator and revocation.
It takes a lock in the store before it uses a refresh token, so processes refresh once.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from mcp.client import oauth

from counterfoil.credentials.interface import AuthorizationRequiredError, CredentialError
from counterfoil.credentials.settings import OAuthSettings
from counterfoil.credentials.store import TokenStore, login_name
from counterfoil.credentials.transport import oauth_http_client

# The library's own words for these name its Python arguments, which our users cannot set.
_EXPLANATIONS = {
    "access_denied": "consent was denied",
    "insecure_server_url": "OAuth needs an https:// URL, except on this machine",
    "pkce_not_advertised": "its authorization server does not offer PKCE with S256",
    "resource_mismatch": "its OAuth metadata names another server; check its URL",
    "issuer_not_listed": "it does not list the authorization server in oauth.issuer",
}


class OAuthClient:
    """Acts for one principal's account on one server."""

    def __init__(
        self, url: str, settings: OAuthSettings, principal: str, store: TokenStore
    ) -> None:
        self._session_id = secrets.token_hex(16)
        app = oauth.OAuthApp(
            "counterfoil",
            store=_Store(store),
            server_settings={url: _server_settings(settings)},
            steps=_Steps(settings),
            http_client_factory=oauth_http_client,
        )
        with _our_errors():
            self._auth = app.auth(url, user_id=principal, account=settings.account)

    async def state(self) -> Literal["not_connected", "connected", "expired"]:
        with _our_errors():
            state = (await self._auth.status()).state
        if state == "not_authorized":
            return "not_connected"
        return "connected" if state == "authorized" else "expired"

    async def access_token(self, *, rejected: str | None) -> tuple[str, float]:
        """A token and its seconds left. `rejected` is replaced only if it is still the newest."""
        with _our_errors():
            token = await self._auth.get_access_token(rejected_token=rejected)
            stored = await self._auth.get_tokens()
        if stored is None or stored.access_token != token:
            return token, 0
        return token, max((stored.expires_at or math.inf) - time.time(), 0)

    async def refresh(self) -> None:
        """Ask the authorization server whether the consent still stands."""
        with _our_errors():
            await self._auth.refresh()

    async def start(self, redirect_uri: str, more_scopes: Sequence[str]) -> tuple[str, str]:
        """The URL for a person to open, and the `state` that its callback will carry."""
        with _our_errors():
            request = await self._auth.start_authorization(
                session_id=self._session_id,
                redirect_uri=redirect_uri,
                additional_scopes=more_scopes,
            )
        return request.url, request.state

    async def finish(self, callback_url: str) -> None:
        with _our_errors():
            await self._auth.finish_authorization(callback_url, session_id=self._session_id)

    async def forget(self) -> bool:
        """Delete the tokens, and return whether they were also revoked."""
        with _our_errors():
            return await self._auth.delete_tokens(revoke=True)


def _server_settings(settings: OAuthSettings) -> oauth.ServerSettings:
    client = None
    if settings.client_id and settings.issuer:
        client = oauth.RegisteredClient(
            issuer=settings.issuer,
            client_id=settings.client_id,
            client_secret=settings.client_secret,
        )
    return oauth.ServerSettings(
        client=client,
        issuer=settings.issuer,
        scopes=settings.scopes,
        allow_fixed_redirect_uri=settings.redirect_uri is not None or bool(settings.client_id),
    )


class _Steps(oauth.OAuthSteps):
    """Lets a public preset client leave its issuer to discovery."""

    def __init__(self, settings: OAuthSettings) -> None:
        self._settings = settings

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        if ctx.settings.client or not self._settings.client_id:
            return await super().get_client(ctx, discovery, scopes)
        issuer = discovery.authorization_server.issuer
        if self._settings.client_secret:
            raise oauth.OAuthError(
                "a client secret is sent only to an issuer that you name. "
                f"The server names {issuer!r}; if that is right, set it as oauth.issuer"
            )
        return oauth.RegisteredClient(issuer=issuer, client_id=self._settings.client_id)


class _Store:
    def __init__(self, store: TokenStore) -> None:
        self._store = store

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        return await asyncio.to_thread(self._store.get, _name_of(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        change = self._store.compare_and_set
        return await asyncio.to_thread(change, _name_of(key), expected, value, ttl)


def _name_of(key: oauth.StoreKey) -> str:
    if key.kind == "tokens" and key.context:
        return login_name(key.context.user_id, key.context.account or "", key.context.server_url)
    return str(key)


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except oauth.AuthorizationRequiredError as error:
        raise AuthorizationRequiredError(_explain(error)) from None
    except oauth.OAuthError as error:
        raise CredentialError(_explain(error)) from None


def _explain(error: oauth.OAuthError) -> str:
    if isinstance(error.__cause__, CredentialError):
        return str(error.__cause__)
    if error.reason == "network_error" and error.__cause__ is not None:
        return f"{error}: {error.__cause__}"
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            f"{error.issuer!r} does not register clients by itself. Register one there, "
            "and set oauth.client_id and oauth.redirect_uri"
        )
    return _EXPLANATIONS.get(error.reason) or str(error)
