"""How much one principal's flood delays another: `python -m benchmarks.flooding`.

bob makes a write every few milliseconds. In alternate rounds, ann keeps a request open on each of
many connections. The control gives both one token, so that the gateway cannot tell them apart.
"""

import argparse
import json
import multiprocessing
import random
import selectors
import socket
import statistics
import sys
import time
from contextlib import contextmanager

import httptools

from benchmarks.speed.drivers import VERSION, call_message, check
from benchmarks.speed.processes import command_of, listening, scratch, write_config

TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}
TARGET_RATIO = 3
PAUSE_S = 0.005
ROUND_S = 1.5
FLOODS = {
    "writes": lambda: call_message("write"),
    "reads": lambda: call_message("read"),
    "lists": lambda: b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}',
    "garbage": lambda: b"{",
}
CASES = [("writes", 8), ("writes", 200), ("reads", 200), ("lists", 200), ("garbage", 200)]


class Connection:
    def __init__(self, port, token, session=None):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser, self._token = httptools.HttpResponseParser(self), token.encode()
        self.session = session or b""
        if session is None:
            hello = {"protocolVersion": VERSION, "capabilities": {}}
            message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
            self.ask(json.dumps(message).encode())

    def post(self, message):
        self.body, self.complete = b"", False
        self.socket.sendall(
            b"POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
            b"accept: application/json\r\nauthorization: Bearer %b\r\n%b"
            b"content-length: %d\r\n\r\n%b" % (self._token, self.session, len(message), message)
        )

    def read(self):
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionResetError
        self._parser.feed_data(data)

    def ask(self, message):
        self.post(message)
        while not self.complete:
            self.read()
        return self.body

    def on_header(self, name, value):
        if name == b"mcp-session-id":
            self.session = b"mcp-session-id: %b\r\n" % value

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.complete = True


def flood(port, token, session, kind, width, answered, stop):
    """Runs in a process of its own. It replaces a connection that the gateway closes."""
    selector = selectors.DefaultSelector()

    def connect():
        connection = Connection(port, token, session)
        selector.register(connection.socket, selectors.EVENT_READ, connection)
        connection.post(FLOODS[kind]())

    for _ in range(width):
        connect()
    while selector.get_map():
        is_over = stop.is_set()
        for key, _ in selector.select():
            connection, is_closed = key.data, False
            try:
                connection.read()
                answered.value += connection.complete
                if connection.complete and not is_over:
                    connection.post(FLOODS[kind]())
                    continue
            except ConnectionError:
                is_closed = True
            if is_closed or connection.complete:
                selector.unregister(connection.socket)
                connection.socket.close()
                if not is_over:
                    connect()


@contextmanager
def flooding(port, token, session, kind, width):
    answered, stop = multiprocessing.RawValue("q", 0), multiprocessing.Event()
    arguments = (port, token, session, kind, width, answered, stop)
    process = multiprocessing.Process(target=flood, args=arguments)
    process.start()
    try:
        while answered.value < width and process.is_alive():  # until all its connections are up
            time.sleep(0.01)
        yield answered
    finally:
        stop.set()
        process.join()
    if process.exitcode:
        raise RuntimeError("the flood broke off")


def latencies_ms(connection, seconds):
    times, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        time.sleep(random.uniform(0, 2 * PAUSE_S))
        message, start = call_message("write"), time.perf_counter()
        reply = connection.ask(message)
        times.append((time.perf_counter() - start) * 1e3)
        check(reply)
    return times


def measure(tokens, kind, width, rounds):
    """bob's quiet and flooded times, and the requests a second that ann had answered."""
    with scratch() as directory:
        config = write_config(directory)
        document = json.loads(config.read_text())
        document["counterfoil"]["http"] = {"tokens": tokens}
        config.write_text(json.dumps(document))
        with listening(lambda port: command_of("counterfoil", config, port=port)) as port:
            hers = tokens.get("ann", tokens["bob"])
            ann, bob = Connection(port, hers), Connection(port, tokens["bob"])
            check(ann.ask(call_message("write")))
            latencies_ms(bob, 0.3)
            quiet, flooded, rates = [], [], []
            for _ in range(rounds):
                quiet += latencies_ms(bob, ROUND_S)
                with flooding(port, hers, ann.session, kind, width) as answered:
                    before = answered.value
                    flooded += latencies_ms(bob, ROUND_S)
                    rates.append((answered.value - before) / ROUND_S)
            return quiet, flooded, statistics.mean(rates)


def report(name, quiet, flooded, rate):
    (p50, p99), (flooded_p50, flooded_p99) = (
        statistics.quantiles(times, n=100, method="inclusive")[49::49] for times in (quiet, flooded)
    )
    print(
        f"| {name} | {rate:,.0f} | {p50:.1f}, {p99:.1f} | {flooded_p50:.1f}, {flooded_p99:.1f}"
        f" | {flooded_p99 / p99:.1f} |",
        flush=True,
    )
    return flooded_p99 / p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of each kind, for each flood")
    parser.add_argument("--only", choices=[*FLOODS, "control"])
    options = parser.parse_args()
    print("| ann's flood | Answered a second | bob's quiet p50, p99 (ms) | Flooded | p99 ratio |")
    print("|---|---|---|---|---|")
    ratios = [
        report(f"{kind}, {width} connections", *measure(TOKENS, kind, width, options.rounds))
        for kind, width in CASES
        if options.only in (None, kind)
    ]
    if options.only in (None, "control"):
        control = measure({"bob": TOKENS["bob"]}, "writes", 200, options.rounds)
        report("control: writes, 200 connections, bob's own token", *control)
    if max(ratios, default=0) > TARGET_RATIO:
        sys.exit(f"A flood raised bob's p99 to over {TARGET_RATIO} times its quiet value.")


if __name__ == "__main__":
    main()
