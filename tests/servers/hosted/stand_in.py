"""A hosted service's API on loopback, as far as one MCP server uses it. It can lose a write."""

import itertools
import json
import re
import socket
import threading
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

from benchmarks.servers.pair import Pair
from tests.support.programs import TOOLS

INSTALLED = TOOLS / "hosted"
NODE_BIN = INSTALLED / "node" / "node_modules" / ".bin"
# Its log draws a traceback for each error, which takes longer than the call.
QUIET_FASTMCP = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_ENABLED": "false"}


class Loss(Enum):
    REQUEST = auto()
    REPLY = auto()
    TIMEOUT = auto()
    """The write commits, and the answer is a 504."""
    ALTERED = auto()
    """Another text is stored than was sent, and the reply is lost."""
    REFUSED = auto()


def reads(pattern):
    """Routes "METHOD /path" to a method, which gets what was sent and the pattern's groups."""
    return lambda method: _routed(method, pattern, writes=False)


def writes(pattern):
    return lambda method: _routed(method, pattern, writes=True)


def _routed(method, pattern, *, writes):
    method.route = (re.compile(pattern), writes)
    return method


class Places(dict):
    """Makes each thing when it is first asked for, so that a call needs no preparation."""

    def __init__(self, make):
        self._make = make

    def __missing__(self, key):
        return self.setdefault(key, self._make(key))


class StandIn(Pair):
    refusal: ClassVar[tuple[int, object]]
    """The status and body with which the service refuses a write."""

    def __init__(self):
        super().__init__()
        self.commits = 0
        self.loss = None
        """What befalls each write, the server's own resends too."""
        self.outage = None
        """A pattern for a read that fails once."""
        self.spared = None
        """A pattern for writes that no loss befalls."""
        self._lost = []
        self._lock = threading.Lock()
        self._ids = itertools.count(900_001)
        methods = (getattr(self, name) for name in vars(type(self)))
        self._routes = [(*each.route, each) for each in methods if hasattr(each, "route")]

    def new_id(self):
        return str(next(self._ids))

    def listen(self):
        """Returns the URL."""
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.stand_in = self
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def lose(self, loss):
        self.loss, self._lost = loss, []

    def prepare(self, arguments):
        """Makes what a call names and no read of a single thing would make."""

    def is_write(self, sent):
        """For a route that both reads and writes."""
        return True

    def answer(self, verb, target, body):
        """A status and a body, or None to hang up."""
        url = urlsplit(target)
        request = f"{verb} {unquote(url.path).rstrip('/')}"
        for pattern, is_write, method in self._routes:
            if found := pattern.fullmatch(request):
                with self._lock:
                    is_spared = self.spared and re.search(self.spared, request)
                    if is_write and not is_spared and self.is_write(_sent(url.query, body)):
                        return self._write(method, found, url.query, body)
                    if self.outage and re.search(self.outage, request):
                        self.outage = None
                        return 500, {}
                    return _with_status(method(_sent(url.query, body), *found.groups()))
        return 404, {"message": f"The stand-in has no {request}"}

    def _write(self, method, found, query, body):
        if self.loss is Loss.REFUSED:
            return self.refusal
        if self.loss is Loss.REQUEST:
            return None
        if self.loss is Loss.ALTERED:
            body = body.replace(b"fire", b"ice")
        if self.loss is None or (found[0], body) not in self._lost:
            self._lost.append((found[0], body))
            self.commits += 1
            answer = _with_status(method(_sent(query, body), *found.groups()))
        return answer if self.loss is None else (504, None) if self.loss is Loss.TIMEOUT else None


def _with_status(answer):
    return answer if isinstance(answer, tuple) else (200, answer)


def _sent(query, body):
    try:
        value = json.loads(body or b"{}")
    except ValueError:
        value = body
    return dict(parse_qsl(query)) | (value if isinstance(value, dict) else {"body": value})


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.stand_in.answer(self.command, self.path, body)
        if answer is None:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, value = answer
        data = b"" if value is None else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if data else "text/plain")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
