"""Answers a client's first requests from the last run, before the gateway is even imported.

The gateway then gets every byte that was read here, and serves those requests as usual. Its own
answers are not sent again. If its tool list differs, the client is told that the list has changed.
"""

import json
import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from counterfoil.gateway.remembered import Asked, RememberedAnswers
from counterfoil.protocols.mcp import names

METHODS = ("initialize", "server/discover", "tools/list")
PATIENCE_SECONDS = 0.2
"""For the client's next message. Meanwhile neither the gateway nor its servers start."""
NAP_VARIABLE = "COUNTERFOIL_NAP"
"""For a gateway that wakes, the descriptor of what it left itself. See `napping`."""
_READ_BYTES = 64 * 1024


class QuickStart:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.remembered = RememberedAnswers(arguments)
        ours = takewhile(lambda word: word != "--", arguments)
        self._is_on_stdio = not any(word.startswith("--http") for word in ours)
        self.input = b""
        """What `answer_stdin` has read."""
        self.given: dict[object, bytes] = {}
        """The results that were given, by request id."""
        nap = os.environ.pop(NAP_VARIABLE, None)
        self.nap_descriptor = int(nap) if nap else None
        self.environment = dict(os.environ)
        """As the client gave it."""
        self.is_over = bool(nap)
        self._hello: tuple[object, Any] | None = None

    def answer_stdin(self) -> None:
        """Until the tools are listed, or the client wants something else, or pauses."""
        # Windows cannot wait on a pipe. There the door answers, a little later.
        if sys.platform == "win32" or not self._is_on_stdio:
            return
        lines_seen, needs_gateway = 0, False
        with suppress(OSError, ValueError, RecursionError):
            while not (self.is_over or needs_gateway) and len(self.input) < _READ_BYTES:
                is_readable = select.select([0], [], [], PATIENCE_SECONDS)[0]
                if not is_readable or not (data := os.read(0, _READ_BYTES)):
                    return
                self.input += data
                for line in self.input.split(b"\n")[lines_seen:-1]:
                    lines_seen += 1
                    needs_gateway |= not self._answer_line(line)

    def answer(self, request_id: object, method: object, params: Any) -> bytes | None:
        """The whole reply to a request, if its result is remembered."""
        was_over, self.is_over = (
            self.is_over,
            self.is_over or method in ("tools/list", "tools/call"),
        )
        if was_over or method not in METHODS:
            return None
        match params:
            case {"cursor": str()}:
                return None
            case {"_meta": {names.PROTOCOL_VERSION: version, names.CLIENT_CAPABILITIES: able}}:
                self._hello = version, able
            case {"protocolVersion": version} if method == "initialize":
                self._hello = version, params.get("capabilities") or {}
        if self._hello is None or not isinstance(self._hello[1], dict):
            return None
        result = self.remembered.get(Asked(str(method), "local", *self._hello))
        if result is None:
            return None
        self.given[request_id] = result
        head = json.dumps({"jsonrpc": "2.0", "id": request_id}, separators=(",", ":")).encode()
        return b'%b,"result":%b}' % (head[:-1], result)

    def _answer_line(self, line: bytes) -> bool:
        """False if the client now waits for the gateway."""
        match message := json.loads(line):
            case {"id": int() | str() as request_id, "method": method}:
                if reply := self.answer(request_id, method, message.get("params")):
                    sys.stdout.buffer.write(reply + b"\n")
                    sys.stdout.buffer.flush()
                return reply is not None
            case {"method": "notifications/initialized"}:
                return True
        return False
