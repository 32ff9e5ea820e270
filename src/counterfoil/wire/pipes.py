"""Connects protocols to file descriptors of any kind, this process's stdin and stdout included.

The event loop watches pipes and sockets on POSIX. It cannot watch files, terminals (without
making them non-blocking for the shell too) or Windows' anonymous pipes, so those get threads.
"""

import asyncio
import io
import os
import stat
import sys
from typing import cast

from counterfoil.wire.peer import Peer
from counterfoil.wire.threaded import ThreadedReader, ThreadedWriter


class _Output(asyncio.BaseProtocol):
    def __init__(self, peer: Peer) -> None:
        self._peer = peer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._peer.output_opened(cast(asyncio.WriteTransport, transport))

    def connection_lost(self, exc: Exception | None) -> None:
        self._peer.output_lost(exc)

    def pause_writing(self) -> None:
        self._peer.pause_writing()

    def resume_writing(self) -> None:
        self._peer.resume_writing()


def _can_watch(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def are_two_pipes(reading: int, writing: int) -> bool:
    """Then `connect_pipes` keeps both open, and no thread reads ahead."""
    return (
        _can_watch(reading) and _can_watch(writing) and not os.path.sameopenfile(reading, writing)
    )


async def connect_input(protocol: asyncio.Protocol, descriptor: int) -> None:
    """Feed `protocol` from a descriptor, which the transport then owns."""
    if _can_watch(descriptor):
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, io.FileIO(descriptor))
    else:
        ThreadedReader(descriptor, protocol)


async def connect_pipes(peer: Peer, reading: int, writing: int) -> None:
    """Run `peer` over two descriptors, which it then owns."""
    loop = asyncio.get_running_loop()
    if not _can_watch(writing):
        ThreadedWriter(writing, _Output(peer))
    elif stat.S_ISSOCK(os.fstat(writing).st_mode) and os.path.sameopenfile(reading, writing):
        import socket

        os.close(writing)
        await loop.connect_accepted_socket(lambda: peer, socket.socket(fileno=reading))
        return
    else:
        await loop.connect_write_pipe(lambda: _Output(peer), io.FileIO(writing, "w"))
    await connect_input(peer, reading)


def claim_stdio() -> tuple[int, int]:
    """Take stdin and stdout for the protocol alone, and return their new descriptors.

    From then on a stray `print`, in Python or in C, goes to stderr, and stdin reads as empty.
    """
    reading, writing = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if sys.platform == "win32":
        import msvcrt

        msvcrt.setmode(reading, os.O_BINARY)
        msvcrt.setmode(writing, os.O_BINARY)
    return reading, writing
