"""Runs the application on uvicorn, on an address that it is safe to listen on."""

import asyncio
import logging
import socket
from collections.abc import Callable, Generator
from contextlib import contextmanager

import uvicorn

from counterfoil.config.loading import Config
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.http.app import App
from counterfoil.gateway.http.connection import HttpProtocol
from counterfoil.gateway.http.guard import AddressError, parse_address, require_authentication
from counterfoil.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

TICK_SECONDS = 10
"""A quiet response gets a keep-alive within two of these. Proxies cut one off after 30 or 60."""
KEEP_ALIVE_SECONDS = 120
"""Longer than clients and load balancers keep a connection, so no POST meets our closing it."""
LAST_WRITES_SECONDS = 2


class _UvicornWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # the service handles them, and keeps the port open while calls drain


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
        listener = self._listen()
        self._app = app = App(gateway, self._options, self.observer)
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=HttpProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=LAST_WRITES_SECONDS,
        )
        self._server = _UvicornWithoutSignals(config)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        self._serving.add_done_callback(lambda _: on_end())
        self._ticking = asyncio.create_task(_tick(app))
        host, port = listener.getsockname()[:2]
        logger.info("Serving MCP at http://%s:%d/mcp", f"[{host}]" if ":" in host else host, port)

    def _listen(self) -> socket.socket:
        try:
            listener = socket.create_server(self._address, family=self._family)
        except OSError as error:
            host, port = self._address[:2]
            raise AddressError(
                f"Cannot listen on {host!s}, port {port!s}: {error.strerror}. Change --http."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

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
