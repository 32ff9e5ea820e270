"""The headers that a server's HTTP requests carry: configured ones, then a provider's."""

import time
from collections.abc import Mapping

from counterfoil.credentials.interface import CredentialError, HeaderProvider, Headers
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.exchange import UnauthorizedError

UNUSED_SECONDS = 1.0
"""Time for the call that asked for headers to be recorded and sent. A slower one asks again."""

_NONE: Headers = {}


class Access:
    def __init__(self, server: str, static: Headers, provider: HeaderProvider | None) -> None:
        self._server = server
        self._static = _lowered(static)
        self._provider = provider
        self._unused: Headers | None = None
        """Headers with a lifetime of zero, fetched for a call that is about to be sent."""
        self._unused_until = 0.0

    @property
    def can_widen(self) -> bool:
        return self._provider is not None and self._provider.can_widen

    def is_ready(self) -> bool:
        provider = self._provider
        return provider is None or self._spare() is not None or provider.current() is not None

    async def make_ready(self) -> None:
        if not self.is_ready():
            granted = await self.grant()
            if not self.is_ready():
                self._unused, self._unused_until = granted, time.monotonic() + UNUSED_SECONDS

    async def grant(self) -> Headers:
        """The provider's headers for one request."""
        if self._provider is None:
            return _NONE
        granted, self._unused = self._spare(), None
        if granted is None:
            granted = self._provider.current()
        return await _fetch(self._provider) if granted is None else granted

    def rejected(self, granted: Headers, challenge: str | None) -> None:
        if self._provider is not None:
            self._provider.rejected(granted, challenge)

    async def renew(self, granted: Headers, challenge: str | None) -> bool:
        """After a 401: whether other headers may be had. Raises if it is known that none can."""
        if self._provider is None:
            return False
        self._provider.rejected(granted, challenge)
        if not granted:  # Other requests go on without a token. Only this one looks for a login.
            await _fetch(self._provider)
        return True

    def headers(self, granted: Headers, own: Mapping[str, str]) -> dict[str, str]:
        """All the headers of a request. The transport's `own` always win."""
        merged = {**self._static, **_lowered(granted), **_lowered(own)}
        for name, value in merged.items():
            if not (name + value.replace("\t", " ")).isprintable():
                raise SourceError(
                    f"the header {name!r} of server '{self._server}' holds a line break or "
                    "another control character. Remove it"
                )
        return merged

    def _spare(self) -> Headers | None:
        return self._unused if time.monotonic() < self._unused_until else None


async def _fetch(provider: HeaderProvider) -> Headers:
    try:
        return await provider.fetch()
    except CredentialError as error:
        raise UnauthorizedError(str(error)) from error


def _lowered(headers: Headers) -> dict[str, str]:
    return {name.lower(): value.strip() for name, value in headers.items()}
