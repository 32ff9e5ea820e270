"""The fault proxy's stdio process: `proxy_stdio DIRECTORY NAME COMMAND...`.

Lines pass unchanged and in order. Only a message that meets a barrier leaves the order, and waits
on a thread of its own.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, NoReturn, cast

from counterfoil.testing.barriers import Barriers, Passage
from counterfoil.testing.tap import CUT, DROP, KILL, Tap, TappedCall, delay_s, read_message


class Direction:
    """One way through the proxy."""

    def __init__(self, out: IO[bytes]) -> None:
        self.out = out
        self.held: list[threading.Thread] = []
        self._lock = threading.Lock()

    def write(self, line: bytes) -> None:
        with self._lock, suppress(OSError):
            self.out.write(line)
            self.out.flush()

    def close(self) -> None:
        for thread in self.held:
            thread.join()
        with suppress(OSError):
            self.out.close()


class StdioProxy:
    def __init__(self, tap: Tap, command: list[str]) -> None:
        self._tap = tap
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._up = Direction(cast(IO[bytes], self._server.stdin))
        self._down = Direction(sys.stdout.buffer)

    def run(self) -> NoReturn:
        threading.Thread(target=self._relay_requests, daemon=True).start()
        for line in cast(IO[bytes], self._server.stdout):
            call = self._tap.from_server(read_message(line))
            passage = self._tap.at_reply(call) if call else None
            self._pass(self._down, passage, partial(self._down.write, line))
        self._down.close()
        os._exit(self._server.wait())

    def _relay_requests(self) -> None:
        for line in sys.stdin.buffer:
            if call := self._tap.from_client(read_message(line)):
                self._pass(self._up, self._tap.at_request(call), partial(self._forward, call, line))
            else:
                self._up.write(line)
        self._up.close()

    def _forward(self, call: TappedCall, line: bytes) -> None:
        self._tap.forwarded(call)
        self._up.write(line)

    def _pass(self, way: Direction, passage: Passage | None, send: Callable[[], None]) -> None:
        if passage is None:
            send()
            return
        way.held.append(threading.Thread(target=self._obey, args=(passage, send), daemon=True))
        way.held[-1].start()

    def _obey(self, passage: Passage, send: Callable[[], None]) -> None:
        action = passage.block()
        if action == KILL:
            self._server.kill()
            # A launcher such as npx leaves the real server in the group that this process leads.
            if sys.platform != "win32" and os.getpgrp() == os.getpid():
                os.killpg(os.getpid(), signal.SIGKILL)
        if action in (CUT, KILL):
            os._exit(1)
        if action != DROP:
            time.sleep(delay_s(action))
            send()


def main() -> None:
    directory, name, *command = sys.argv[1:]
    try:
        proxy = StdioProxy(Tap(Barriers(directory), name), command)
    except OSError as error:
        sys.exit(f"The fault proxy could not start {command[0]}: {error.strerror}.")
    proxy.run()


if __name__ == "__main__":
    main()
