"""Runs the console on uvicorn until it is interrupted."""

import asyncio
import logging
import os
import secrets
import signal
import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from counterfoil.console.app import build_app
from counterfoil.engine import Engine
from counterfoil.errors import CounterfoilError

log = logging.getLogger(__name__)

_LAST_REQUESTS_S = 2


class _ConsoleServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        # uvicorn's own raises the signal again afterwards, before the ledger can be closed.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


def listen(host: str, port: int) -> socket.socket:
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise CounterfoilError(f"--host needs an IP address, not {host!r}.") from None
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        listener = socket.create_server((str(address), port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise CounterfoilError(
            f"Cannot listen on {host}, port {port}: {cause}. Change --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not address.is_loopback:
        log.warning("The console has no TLS, so the network sees its token. Prefer an SSH tunnel.")
    return listener


async def serve(
    engine: Engine,
    listener: socket.socket,
    announce: Callable[[str], None],
    *,
    by: str,
    config_files: Sequence[Path],
) -> None:
    """`announce` gets the address. Its token is new at each start."""
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(
        build_app(engine, token, by=by, config_files=config_files),
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # It would hold the token.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_LAST_REQUESTS_S,
    )
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={token}"
    # By the loop's next turn the signals are handled, so whoever reads this may stop us.
    asyncio.get_running_loop().call_soon(announce, address)
    await _ConsoleServer(config).serve([listener])
