"""Who may use the console, and what its page may do.

Any page in the user's browser can send requests to loopback. The token travels in a header that
such a page cannot know, never in a cookie, which a browser would add by itself and would share
with every other port. `Host` is checked against DNS rebinding.
"""

import re
from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Neither `localhost` nor a literal address can be rebound. The port is free, for an SSH tunnel.
_HOST = re.compile(r"(localhost|\d{1,3}(\.\d{1,3}){3}|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII | re.I)
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class OwnPageOnly:
    """ASGI middleware. Only the page's own scripts and styles are served without the token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        responder = self._refusal(Request(scope)) or self._app
        await responder(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not _HOST.fullmatch(host):
            return PlainTextResponse("Reach the console as localhost or by an IP address.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The console answers only its own page.", 403)
        if path.startswith("/static/"):
            return None
        if path == "/":
            given = request.query_params.get("token", "")
        else:
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not compare_digest(given.encode(errors="replace"), self._token):
            advice = "Open the address that `counterfoil console` printed, with its token."
            return PlainTextResponse(advice, 401)
        return None
