"""Asks a session's hosts for the OAuth token of an MCP server. Tokens stay in memory."""

import asyncio
import math
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from counterfoil.credentials.cache import HeaderCache, Issued, Reason
from counterfoil.credentials.headers import missing_scopes
from counterfoil.credentials.interface import AuthorizationRequiredError, Headers
from counterfoil.protocols.copilot.questions import (
    BearerChallenge,
    SignInAnswer,
    SignInCompleted,
    SignInReason,
    SignInRequired,
)
from counterfoil.sessions.asking.open_questions import OpenQuestions
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.hosts import Hosts

SIGN_IN_REQUIRED = "mcp.oauth_required"

_METADATA_SECONDS = 5.0
_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]+))')


class SignIns:
    def __init__(self, emit: Emit, hosts: Hosts, deadline_s: Callable[[], float]) -> None:
        self.open = OpenQuestions[SignInAnswer](emit, _completed, deadline_s)
        self.wanted = False
        """A host has offered tokens. It stays true, so that the servers keep their scope."""
        self._hosts = hosts

    @property
    def served(self) -> bool:
        return self._hosts.listen_for(SIGN_IN_REQUIRED)

    def hosts_changed(self) -> None:
        if self.served:
            self.wanted = True
        else:
            self.open.end_all()


class HostToken(HeaderCache):
    """No headers until the server asks for some, and then the token that a host gives."""

    can_widen = True

    def __init__(
        self, sign_ins: SignIns, server: str, url: str, on_token: Callable[[], object]
    ) -> None:
        super().__init__(server, self._issue, timeout_s=math.inf)  # The question has a deadline.
        self._sign_ins = sign_ins
        self._url = url
        self._on_token = on_token
        self._challenge: str | None = None
        self._had_token = False

    def rejected(self, headers: Headers, challenge: str | None) -> None:
        self._challenge = challenge
        super().rejected(headers, challenge)

    async def _issue(self, reason: Reason) -> Issued:
        if reason == "startup":
            return Issued({})
        challenge = self._challenge if reason == "auth-failed" else None
        why: SignInReason = "refresh" if self._had_token else "initial"
        if missing_scopes(challenge) is not None:
            why = "upscope"
        answer = await self._put(why, challenge)
        if why == "refresh" and answer is not None and not _has_token(answer):
            answer = await self._put("reauth", challenge)  # The user can still sign in again.
        if answer is None or not _has_token(answer):
            raise AuthorizationRequiredError("it needs a sign-in, and the host gave no token")
        self._had_token = True
        self._on_token()
        return Issued({"Authorization": f"Bearer {answer.access_token}"}, answer.expires_in or None)

    async def _put(self, reason: SignInReason, challenge: str | None) -> SignInAnswer | None:
        said = {name: quoted or bare for name, quoted, bare in _PARAMETER.findall(challenge or "")}
        params = BearerChallenge(
            said.get("resource_metadata"), said.get("scope"), said.get("error")
        )
        metadata = await _metadata_at(params.resource_metadata_url, self._url)
        if not self._sign_ins.served:
            return None
        return await self._sign_ins.open.ask(
            lambda request_id: SignInRequired(
                request_id, self._server, self._url, reason, params if said else None, metadata
            )
        )


def _has_token(answer: SignInAnswer) -> bool:
    return answer.kind == "token" and bool(answer.access_token)


def _completed(request_id: str, answer: SignInAnswer | None) -> SignInCompleted:
    return SignInCompleted(request_id, "token" if answer and _has_token(answer) else "cancelled")


async def _metadata_at(url: str | None, server_url: str) -> str | None:
    """Only from the server's own origin, so that a server cannot make us fetch another's page."""
    from counterfoil.wire.http import HttpClient, HttpError

    origin = urlsplit(server_url)
    if url is None or not url.startswith(f"{origin.scheme}://{origin.netloc}/"):
        return None
    client = HttpClient(url)
    try:
        async with asyncio.timeout(_METADATA_SECONDS):
            with await client.send("GET", url, {"Accept": "application/json"}) as response:
                body = await response.read()
    except (HttpError, TimeoutError):
        return None
    finally:
        await client.close()
    if response.status != 200 or not isinstance(body, bytes):
        return None
    return body.decode(errors="replace")
