"""One account's OAuth standing with one server.

The OAuth library is slow to import, so it is loaded only once there are tokens or a consent.
"""

import asyncio
import importlib
import shlex
from typing import TYPE_CHECKING, Literal

from counterfoil.credentials.cache import HeaderCache, Issued, Reason
from counterfoil.credentials.interface import AuthorizationRequiredError, CredentialError, Headers
from counterfoil.credentials.settings import DEFAULT_ACCOUNT, OAuthSettings
from counterfoil.credentials.store import TokenStore, login_name

if TYPE_CHECKING:
    from counterfoil.credentials.consent import Consent
    from counterfoil.credentials.oauth import OAuthClient

LoginState = Literal["not_connected", "connected", "expired"]

# A token is read from the store this often, so that another process's disconnect takes effect.
_REREAD_S = 10.0
# Outlasts the lock of a process that died while refreshing, which holds for 70 s.
_TOKEN_TIMEOUT_S = 90.0


class Login:
    """`advice` replaces the command that errors tell a person to run."""

    def __init__(
        self,
        server: str,
        url: str,
        settings: OAuthSettings,
        *,
        principal: str = "local",
        store: TokenStore | None = None,
        advice: str | None = None,
    ) -> None:
        self.server = server
        self.url = url
        self.settings = settings
        self.principal = principal
        self.store = store or TokenStore()
        self.advice = advice or self._connect_command()
        self._client: OAuthClient | None = None

    def headers(self) -> "LoginHeaders":
        return LoginHeaders(self)

    async def exists(self) -> bool:
        """Whether tokens are stored. This needs no key."""
        if self.store.stamp() is None:
            return False
        name = login_name(self.principal, self.settings.account, self.url)
        return await asyncio.to_thread(self.store.holds, name)

    async def state(self) -> LoginState:
        """What the store says. No server is asked, so a revocation shows only after a use."""
        return await (await self.client()).state() if await self.exists() else "not_connected"

    async def ask_consent(self) -> "Consent":
        """Start an authorization. The caller shows its URL to a person, and closes it."""
        client = await self.client()
        from counterfoil.credentials.consent import Consent

        preset = self.settings.client_id is not None
        return await Consent.open(client, self.settings.redirect_uri, preset=preset)

    async def disconnect(self) -> bool:
        """Delete the tokens. False if the authorization server may still honour them."""
        return await (await self.client()).forget() if await self.exists() else True

    async def client(self) -> "OAuthClient":
        # First, so that a wrong key is reported in our words and before anyone is asked to consent.
        await asyncio.to_thread(self.store.unlock)
        await asyncio.to_thread(importlib.import_module, "counterfoil.credentials.oauth")
        from counterfoil.credentials.oauth import OAuthClient

        if self._client is None:
            self._client = OAuthClient(self.url, self.settings, self.principal, self.store)
        return self._client

    def _connect_command(self) -> str:
        words = ["counterfoil", "connectors", "connect", self.server]
        if self.settings.account != DEFAULT_ACCOUNT:
            words += ["--account", self.settings.account]
        return f"run `{shlex.join(words)}` with the same --config"


class LoginHeaders(HeaderCache):
    """The bearer token of a login, or no headers for as long as the server asks for none."""

    def __init__(self, login: Login) -> None:
        super().__init__(login.server, self._issue, timeout_s=_TOKEN_TIMEOUT_S)
        self._login = login
        self._token: str | None = None
        self._challenge: str | None = None

    def rejected(self, headers: Headers, challenge: str | None) -> None:
        self._challenge = challenge
        super().rejected(headers, challenge)

    async def _issue(self, reason: Reason) -> Issued:
        if not await self._login.exists():
            if reason == "startup":
                return Issued({})
            raise self._not_connected()
        client = await self._login.client()
        try:
            self._token, left_s = await client.access_token(
                rejected=self._token if reason == "auth-failed" else None
            )
        except AuthorizationRequiredError as error:
            raise AuthorizationRequiredError(
                f"its authorization has ended ({error}). To give it again, {self._login.advice}."
            ) from None
        # Half of what is left, so that the next read finds it due for refresh and not expired.
        return Issued({"Authorization": f"Bearer {self._token}"}, min(left_s / 2, _REREAD_S))

    def _not_connected(self) -> CredentialError:
        if self._token or "bearer" in (self._challenge or "").lower():
            return AuthorizationRequiredError(f"it needs OAuth consent: {self._login.advice}.")
        return AuthorizationRequiredError(
            "it answered 401. Check the `headers` in its config, or if it uses OAuth, "
            f"{self._login.advice}."
        )
