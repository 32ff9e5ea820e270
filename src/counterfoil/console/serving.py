"""Runs the console on uvicorn until it is interrupted."""

import logging
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from pathlib import Path

from counterfoil.console.app import build_app
from counterfoil.engine import Engine
from counterfoil.errors import CounterfoilError
from counterfoil.wire.serving import WebServer, listen_at

log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise CounterfoilError(f"--host needs an IP address, not {host!r}.") from None
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    listener = listen_at((str(address), port), family, "--port or --host")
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
    server = WebServer(build_app(engine, token, by=by, config_files=config_files))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}/?token={token}"
    announce(address)
    await server.serve([listener])
