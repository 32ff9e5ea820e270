"""The HTTP side of `raw_server.py`: streamable HTTP in both eras, and legacy SSE."""

import contextlib
import itertools
import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

numbers = itertools.count(1)
streams = {}


class Stream:
    """The events of one logical stream, which a later GET can take over."""

    def __init__(self, handler, framing):
        self.handler, self.framing = handler, framing
        self.name = str(next(numbers))
        self.events = []
        self.lock = threading.RLock()
        self.finished = threading.Event()
        streams[self.name] = self

    def send(self, data):
        if self.framing == "json":
            self.status(200, data, {"Content-Type": "application/json"})
            return
        with self.lock:
            position = f"id: {self.name}-{len(self.events)}\r\nretry: 20\r\n".encode()
            lines = b"".join(b"data: %b\r\n" % line for line in data.split(b"\n"))
            self.events.append((position if self.framing == "resumable" else b"") + lines + b"\r\n")
            self.handler.write_event(self.events[-1])

    def resume(self, handler, after):
        with self.lock:
            self.handler = handler
            handler.write_event(b"".join(self.events[after + 1 :]))
        self.finished.wait()

    def status(self, code, body, headers):
        self.handler.answer(code, body, headers)

    def hang_up(self):
        self.handler.close_connection = True
        self.handler.connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    core = None

    def log_message(self, *_):
        pass

    def answer(self, code, body=b"", headers=None):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **self.extra, **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        with contextlib.suppress(OSError):
            self.end_headers()
            self.wfile.write(body)

    def write_event(self, event):
        if not self.streaming:
            self.streaming = True
            headers = {"Content-Type": "text/event-stream", "Connection": "close"}
            self.answer(200, headers={**headers, "Content-Length": None})
        with contextlib.suppress(OSError):
            self.wfile.write(event)

    def admit(self):
        self.now, self.extra, self.streaming = self.core.settings(), {}, False
        self.seen = {name.lower(): value for name, value in self.headers.items()}
        self.core.record("http", verb=self.command, path=self.path, headers=self.seen)
        session, token = self.seen.get("mcp-session-id"), self.now["token"]
        if self.path == "/moved":
            self.answer(307, headers={"Location": self.now["redirect"]})
        elif token and self.seen.get("authorization") != f"Bearer {token}":
            self.answer(401, headers={"WWW-Authenticate": 'Bearer realm="raw"'})
        elif session and not session.startswith(f"{self.now['epoch']}-"):
            status, *body = self.now["forgotten"]
            self.answer(status, "".join(body).encode())
        elif session and self.seen.get("cookie") != self.now["cookie"]:
            self.answer(404)
        else:
            return True
        return False

    def do_DELETE(self):
        if self.admit():
            self.answer(200)

    def do_GET(self):
        if not self.admit():
            return
        if position := self.seen.get("last-event-id"):
            name, _, after = position.partition("-")
            streams[name].resume(self, int(after))
            return
        stream = Stream(self, "sse")
        address = f"event: endpoint\ndata: {self.now['redirect'] or '/post'}?{stream.name}\n\n"
        self.write_event(address.encode() if self.now["framing"] == "legacy_sse" else b": open\n\n")
        self.core.listeners.append((stream, {}))
        stream.finished.wait()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.admit():
            return
        shared = self.now["framing"] == "legacy_sse"
        if shared and not self.path.startswith("/post?"):
            self.answer(405)
            return
        framing = "sse" if message.get("method") == "subscriptions/listen" else self.now["framing"]
        stream = streams[self.path[6:]] if shared else Stream(self, framing)
        call = self.core.receive(message, stream, headers=self.seen)
        if call is None or shared:
            self.answer(202)
            if call is not None:
                threading.Thread(target=call.run, daemon=True).start()
            return
        if call.method == "initialize" and "legacy" in self.now["eras"]:
            self.extra = {"Mcp-Session-Id": f"{self.now['epoch']}-{stream.name}"}
            self.extra["Set-Cookie"] = self.now["cookie"]
        if stream.framing == "resumable":
            stream.send(b"")
        call.run()
        stream.finished.set()


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def serve(core):
    """Print the port, then serve until stdin ends."""
    Handler.core = core
    server = Server(("127.0.0.1", int(sys.argv[3])), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    os._exit(0)
