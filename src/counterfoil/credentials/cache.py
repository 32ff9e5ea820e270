"""Keeps one server's short-lived headers, in memory only.

At most one refresh runs at a time, and a rejection drops only the headers that were rejected.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec

from counterfoil.background import Background
from counterfoil.credentials.headers import SecretHeaders, check_headers
from counterfoil.credentials.interface import CredentialError, Headers

Reason = Literal["startup", "ttl-expired", "auth-failed"]

# Long enough for a host to reach its identity provider; shorter than most callers' patience.
DEFAULT_TIMEOUT_S = 30.0


class Issued(msgspec.Struct, frozen=True):
    """A fetcher's answer. `Issued({})` says that no headers are needed."""

    headers: Headers
    ttl_s: float | None = None
    """It can shorten the cache's lifetime, but not extend it."""

    def __repr__(self) -> str:
        return f"Issued(ttl_s={self.ttl_s})"


Fetcher = Callable[[Reason], Awaitable[Issued]]
"""Only a `CredentialError`'s text is passed on: another exception's may hold a secret."""


class HeaderCache:
    """A `HeaderProvider` over a fetcher. Without a lifetime, headers last until rejected."""

    can_widen = False

    def __init__(
        self,
        server: str,
        fetcher: Fetcher,
        *,
        ttl_s: float | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._server = server
        self._fetcher = fetcher
        self._ttl_s = math.inf if ttl_s is None else ttl_s
        self._timeout_s = timeout_s
        self._clock = clock
        self._headers: SecretHeaders | None = None
        self._expires_at = -math.inf
        self._reason: Reason = "startup"
        self._background = Background()
        self._refresh: asyncio.Task[Headers] | None = None

    def current(self) -> Headers | None:
        return self._headers if self._clock() < self._expires_at else None

    async def fetch(self) -> Headers:
        if self._headers is not None and self._clock() < self._expires_at:
            return self._headers
        if self._refresh is None or self._refresh.done():
            self._refresh = self._background.start(self._renew())
        refresh = self._refresh
        await asyncio.wait([refresh])
        if refresh.cancelled():
            raise self._failure("the request for them was cancelled")
        return refresh.result()

    def rejected(self, headers: Headers, challenge: str | None) -> None:
        if headers is self._headers:
            self._expires_at = -math.inf
            self._reason = "auth-failed"

    def cancel(self) -> None:
        """End a refresh that is under way. Its waiters get an error."""
        self._background.cancel()

    async def _renew(self) -> Headers:
        reason = self._reason
        headers, ttl_s = await self._ask(reason)
        if reason == "ttl-expired" and self._headers is not None and headers == self._headers:
            if self._reason == "auth-failed":  # They were rejected while we asked.
                return await self._renew()
            # Keep the old object: a request that is still under way may get a 401 for it.
            headers = self._headers
        self._headers = headers
        self._expires_at = self._clock() + ttl_s
        self._reason = "ttl-expired"
        return headers

    async def _ask(self, reason: Reason) -> tuple[SecretHeaders, float]:
        deadline = asyncio.timeout(self._timeout_s)
        try:
            async with deadline:
                issued = await self._fetcher(reason)
            return check_headers(issued.headers), self._lifetime_s(issued.ttl_s)
        except CredentialError as error:
            raise self._failure(str(error), type(error)) from None
        except Exception as error:
            if deadline.expired():
                raise self._failure(f"no answer came within {self._timeout_s:g} s") from None
            raise self._failure(f"their supplier raised {type(error).__name__}") from None

    def _lifetime_s(self, ttl_s: object) -> float:
        if ttl_s is None:
            return self._ttl_s
        if isinstance(ttl_s, bool) or not isinstance(ttl_s, int | float) or not ttl_s >= 0:
            raise CredentialError("their lifetime must be a number, zero or more")
        return min(ttl_s, self._ttl_s)

    def _failure(self, why: str, kind: type[CredentialError] = CredentialError) -> CredentialError:
        return kind(f"No credentials for the server {self._server!r}: {why}")
