"""Raw MCP clients, cheap enough not to hide what they measure. They check every reply."""

import os
import selectors
import socket
import statistics
import time
from collections import deque
from itertools import count

import httptools
import msgspec

VERSION = "2025-11-25"
_CALL = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"%b","arguments":%b}}'
_MAX_WARM_UP_PHASES = 12
_numbers = count(1)  # shared, so that no two calls of a run have the same arguments


class _Text(msgspec.Struct):
    text: str


class _Result(msgspec.Struct):
    content: list[_Text]
    isError: bool = False


class _Reply(msgspec.Struct):
    id: int
    result: _Result


_read_reply = msgspec.json.Decoder(_Reply).decode


def call_message(tool, size=0, number=None):
    number = next(_numbers) if number is None else number
    arguments = b'{"text":"%043d"%b}' % (number, b',"size":%d' % size if size else b"")
    return _CALL % (number, tool.encode(), arguments)


def check(data, size=0):
    reply = _read_reply(data)
    (content,) = reply.result.content
    if reply.result.isError or content.text != f"{reply.id:043}".ljust(size, "x"):
        raise RuntimeError(f"a wrong reply: {bytes(data[:300])!r}")


class Driver:
    """Subclasses supply `send(messages)` and `receive()`, which returns at least one reply."""

    def request(self, method, params=None):
        message = {"jsonrpc": "2.0", "id": next(_numbers), "method": method, "params": params or {}}
        self.send([msgspec.json.encode(message)])
        (reply,) = self.receive()
        return msgspec.json.decode(reply)["result"]

    def open(self):
        client = {"name": "driver", "version": "1"}
        self.request(
            "initialize", {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": client}
        )
        self.notify(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')
        if not self.request("tools/list")["tools"]:
            raise RuntimeError("no tools were listed")
        return self

    def time_one_ms(self, tool, size=0):
        message, start = call_message(tool, size), time.perf_counter()
        self.send([message])
        (reply,) = self.receive()
        took_ms = (time.perf_counter() - start) * 1e3
        check(reply, size)
        return took_ms

    def p50_ms(self, tool, seconds):
        times, deadline = [], time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            times.append(self.time_one_ms(tool))
        return statistics.median(times)

    def steady_rate(self, tool, seconds):
        """A JIT compiler needs many calls, so this waits until two phases bring no new best."""
        best = level = 0
        for _ in range(_MAX_WARM_UP_PHASES):
            rate = self.rate(tool, seconds)
            level = level + 1 if rate < 1.05 * best else 0
            best = max(best, rate)
            if level == 2:
                break
        return self.rate(tool, seconds)

    def rate(self, tool, seconds=float("inf"), *, calls=float("inf"), in_flight=32):
        start, sent, done = time.perf_counter(), 0, 0
        while True:
            if time.perf_counter() - start < seconds and sent < calls:
                self.send([call_message(tool) for _ in range(in_flight - (sent - done))])
                sent = done + in_flight
            elif done == sent:
                return done / (time.perf_counter() - start)
            for reply in self.receive():
                check(reply)
                done += 1


class StdioDriver(Driver):
    def __init__(self, process):
        self._input, self._output = process.stdin, process.stdout.fileno()
        self._partial = []

    def send(self, messages):
        self._input.write(b"\n".join(messages) + b"\n")
        self._input.flush()

    def notify(self, message):
        self.send([message])

    def receive(self):
        while chunk := os.read(self._output, 1 << 20):
            self._partial.append(chunk)
            if b"\n" in chunk:
                *lines, rest = b"".join(self._partial).split(b"\n")
                self._partial = [rest]
                return lines
        raise RuntimeError("the process ended")


class _Connection:
    def __init__(self, port, path):
        self.path = path.encode()
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.port, self.session, self.body, self.complete = port, b"", b"", False

    def post(self, message):
        self.body, self.complete = b"", False
        self.socket.sendall(
            b"POST %b HTTP/1.1\r\nhost: 127.0.0.1:%d\r\ncontent-type: application/json\r\n"
            b"accept: application/json, text/event-stream\r\nmcp-protocol-version: %b\r\n"
            b"%bcontent-length: %d\r\n\r\n%b"
            % (self.path, self.port, VERSION.encode(), self.session, len(message), message)
        )

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.session = b"mcp-session-id: %b\r\n" % value

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.complete = True


class HttpDriver(Driver):
    """32 keep-alive connections, spread over the ports, with one session for each port."""

    def __init__(self, ports, path="/mcp"):
        self._selector = selectors.DefaultSelector()
        self._all = [_Connection(ports[n % len(ports)], path) for n in range(32)]
        self._firsts = self._all[: len(ports)]
        for connection in self._all:
            self._selector.register(connection.socket, selectors.EVENT_READ, connection)

    def open(self):
        for first in self._firsts:
            self._idle = deque([first])
            super().open()
            for connection in self._all:
                if connection.port == first.port:
                    connection.session = first.session
        self._idle = deque(self._all)
        return self

    def send(self, messages):
        for message in messages:
            self._idle.popleft().post(message)

    def notify(self, message):
        self.send([message])
        self.receive()

    def receive(self):
        replies = []
        while not replies:
            for key, _ in self._selector.select():
                connection = key.data
                if not (data := connection.socket.recv(1 << 18)):
                    raise RuntimeError("a connection was closed")
                connection.parser.feed_data(data)
                if connection.complete:
                    self._idle.append(connection)
                    body = connection.body
                    replies.append(body if body[:1] == b"{" else body.partition(b"data: ")[2])
        return replies

    def close(self):
        self._selector.close()
        for connection in self._all:
            connection.socket.close()
