"""Logs what a server prints or gets wrong: under its name, without its secrets, at a fixed rate."""

import logging
import time

from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp.redaction import Redactor

LINES_PER_WINDOW = 200
WINDOW_SECONDS = 10.0
LONGEST_LINE = 2000
"""Room for a sign-in URL, which some servers print."""

log = logging.getLogger("counterfoil.servers")


class ServerLog:
    def __init__(self, name: str, redact: Redactor) -> None:
        self.name = name
        self.redact = redact
        self._window_ends = 0.0
        self._lines = 0
        self._unfinished = b""

    def error(self, what: str, hint: str | None = None) -> SourceError:
        """An error that names the server, to be raised or reported. Nothing is logged."""
        return SourceError(f"server '{self.name}' {what}", hint=hint)

    def warn(self, text: str, sample: bytes = b"") -> None:
        if self._admits(logging.WARNING):
            self._write(logging.WARNING, text + sample.decode(errors="replace"))

    def stderr(self, data: bytes) -> None:
        if not log.isEnabledFor(logging.INFO):
            return
        whole, _, rest = (self._unfinished + data).rpartition(b"\n")
        self._unfinished = rest[:LONGEST_LINE]
        for line in whole.split(b"\n", LINES_PER_WINDOW):
            if line.strip() and self._admits(logging.INFO):
                self._write(logging.INFO, line[:LONGEST_LINE].decode(errors="replace"))

    def _admits(self, level: int) -> bool:
        now = time.monotonic()
        if now >= self._window_ends:
            self._window_ends, self._lines = now + WINDOW_SECONDS, 0
        self._lines += 1
        if self._lines == LINES_PER_WINDOW + 1:
            self._write(level, f"too much output; dropping it for up to {WINDOW_SECONDS:g} s")
        return self._lines <= LINES_PER_WINDOW

    def _write(self, level: int, text: str) -> None:
        printable = "".join(c if c.isprintable() else " " for c in self.redact(text))
        log.log(level, "%s: %s", self.name, printable.rstrip())
