"""The test caller's two transports. Each sends what it is given once, and hides nothing."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol, cast
from urllib.parse import urlsplit

from counterfoil.testing.journal import KitError
from counterfoil.testing.tap import event_data, read_message

Message = dict[str, Any]

# How long a program gets to end by itself, before it is killed.
_EXIT_S = 5.0


class LinkListener(Protocol):
    def receive(self, message: Message) -> None: ...

    def lose(self, request_id: object = None) -> None:
        """No reply will come to this request, or to any."""


class Program:
    """A child process in a group of its own, with its stderr in a file."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], log: Path, *, speaks: bool
    ) -> None:
        self._log = log
        try:
            with log.open("ab") as errors:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE if speaks else errors,
                    stderr=errors,
                    env={**os.environ, **env},
                    start_new_session=True,
                )
        except OSError as error:
            raise KitError(f"Could not start {command[0]}: {error.strerror}.") from error
        self._speaks = speaks

    def last_words(self) -> str:
        return "\n".join(self._log.read_text(errors="replace").splitlines()[-10:])

    def kill(self) -> None:
        """SIGKILL the group, since the command may be a launcher such as npx."""
        if sys.platform != "win32" and self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        with suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
        if not self._speaks:
            self.process.terminate()
        try:
            self.process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            self.kill()


class PipeLink:
    def __init__(self, program: Program, listener: LinkListener) -> None:
        self._stdin = cast(IO[bytes], program.process.stdin)
        self._listener = listener
        stdout = program.process.stdout
        threading.Thread(target=self._read, args=(stdout,), daemon=True).start()

    def send(self, message: Message, version: str | None) -> None:
        try:
            self._stdin.write(json.dumps(message).encode() + b"\n")
            self._stdin.flush()
        except (OSError, ValueError):
            self._listener.lose()

    def _read(self, stdout: IO[bytes]) -> None:
        with stdout:
            for line in stdout:
                self._listener.receive(read_message(line))
        self._listener.lose()


class HttpLink:
    """Streamable HTTP, with a connection and a thread for each request."""

    def __init__(self, url: str, listener: LinkListener) -> None:
        self._url = urlsplit(url)
        self._listener = listener
        self._session: str | None = None
        self._hang_ups: dict[object, Callable[[], None]] = {}

    def send(self, message: Message, version: str | None) -> None:
        if "id" in message and "method" in message:
            threading.Thread(target=self._post, args=(message, version), daemon=True).start()
        else:
            self._post(message, version)

    def hang_up(self, request_id: object = None) -> None:
        """Close the stream of this request, or of all."""
        for key, hang_up in [*self._hang_ups.items()]:
            if request_id in (None, key):
                with suppress(OSError):
                    hang_up()

    def _post(self, message: Message, version: str | None) -> None:
        request_id = message.get("id") if "method" in message else None
        connection = http.client.HTTPConnection(self._url.netloc)
        try:
            body, headers = json.dumps(message), self._headers(message, version)
            connection.connect()
            sock = connection.sock
            self._hang_ups[request_id] = lambda: sock.shutdown(socket.SHUT_RDWR)
            connection.request("POST", self._url.path, body, headers)
            self._read(connection.getresponse())
        except (OSError, http.client.HTTPException):
            pass
        finally:
            connection.close()
            self._hang_ups.pop(request_id, None)
            if request_id is not None:
                self._listener.lose(request_id)

    def _headers(self, message: Message, version: str | None) -> dict[str, str]:
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": version,
            "Mcp-Session-Id": self._session,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": message.get("params", {}).get("name"),
        }
        return {name: value for name, value in headers.items() if value}

    def _read(self, response: http.client.HTTPResponse) -> None:
        self._session = response.getheader("Mcp-Session-Id", self._session)
        if "text/event-stream" not in response.getheader("Content-Type", ""):
            self._listener.receive(read_message(response.read()))
            return
        lines: list[bytes] = []
        for line in response:
            lines.append(line)
            if not line.strip():
                self._listener.receive(read_message(event_data(lines)))
                lines.clear()
