"""Listens on a port and runs an ASGI application there, for the gateway and the console."""

import os
import socket
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import uvicorn

from counterfoil.errors import CounterfoilError

_LAST_WRITES_S = 2


def listen_at(address: tuple[Any, ...], family: socket.AddressFamily, flags: str) -> socket.socket:
    """`flags` are those that the user would change."""
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        where, cause = f"{address[0]}, port {address[1]}", os.strerror(error.errno or 0)
        raise CounterfoilError(f"Cannot listen on {where}: {cause}. Change {flags}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer(uvicorn.Server):
    def __init__(self, app: Any, **options: Any) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # It would hold tokens.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_LAST_WRITES_S,
            **options,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # uvicorn's own would end the process before calls drain and the ledger is closed.
