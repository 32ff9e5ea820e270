"""Runs the application on uvicorn, on an address that it is safe to listen on."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial

from counterfoil.config.loading import Config
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.http.app import App
from counterfoil.gateway.http.connection import HttpProtocol
from counterfoil.gateway.http.guard import AddressError, parse_address, require_authentication
from counterfoil.telemetry.metrics import Metrics
from counterfoil.wire.serving import WebServer, listen_at

logger = logging.getLogger(__name__)

TICK_SECONDS = 10
"""A quiet response gets a keep-alive within two of these. Proxies cut one off after 30 or 60."""
KEEP_ALIVE_SECONDS = 120
"""Longer than clients and load balancers keep a connection, so no POST meets our closing it."""


class HttpDoor:
    def __init__(self, address: str) -> None:
        host, port = parse_address(address)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise AddressError(f"The host of --http {address} is unknown: {error}") from None
        chosen = next((each for each in found if each[0] == socket.AF_INET), found[0])
        self._family, self._address = chosen[0], chosen[4]
        self._app: App | None = None
        self.observer = Metrics()

    def configure(self, config: Config) -> None:
        options = config.options.http
        authenticated = bool(options.tokens or options.jwt)
        require_authentication(str(self._address[0]), authenticated=authenticated)
        self._options = options
        if self._app is not None and options != self._app.options:
            self._app.configure(options)

    async def open(self, gateway: Gateway, on_end: Callable[[], None]) -> None:
        listener = listen_at(self._address, self._family, "--http")
        self._app = app = App(gateway, self._options, self.observer)
        protocol = partial(HttpProtocol, app.sockets)
        self._server = WebServer(app, http=protocol, timeout_keep_alive=KEEP_ALIVE_SECONDS)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        self._serving.add_done_callback(lambda _: on_end())
        self._ticking = asyncio.create_task(_tick(app))
        host, port = listener.getsockname()[:2]
        logger.info("Serving MCP at http://%s:%d/mcp", f"[{host}]" if ":" in host else host, port)

    async def close(self) -> None:
        self._ticking.cancel()
        if self._app is not None:
            self._app.endpoint.end_listening()
        self._server.should_exit = True
        await self._serving


async def _tick(app: App) -> None:
    while True:
        await asyncio.sleep(min(TICK_SECONDS, max(app.options.session_idle, 0.1)))
        app.endpoint.tick()
