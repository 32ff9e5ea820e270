"""A TCP relay between a server and its backend, which can break the next write."""

import re
import socket
import threading
from contextlib import suppress
from enum import Enum, auto

HTTP_WRITE = rb"\A(POST|PUT|PATCH|DELETE) "

_GATEWAY_TIMEOUT = b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
# IMAP's "send me the message", which comes before the write and not after it.
_GO_AHEAD = b"+ "


class Break(Enum):
    REQUEST = auto()
    """The connection closes, and the backend never sees the write."""
    REPLY = auto()
    """The backend commits, and the connection closes in place of its reply."""
    TIMEOUT = auto()
    """The backend commits, and the server gets HTTP 504."""


class Relay:
    def __init__(self, backend_port: int, write: bytes) -> None:
        """`write` is a pattern for the bytes with which the server changes something."""
        self._backend = ("127.0.0.1", backend_port)
        self._write = re.compile(write)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.armed: Break | None = None
        """What to do to the next write. It is None again once that has been done."""
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                server, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(server,), daemon=True).start()

    def _relay(self, server: socket.socket) -> None:
        due: list[Break] = []
        with server, suppress(OSError), socket.create_connection(self._backend) as backend:
            for end in (server, backend):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = threading.Thread(target=self._pass_requests, args=(server, backend, due))
            requests.daemon = True
            requests.start()
            _pass_replies(backend, server, due)
            _hang_up(server)
            requests.join()

    def _pass_requests(
        self, server: socket.socket, backend: socket.socket, due: list[Break]
    ) -> None:
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if self.armed and self._write.search(data):
                    how, self.armed = self.armed, None
                    if how is Break.REQUEST:
                        break
                    due.append(how)
                backend.sendall(data)
        _hang_up(backend)


def _pass_replies(backend: socket.socket, server: socket.socket, due: list[Break]) -> None:
    with suppress(OSError):
        while data := backend.recv(1 << 16):
            if due and not data.startswith(_GO_AHEAD):
                if due[0] is Break.TIMEOUT:
                    server.sendall(_GATEWAY_TIMEOUT)
                return
            server.sendall(data)


def _hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
