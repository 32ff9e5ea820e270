"""Reads what became of a command line, in a client's event or in its transcript."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import jmespath

from counterfoil.clients.hooks import Sign, folder_of
from counterfoil.hooks.events import Event

# The record of a call may be written shortly before its hook runs.
_READ_BEFORE_BYTES = 64 * 1024
_KEPT_BYTES = 4 * 1024 * 1024
_OUTPUT_CHARACTERS = 16_000


class Ending(NamedTuple):
    kind: Literal["exited", "running", "cut off", "declined", "ended"]
    """`ended` is for a result that does not give the exit code."""
    code: int = 0
    output: str = ""


def ending_in(event: Event) -> Ending:
    output = jmespath.search(event.hooks.output, event.members)
    ending = _first(event.hooks.signs, _compact(event.members).encode(errors="replace"))
    text = output[-_OUTPUT_CHARACTERS:] if isinstance(output, str) else ""
    return (ending or Ending("ended"))._replace(output=text)


class Transcript:
    """The client's own log of its session, from now on. One that cannot be read says nothing."""

    def __init__(self, event: Event) -> None:
        hooks, path = event.hooks, event.members.get("transcript_path")
        if hooks.transcript is not None:
            folder = folder_of(hooks, str(Path.home()), os.environ)
            path = f"{folder}/{hooks.transcript.replace('<SESSION>', event.session)}"
        self._path = Path(path) if path and hooks.transcript_signs else None
        call_id, command = re.escape(event.call_id or "?"), re.escape(_compact(event.line))
        self._signs = [
            (kind, pattern.replace("<ID>", call_id).replace("<COMMAND>", command))
            for kind, pattern in hooks.transcript_signs
        ]
        self._began = self._read_to = self._size()
        self._ending: Ending | None = None
        self.gives_exit_codes = self._path is not None and not hooks.signs

    def ending(self) -> Ending | None:
        size = self._size()
        if self._path is not None and self._ending is None and size != self._read_to:
            start = max(0, self._began - _READ_BEFORE_BYTES, size - _KEPT_BYTES)
            with suppress(OSError), self._path.open("rb") as file:
                file.seek(start)
                whole_lines = file.read().rpartition(b"\n")[0]
                self._ending = _first(self._signs, whole_lines, after=self._began - start)
            self._read_to = size
        return self._ending

    def _size(self) -> int:
        with suppress(OSError):
            return self._path.stat().st_size if self._path else 0
        return 0


def _first(signs: Sequence[Sign], text: bytes, after: int = 0) -> Ending | None:
    for kind, pattern in signs:
        for found in re.finditer(pattern.encode(errors="replace"), text):
            if found.end() > after:
                return Ending(kind, int(found.groupdict().get("code") or 0))
    return None


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
