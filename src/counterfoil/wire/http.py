"""An HTTP client that sends a POST once: no retry, no redirect. Importing it loads aiohttp.

Its errors say whether any byte may have left, and quote neither the URL nor a header.
"""

import asyncio
import contextlib
import os
import ssl
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

import aiohttp

from counterfoil.errors import CounterfoilError
from counterfoil.version import __version__
from counterfoil.wire.framing import Collector
from counterfoil.wire.messages import MAX_SERVER_MESSAGE_BYTES, Unreadable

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
        self._proxy = _proxy_for(url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            headers={"User-Agent": f"counterfoil/{__version__}"},
        )

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        if self._session.closed:
            raise HttpError("the connection is closed", sent=False)
        try:
            response = await self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False, proxy=self._proxy
            )
        except _NOT_SENT as error:
            raise HttpError(_why_not_sent(error), sent=False) from None
        except _BROKEN as error:
            why = f"the connection broke before a response came ({type(error).__name__})"
            raise HttpError(why, sent=True) from None
        return Response(response)

    async def close(self) -> None:
        await self._session.close()


def _why_not_sent(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it is not valid")
        return f"its certificate is not trusted ({why}). SSL_CERT_FILE names a private authority"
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
    return "its URL is not a valid http or https address"


def _proxy_for(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host = parts.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
