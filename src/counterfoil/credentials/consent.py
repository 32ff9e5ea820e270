"""One authorization that waits for a person. It opens no browser.

It listens on loopback, unless the browser returns to an application's own https address.
"""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Self
from urllib.parse import parse_qs, urlsplit

from aiohttp import web

from counterfoil.credentials.interface import CredentialError
from counterfoil.credentials.oauth import OAuthClient

# Time to find a password and a second factor. After it, the port is given back.
CONSENT_LIFETIME_S = 600.0

# A path for each issuer keeps one authorization server from passing off another's code.
_ANY_ISSUER = "http://127.0.0.1/{issuer_hash}/callback"
_ONE_ISSUER = "http://127.0.0.1/callback"
# A browser sends us the cookies of every other program on this host name.
_MAX_HEADER_BYTES = 256 * 1024
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Consent:
    """It ends once: given, denied, failed, abandoned or closed. Then it stops listening."""

    url: str
    """For the person to open."""

    def __init__(self, client: OAuthClient) -> None:
        self._client = client
        self._state = secrets.token_hex()
        self._callback: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._ended = asyncio.Event()
        self._failure: str | None = "the authorization was cancelled"
        # No access log: a callback's address holds the authorization code.
        server = web.Server(self._answer, access_log=None, max_field_size=_MAX_HEADER_BYTES)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        self._task: asyncio.Task[None] | None = None

    @classmethod
    async def open(
        cls, client: OAuthClient, redirect_uri: str | None, scopes: Sequence[str], *, preset: bool
    ) -> Self:
        """A `preset` client's address was registered in advance, so it cannot vary by issuer."""
        consent = cls(client)
        try:
            address = await consent._listen(
                redirect_uri or (_ONE_ISSUER if preset else _ANY_ISSUER)
            )
            consent.url, consent._state = await client.start(address, scopes)
        except BaseException:
            await consent._runner.cleanup()
            raise
        consent._task = asyncio.create_task(consent._see_through())
        return consent

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def wait(self) -> None:
        """Return once tokens are stored, or raise `CredentialError`."""
        await self._ended.wait()
        if self._failure is not None:
            raise CredentialError(self._failure)

    def accept(self, callback_url: str) -> bool:
        """Take the address that the browser was sent to. False if it is not this consent's."""
        try:
            states = parse_qs(urlsplit(callback_url).query).get("state", [""])
        except ValueError:
            return False
        if not secrets.compare_digest(states[0].encode(errors="replace"), self._state.encode()):
            return False
        if not self._callback.done():
            self._callback.set_result(callback_url)
        return True

    async def close(self) -> None:
        """An exchange of the code that has begun is finished first."""
        self._callback.cancel()
        if self._task is not None:
            await asyncio.wait([self._task])

    async def _listen(self, redirect_uri: str) -> str:
        parts = urlsplit(redirect_uri)
        if parts.scheme == "https":  # The application gets the callback, and hands it to `accept`.
            return redirect_uri
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, parts.port or 0).start()
        except OSError:
            raise CredentialError(
                f"cannot listen on {parts.netloc} for the browser's return. "
                "End the program that uses that port, or change oauth.redirect_uri"
            ) from None
        if parts.port:
            return redirect_uri
        port = self._runner.addresses[0][1]
        return parts._replace(netloc=f"{parts.netloc.removesuffix(':0')}:{port}").geturl()

    async def _see_through(self) -> None:
        try:
            await asyncio.wait([self._callback], timeout=CONSENT_LIFETIME_S)
            if not self._callback.done():
                self._failure = f"nobody gave consent within {CONSENT_LIFETIME_S / 60:g} minutes"
            elif not self._callback.cancelled():
                await self._client.finish(self._callback.result())
                self._failure = None
        except CredentialError as error:
            self._failure = str(error)
        finally:
            self._ended.set()
            await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.method != "GET" or not self.accept(f"http://127.0.0.1{request.raw_path}"):
            return _page(404, "This is not the authorization that counterfoil is waiting for.")
        try:
            await self.wait()
        except CredentialError as error:
            return _page(400, f"Not connected: {error}.")
        return _page(200, "Connected. You can close this tab.")


def _page(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=text, headers=_PAGE_HEADERS)
