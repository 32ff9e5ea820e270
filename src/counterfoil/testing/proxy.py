"""The fault proxy as a test sees it: put it in front of a server, and set the next fault."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from counterfoil.testing.barriers import Barrier, Barriers
from counterfoil.testing.closing import Closing
from counterfoil.testing.journal import KitError
from counterfoil.testing.tap import CUT, DROP, KILL, Tap, delay_action

Point = Literal["request", "reply"]


class FaultProxy(Closing):
    """Stands in front of a stdio command or a streamable HTTP URL.

    Each fault strikes once: the next call of `tool`, or of any tool. It returns a barrier, whose
    `wait` returns when the fault has struck. Everything else passes unchanged.
    """

    def __init__(
        self,
        barriers: Barriers,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        name: str = "server",
        env: Mapping[str, str | os.PathLike[str]] | None = None,
        process: "subprocess.Popen[Any] | None" = None,
    ) -> None:
        """`env` is for a command. `process` is the server behind a URL, which `kill` needs."""
        self._barriers = barriers
        self._name = name
        self._process = process
        self._http = None
        self.entry: dict[str, Any]
        """The proxied server, as an entry of `mcpServers`."""
        if isinstance(server, str) and server.startswith(("http://", "https://")):
            from counterfoil.testing.proxy_http import HttpProxy

            self._http = HttpProxy(Tap(barriers, name), server, self._kill_process)
            self.entry = {"type": "http", "url": self._http.url}
        elif isinstance(server, str | os.PathLike) or not server:
            raise KitError("Give the server as an http(s) URL, or as a command in a list.")
        else:
            own = ["-Pm", "counterfoil.testing.proxy_stdio", str(barriers.directory), name]
            self.entry = {"command": sys.executable, "args": [*own, *map(str, server)]}
            if env:
                self.entry["env"] = {name: str(value) for name, value in env.items()}

    def hold_request(self, tool: str | None = None) -> Barrier:
        """The request arrives when it is released, even after its cancellation."""
        return self._arm("request", tool, None)

    def hold_reply(self, tool: str | None = None) -> Barrier:
        """The server has done its work. Its reply arrives when it is released."""
        return self._arm("reply", tool, None)

    def drop_request(self, tool: str | None = None) -> Barrier:
        return self._arm("request", tool, DROP)

    def drop_reply(self, tool: str | None = None) -> Barrier:
        return self._arm("reply", tool, DROP)

    def delay_reply(self, tool: str | None = None, *, seconds: float) -> Barrier:
        return self._arm("reply", tool, delay_action(seconds))

    def cut(self, tool: str | None = None, *, at: Point = "reply") -> Barrier:
        """Break the connection in place of passing on the reply, or the request."""
        return self._arm(at, tool, CUT)

    def kill(self, tool: str | None = None, *, at: Point = "reply") -> Barrier:
        """Kill the server's process in place of passing on the reply, or the request."""
        if self._http and self._process is None:
            raise KitError("To kill a server behind a URL, give the proxy its process=.")
        return self._arm(at, tool, KILL)

    def close(self) -> None:
        if self._http:
            self._http.close()

    def _arm(self, point: Point, tool: str | None, action: str | None) -> Barrier:
        if point not in ("request", "reply"):
            raise ValueError(f"A fault strikes at the request or the reply, not {point!r}.")
        return self._barriers.arm(f"{self._name}.{point}", tool, action=action)

    def _kill_process(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
