"""Asks a session's hosts for a server's headers. The answer goes to a cache and nowhere else."""

import asyncio
import uuid
from collections.abc import Callable

from counterfoil.credentials.cache import HeaderCache, Issued
from counterfoil.credentials.headers import check_headers
from counterfoil.credentials.interface import CredentialError
from counterfoil.protocols.copilot.base import INVALID_PARAMS, RequestError
from counterfoil.protocols.copilot.events import HeadersCompleted, HeadersRequired
from counterfoil.protocols.copilot.mcp import HeadersAnswer, RefreshOutcome, RefreshReason
from counterfoil.sessions.event_log import Emit
from counterfoil.sources.mcp.redaction import scrub

HEADERS_REQUIRED = "mcp.headers_refresh_required"

_MAX_MESSAGE_CHARACTERS = 500


class HeaderRefresh:
    def __init__(self, emit: Emit, anyone_listens: Callable[[], bool]) -> None:
        self._emit = emit
        self._anyone_listens = anyone_listens
        self._open: dict[str, asyncio.Future[Issued]] = {}

    def cache_for(
        self, server: str, url: str, ttl_ms: float | None, within_s: float
    ) -> HeaderCache:
        async def fetch(reason: RefreshReason) -> Issued:
            return await self._ask(server, url, reason)

        ttl_s = None if ttl_ms is None else ttl_ms / 1000
        return HeaderCache(server, fetch, ttl_s=ttl_s, timeout_s=within_s)

    def answer(self, request_id: str, answer: HeadersAnswer) -> bool:
        """False if the request is unknown or has ended. Unusable headers end it with an error."""
        if request_id not in self._open:
            return False
        if answer.kind == "error":
            said = scrub(answer.message or "no reason given")[:_MAX_MESSAGE_CHARACTERS]
            self._end(request_id, "error", CredentialError(f"the host reported an error: {said}"))
        elif answer.kind == "none":
            self._end(request_id, "none", Issued({}))
        else:
            try:
                self._end(request_id, "headers", _checked(answer))
            except CredentialError as error:
                self._end(request_id, "error", error)
                raise RequestError(f"The headers were refused: {error}.", INVALID_PARAMS) from None
        return True

    def fail_all(self) -> None:
        for request_id in list(self._open):
            self._end(request_id, "error", CredentialError("the host left before it answered"))

    async def _ask(self, server: str, url: str, reason: RefreshReason) -> Issued:
        if not self._anyone_listens():
            raise CredentialError(f"no host has registered interest in {HEADERS_REQUIRED}")
        request_id = str(uuid.uuid4())
        answered: asyncio.Future[Issued] = asyncio.get_running_loop().create_future()
        self._open[request_id] = answered
        self._emit(HeadersRequired(request_id, server, url, reason))
        try:
            return await answered
        finally:
            if self._open.pop(request_id, None) is not None:
                self._emit(HeadersCompleted(request_id, "timeout"))

    def _end(self, request_id: str, outcome: RefreshOutcome, got: Issued | CredentialError) -> None:
        answered = self._open.pop(request_id)
        self._emit(HeadersCompleted(request_id, "timeout" if answered.done() else outcome))
        if answered.done():
            return
        if isinstance(got, Issued):
            answered.set_result(got)
        else:
            answered.set_exception(got)


def _checked(answer: HeadersAnswer) -> Issued:
    if answer.ttl_ms is not None and answer.ttl_ms < 0:
        raise CredentialError("ttlMs must be zero or more")
    ttl_s = None if answer.ttl_ms is None else answer.ttl_ms / 1000
    return Issued(check_headers(answer.headers), ttl_s)
