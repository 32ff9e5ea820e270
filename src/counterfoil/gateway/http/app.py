"""The ASGI application: who may ask, and which route answers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from counterfoil import rawjson
from counterfoil.config.model import HttpOptions
from counterfoil.engine import LOCAL
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.http.asgi import Receive, Request, Scope, Send, StatusError, respond
from counterfoil.gateway.http.auth import Authenticator, KeysUnavailableError, NotAuthenticatedError
from counterfoil.gateway.http.endpoint import McpRoute
from counterfoil.gateway.http.fairness import Fairness
from counterfoil.gateway.http.guard import HostCheck
from counterfoil.gateway.http.sockets import SocketShares
from counterfoil.ledger.interface import LedgerError
from counterfoil.sources.interface import Caller
from counterfoil.telemetry.metrics import Metrics

READY_SECONDS = 2.0
"""A ledger that takes longer to answer a probe would keep every call waiting too."""
_METADATA = "/.well-known/oauth-protected-resource"


class Route(NamedTuple):
    serve: Callable[[Request], Awaitable[None]]
    public: bool = False
    """Served to anyone under any host name, so it must reveal nothing."""


class App:
    """Add to `routes` to serve another path behind the same checks."""

    def __init__(self, gateway: Gateway, options: HttpOptions, metrics: Metrics) -> None:
        self._gateway = gateway
        self._metrics = metrics
        self.endpoint = McpRoute(gateway, options)
        self.sockets = SocketShares()
        self._fairness = Fairness(self.sockets)
        self.routes = {
            "/mcp": Route(self.endpoint),
            "/metrics": Route(self._scrape),
            "/healthz": Route(_health, public=True),
            "/readyz": Route(self._readiness, public=True),
            _METADATA: Route(self._metadata, public=True),
            f"{_METADATA}/mcp": Route(self._metadata, public=True),
        }
        self.configure(options)

    def configure(self, options: HttpOptions) -> None:
        self.options = self.endpoint.options = options
        self._guard = HostCheck(options.allowed_hosts, options.allowed_origins)
        self._authenticator = Authenticator(options)
        tells_apart = self._authenticator.tells_apart
        self.sockets.max_idle = options.max_idle_connections if tells_apart else None
        self.endpoint.end_listening()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        try:
            route = self.routes.get(scope["path"].removesuffix("/"))
            if route is None:
                raise StatusError(404, "The gateway is at /mcp.")
            bearer = LOCAL
            if not route.public:
                self._check_origins(headers)
                if b"origin" in headers and self._guard.lists_origin(headers[b"origin"]):
                    send = _sharing_with(headers, send)
                    if scope["method"] == "OPTIONS":
                        await respond(send, 200)
                        return
                bearer = await self._authenticate(headers)
            connection = scope["state"]["connection"]
            request = Request(scope, headers, receive, send, bearer, connection)
            if bearer.among_others:
                is_mcp = route.serve is self.endpoint
                await self._fairness.serve(route.serve, request, is_mcp=is_mcp)
            else:
                await route.serve(request)
        except StatusError as refusal:
            await respond(send, refusal.status, refusal.body, refusal.headers)

    def _check_origins(self, headers: dict[bytes, bytes]) -> None:
        if not self._guard.allows_host(headers.get(b"host", b"")):
            raise StatusError(403, "This Host is not in counterfoil.http.allowed_hosts.")
        if b"origin" in headers and not self._guard.allows_origin(headers[b"origin"]):
            raise StatusError(403, "This Origin is not in counterfoil.http.allowed_origins.")

    async def _authenticate(self, headers: dict[bytes, bytes]) -> Caller:
        try:
            return await self._authenticator.bearer(headers.get(b"authorization"))
        except NotAuthenticatedError as error:
            challenge = (
                b'Bearer error="invalid_token"' if b"authorization" in headers else b"Bearer"
            )
            raise StatusError(401, str(error), None, [(b"www-authenticate", challenge)]) from None
        except KeysUnavailableError as error:
            raise StatusError(503, str(error)) from None

    async def _readiness(self, request: Request) -> None:
        """A server that is down does not count: every other gateway would lack it too."""
        status = "draining" if self._gateway.stopping.is_set() else "ready"
        try:
            await asyncio.wait_for(self._gateway.engine.ledger.note("ready"), READY_SECONDS)
        except (LedgerError, TimeoutError):
            status = "ledger_unavailable" if status == "ready" else status
        body = rawjson.dumps({"status": status})
        await respond(request.send, 200 if status == "ready" else 503, body)

    async def _scrape(self, request: Request) -> None:
        kind, body = await self._metrics.scrape(self._gateway.engine.ledger)
        headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))]
        await request.send({"type": "http.response.start", "status": 200, "headers": headers})
        await request.send({"type": "http.response.body", "body": body})

    async def _metadata(self, request: Request) -> None:
        """RFC 9728: tells a client without a token where to get one."""
        jwt = self.options.jwt
        if jwt is None:
            raise StatusError(404, "This gateway takes no tokens from an issuer.")
        body = {"resource": jwt.audience, "authorization_servers": [jwt.issuer]}
        await respond(request.send, 200, rawjson.dumps(body))


async def _health(request: Request) -> None:
    await respond(request.send, 200, b'{"status":"ok"}')


def _sharing_with(headers: dict[bytes, bytes], send: Send) -> Send:
    """Adds what a browser needs before it shows a response to a page of another origin."""
    sharing = [
        (b"access-control-allow-origin", headers[b"origin"]),
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
        (b"access-control-expose-headers", b"Mcp-Session-Id, WWW-Authenticate"),
        (b"vary", b"Origin"),
    ]

    async def send_shared(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *sharing]
        await send(message)

    return send_shared
