"""Transports that block in a thread, for descriptors that an event loop cannot watch."""

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import Callable

READ_BYTES = 256 * 1024


def call_from_thread(
    loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object
) -> None:
    """Run `callback` on the loop, unless the loop has been closed meanwhile."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *arguments)


class ThreadedReader(asyncio.ReadTransport):
    """Reads one chunk at a time, and the next only when the loop has taken it."""

    def __init__(self, descriptor: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._wanted = threading.Semaphore()
        self._paused = self._owed = self._closing = False
        protocol.connection_made(self)
        threading.Thread(target=self._run, args=(descriptor,), daemon=True).start()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        if self._owed:
            self._owed = False
            self._wanted.release()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._wanted.release()
            self._loop.call_soon(self._protocol.connection_lost, None)

    def _run(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # how Windows and terminals report the end
            while self._wanted.acquire() and not self._closing:
                if not (data := os.read(descriptor, READ_BYTES)):
                    break
                call_from_thread(self._loop, self._deliver, data)
        os.close(descriptor)
        call_from_thread(self._loop, self._finish)

    def _deliver(self, data: bytes) -> None:
        if not self._closing:
            self._owed = True
            self._protocol.data_received(data)
            if not self._paused:
                self.resume_reading()

    def _finish(self) -> None:
        if not self._closing:
            self._protocol.eof_received()
            self.close()


class ThreadedWriter(asyncio.WriteTransport):
    """Writes in order from a queue, and pauses its protocol while too much is waiting."""

    def __init__(self, descriptor: int, protocol: asyncio.BaseProtocol) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._queue: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._size = self._limit = 0
        self._paused = self._closing = False
        protocol.connection_made(self)
        threading.Thread(target=self._run, args=(descriptor,), daemon=True).start()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._limit = high or 0

    def get_write_buffer_size(self) -> int:
        return self._size

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._size += len(data)
        self._queue.put(bytes(data))
        if self._size > self._limit and not self._paused:
            self._paused = True
            self._protocol.pause_writing()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._queue.put(None)

    def abort(self) -> None:
        self.close()

    def _run(self, descriptor: int) -> None:
        cause = None
        try:
            while (data := self._queue.get()) is not None:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                call_from_thread(self._loop, self._written, len(data))
        except OSError as error:
            cause = error
        os.close(descriptor)
        call_from_thread(self._loop, self._protocol.connection_lost, cause)

    def _written(self, size: int) -> None:
        self._size -= size
        if self._paused and self._size <= self._limit // 4:
            self._paused = False
            self._protocol.resume_writing()
