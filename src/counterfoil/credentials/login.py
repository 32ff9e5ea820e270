"""One account's OAuth standing with one server.

The OAuth library is slow to import, so it is loaded only once there are tokens or a consent.
"""

import asyncio
import importlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from counterfoil.credentials.cache import HeaderCache, Issued, Reason
from counterfoil.credentials.headers import missing_scopes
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


def connect_advice(server: str, account: str, config_files: Sequence[Path]) -> str:
    """Tells a person the command that gives consent."""
    words = ["counterfoil", "connectors", "connect", server]
    if account != DEFAULT_ACCOUNT:
        words += ["--account", account]
    if not config_files:
        return f"run `{shlex.join(words)}` with its --config, or with its URL for the name"
    for path in config_files:
        words += ["--config", str(path)]
    return f"run `{shlex.join(words)}`"


class Login:
    """`advice` is what errors tell a person to do when consent is needed."""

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
        self.advice = advice or connect_advice(server, settings.account, ())
        self.missing_scopes: tuple[str, ...] = ()
        """What the server last refused a request for lack of. The next consent asks for them."""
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

    async def confirm(self) -> bool:
        """Whether the authorization server still honours the consent. It asks by refreshing."""
        if not await self.exists():
            return False
        try:
            await (await self.client()).refresh()
        except AuthorizationRequiredError:
            return False
        return True

    async def ask_consent(self) -> "Consent":
        """Start an authorization. The caller shows its URL to a person, and closes it."""
        client = await self.client()
        from counterfoil.credentials.consent import Consent

        preset = self.settings.client_id is not None
        return await Consent.open(
            client, self.settings.redirect_uri, self.missing_scopes, preset=preset
        )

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


class LoginHeaders(HeaderCache):
    """The bearer token of a login, or no headers for as long as the server asks for none."""

    def __init__(self, login: Login) -> None:
        super().__init__(login.server, self._issue, timeout_s=_TOKEN_TIMEOUT_S)
        self._login = login
        self._token: str | None = None
        self._challenge: str | None = None

    def current(self) -> Headers | None:
        """Without a token, one 401 stops no other request: the config's own headers may do."""
        return self._headers if self._headers == {} else super().current()

    def rejected(self, headers: Headers, challenge: str | None) -> None:
        if scopes := missing_scopes(challenge):  # A refreshed token would lack them too.
            self._login.missing_scopes = scopes
            return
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
