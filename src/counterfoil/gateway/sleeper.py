"""What a gateway is while it naps: a bare Python that holds the pipes, and reads none of them.

It is run as `python -I -S sleeper.py DESCRIPTORS STAMPS FILE... -- COMMAND...`, and becomes the
command again when a descriptor has input or a file changes. Each import would cost memory.
"""

import os
import select
import signal
import sys

POLL_SECONDS = 0.5
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
"""The gateway blocks them for us, so that none arrives before its handler."""


def stamp_of(file: "str | os.PathLike[str]") -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 - pathlib is a megabyte
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def main() -> None:
    import fcntl
    import termios

    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))  # The server's guard then ends it.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    watched, stamps, *rest = sys.argv[1:]
    descriptors = [0, *map(int, watched.split(","))]
    files, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    ready: list[int] = []
    while not ready and str([stamp_of(file) for file in files]) == stamps:
        ready = select.select(descriptors, [], [], POLL_SECONDS)[0]
    has_client_left = 0 in ready and not any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    if not has_client_left:
        os.execv(command[0], command)


if __name__ == "__main__":
    main()
