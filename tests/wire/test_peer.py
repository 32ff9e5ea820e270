"""Peers over real sockets, and over each kind of stdin and stdout."""

import asyncio
import json
import os
import socket
import subprocess
import sys

import pytest

from counterfoil.wire.messages import RpcError, encode_request
from counterfoil.wire.peer import CONGESTED_BYTES, Peer, PeerClosedError
from tests.support.upstream import eventually


class Echo:
    def __init__(self):
        self.peer = Peer(self)
        self.handled, self.closes = 0, 0

    def on_message(self, message):
        self.handled += 1
        if message.method == "echo":
            self.peer.respond(message.id, message.params)
        elif message.method == "large":
            self.peer.respond(message.id, b'"%b"' % (b"x" * 2 * CONGESTED_BYTES))
        elif message.method == "fail":
            self.peer.respond_error(message.id, RpcError(7, "no").body)
        elif message.method == "crash":
            raise ZeroDivisionError

    def on_unreadable(self, problem):
        self.peer.respond_error(problem.id, problem.as_error().body)

    def on_close(self, cause):
        self.closes += 1


async def echo_on(sock):
    echo = Echo()
    await asyncio.get_running_loop().connect_accepted_socket(lambda: echo.peer, sock)
    return echo


async def test_calls_end_with_a_result_an_error_or_the_connection():
    client, server = [await echo_on(end) for end in socket.socketpair()]
    client.peer.notify("crash")
    many = [client.peer.call("echo", b"[%d]" % n) for n in range(2000)]
    assert await asyncio.gather(*many) == [b"[%d]" % n for n in range(2000)]
    with pytest.raises(RpcError, match="no"):
        await client.peer.call("fail")
    with pytest.raises(RpcError, match="limit of 512 levels"):
        await client.peer.call("echo", b"[" * 600 + b"]" * 600)

    _, unanswered = client.peer.request("ignored")
    await server.peer.aclose()
    with pytest.raises(PeerClosedError):
        await unanswered
    await client.peer.aclose()
    assert (client.closes, server.closes, client.peer.notify("late")) == (1, 1, False)


async def test_the_messages_of_one_turn_are_one_write():
    ours, theirs = socket.socketpair()
    echo = await echo_on(ours)
    for _ in range(3):
        echo.peer.notify("n")
    with theirs:
        with pytest.raises(BlockingIOError):
            theirs.recv(1000, socket.MSG_DONTWAIT)
        await asyncio.sleep(0)
        assert theirs.recv(1000).count(b"\n") == 3
    await echo.peer.aclose()


async def test_a_slow_reader_is_not_read_until_it_catches_up():
    ours, theirs = socket.socketpair()
    echo = await echo_on(ours)
    theirs.sendall(encode_request(1, "large") + b"\n")
    await eventually(lambda: echo.peer.congested)
    theirs.sendall(encode_request(2, "echo", b"[]") + b"\n")
    for _ in range(20):
        await asyncio.sleep(0)
    assert echo.handled == 1

    reader, writer = await asyncio.open_connection(sock=theirs, limit=4 * CONGESTED_BYTES)
    assert [json.loads(await reader.readline())["id"] for _ in range(2)] == [1, 2]
    writer.close()
    await echo.peer.aclose()


async def test_a_flood_leaves_turns_for_others():
    ours, theirs = socket.socketpair()
    echo = await echo_on(ours)
    with theirs:
        theirs.sendall(b'{"jsonrpc":"2.0","method":"n"}\n' * 2000)
        while not echo.handled:
            await asyncio.sleep(0)
        assert echo.handled < 2000
        await eventually(lambda: echo.handled == 2000)
    await echo.peer.aclose()


PROGRAM = """
import asyncio, os, sys, uvloop
from counterfoil.wire.peer import Peer
from counterfoil.wire.pipes import claim_stdio, connect_pipes

class Handler:
    def on_message(self, message):
        print("a stray print", flush=True)
        os.write(1, b"a stray write")
        self.peer.respond(message.id, message.params)

    def on_close(self, cause):
        pass

async def main():
    handler = Handler()
    handler.peer = Peer(handler)
    await connect_pipes(handler.peer, *claim_stdio())
    await handler.peer.input_ended.wait()
    handler.peer.notify("goodbye")
    await handler.peer.aclose(60)

{"asyncio": asyncio, "uvloop": uvloop}[sys.argv[1]].run(main())
"""
REQUEST = encode_request(1, "echo", b'["hello"]') + b"\n"
OUTPUT = b'{"jsonrpc":"2.0","id":1,"result":["hello"]}\n{"jsonrpc":"2.0","method":"goodbye"}\n'


@pytest.fixture(params=["asyncio", "uvloop"])
def start(request):
    def start(stdin, stdout):
        command = [sys.executable, "-c", PROGRAM, request.param]
        return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE)

    return start


def test_stdio_on_pipes_carries_the_protocol_alone(start):
    output, errors = start(subprocess.PIPE, subprocess.PIPE).communicate(REQUEST)
    assert (output, errors) == (OUTPUT, b"a stray print\na stray write")


def test_stdio_on_files(start, tmp_path):
    large = b"x" * 2 * CONGESTED_BYTES
    (tmp_path / "in").write_bytes(REQUEST.replace(b"hello", large).rstrip())
    with (tmp_path / "in").open("rb") as stdin, (tmp_path / "out").open("wb") as stdout:
        start(stdin, stdout).communicate()
    assert (tmp_path / "out").read_bytes().replace(large, b"hello") == OUTPUT


@pytest.mark.parametrize("shared", [True, False])
def test_stdio_on_sockets(start, shared):
    writing, stdin = socket.socketpair()
    reading, stdout = (writing, stdin) if shared else socket.socketpair()
    with stdin, stdout:
        process = start(stdin, stdout)
    with writing, reading, reading.makefile("rb") as output:
        writing.sendall(REQUEST)
        writing.shutdown(socket.SHUT_WR)
        assert output.read() == OUTPUT
    process.communicate()


def test_stdio_on_a_terminal_leaves_it_blocking(start):
    keyboard, terminal = os.openpty()
    process = start(terminal, subprocess.PIPE)
    os.write(keyboard, REQUEST + b"\x04")
    assert process.communicate()[0] == OUTPUT
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)
