"""An HTTP client that sends a POST once: no retry, no redirect. Importing it loads aiohttp.

Its errors say whether any byte may have left, and quote neither the URL nor a header.
"""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp

from counterfoil.errors import CounterfoilError
from counterfoil.version import __version__
from counterfoil.wire.framing import Collector
from counterfoil.wire.messages import MAX_SERVER_MESSAGE_BYTES, Unreadable
from counterfoil.wire.network import proxy_for, tls_context

CONNECT_SECONDS = 15.0
KEEP_ALIVE_SECONDS = 1.5
"""Below the idle timeouts of common servers (2 s and up). A POST written to a connection that
the server is just closing cannot be told from one that it received."""
FINISH_SECONDS = 1.0
"""How long a stream that has served its purpose may take to end, so its connection is reused."""

_NOT_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)
_BROKEN = (aiohttp.ClientError, OSError, ValueError)
_SOCKS = ("socks4", "socks4a", "socks5", "socks5h")
# A front that compresses an event stream may hold its events back. Gzip, deflate, Brotli and
# Zstandard are still decoded if they come.
_HEADERS = {"User-Agent": f"counterfoil/{__version__}", "Accept-Encoding": "identity"}


class HttpError(CounterfoilError):
    """A request got no whole response. Unless `sent`, it is certain that the server got nothing."""

    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


class Response:
    """A response whose body is still to be read. Leaving its `with` block hangs up."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self.raw_headers = response.raw_headers
        self._response = response

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._response.release()

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    async def chunk(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        try:
            return await self._response.content.readany()
        except _BROKEN:
            raise HttpError("the connection broke during the response", sent=True) from None

    async def start(self, size: int) -> bytes:
        """The body, or its first `size` bytes."""
        body = bytearray()
        while len(body) < size and (chunk := await self.chunk()):
            body += chunk
        return bytes(body[:size])

    async def read(self) -> bytes | Unreadable:
        body = Collector(MAX_SERVER_MESSAGE_BYTES)
        while chunk := await self.chunk():
            body.add(chunk)
        return body.take()

    async def finish(self) -> None:
        if not self._response.content.is_eof():
            with contextlib.suppress(HttpError, TimeoutError):
                async with asyncio.timeout(FINISH_SECONDS):
                    while await self.chunk():
                        pass


class HttpClient:
    """The connections and cookies for one origin, through the proxy that the environment names."""

    def __init__(self, url: str) -> None:
        self._proxy: str | None = None
        self._unusable: str | None = None
        self._not_sent: tuple[type[Exception], ...] = _NOT_SENT
        options: dict[str, Any] = {"limit": 0, "keepalive_timeout": KEEP_ALIVE_SECONDS}
        try:
            connector = self._connector(url, options)
        except ValueError:
            self._unusable = "its URL, or the proxy that the environment names, is not valid"
            connector = aiohttp.TCPConnector(**options)
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            headers=_HEADERS,
            # A balancer's cookie goes back as it came, also to a server at an IP address.
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),
        )

    def _connector(self, url: str, options: dict[str, Any]) -> aiohttp.TCPConnector:
        proxy = proxy_for(url)
        scheme, _, address = (proxy or "").partition("://")
        if scheme == "https" or url.lower().startswith("https:"):
            options["ssl"] = tls_context() or True
        if scheme in ("", "http", "https"):
            self._proxy = proxy
            return aiohttp.TCPConnector(**options)
        if scheme not in _SOCKS:
            raise ValueError(scheme)
        import aiohttp_socks as socks

        self._not_sent += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        # A last letter, as in socks5h, has the proxy look up the host's name.
        version, by_name = scheme.rstrip("ah"), scheme.endswith(("a", "h"))
        return socks.ProxyConnector.from_url(f"{version}://{address}", rdns=by_name, **options)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        if self._unusable or self._session.closed:
            raise HttpError(self._unusable or "the connection is closed", sent=False)
        try:
            response = await self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False, proxy=self._proxy
            )
        except self._not_sent as error:
            raise HttpError(_why_not_sent(error), sent=False) from None
        except _BROKEN as error:
            why = f"the connection broke before a response came ({type(error).__name__})"
            raise HttpError(why, sent=True) from None
        return Response(response)

    async def close(self) -> None:
        await self._session.close()


@contextlib.asynccontextmanager
async def single_request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> AsyncIterator[Response]:
    """One request, on a connection of its own."""
    client = HttpClient(url)
    try:
        with await client.send(method, url, headers, body) as response:
            yield response
    finally:
        await client.close()


def _why_not_sent(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it is not valid")
        advice = "Name a private authority's file in NODE_EXTRA_CA_CERTS or SSL_CERT_FILE"
        return f"its certificate is not trusted ({why}). {advice}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the proxy that the environment names cannot be reached"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name was not found"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, ssl.SSLError):
            return f"TLS failed ({error.os_error.reason})"
        return os.strerror(error.errno).lower() if error.errno else "the connection failed"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, TimeoutError):
        return f"no connection was made within {CONNECT_SECONDS:g} s"
    if isinstance(error, aiohttp.ClientError):
        return "its URL is not a valid http or https address"
    return f"the SOCKS proxy that the environment names did not connect ({type(error).__name__})"
