"""A blocking MCP caller for tests.

The stock client resends on its own and discards late replies, which is the behaviour under test.
This one sends each message once, under an id that the test can see.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from counterfoil.testing.journal import DEADLINE_S, KitError
from counterfoil.testing.links import HttpLink, Message, PipeLink, Program
from counterfoil.version import __version__

LEGACY, MODERN = "2025-11-25", "2026-07-28"

_IDENTITY = {"name": "counterfoil-testing", "version": __version__}
_PREFIX = "io.modelcontextprotocol/"

Reply = Future[Message | None]
"""Resolves to None if the connection is lost first."""


class RawClient:
    def __init__(self, target: Program | str, ids: Iterator[int] | None = None) -> None:
        """`target` is a program that speaks on stdio, or a URL."""
        self.version: str | None = None
        self._ids = ids or itertools.count(1)
        self._replies: dict[object, Reply] = {}
        self.lost = False
        self._link = HttpLink(target, self) if isinstance(target, str) else PipeLink(target, self)

    def open(self, version: str) -> None:
        """Shake hands. A server that refuses the handshake is spoken to without one."""
        if version < MODERN:
            hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": _IDENTITY}
            if result := self._await("initialize", hello).get("result"):
                self.version = result.get("protocolVersion", version)
                self._send({"method": "notifications/initialized"})
                return
        self.version = max(version, MODERN)

    def list_tools(self) -> list[str]:
        names: list[str] = []
        params: dict[str, Any] = {}
        while True:
            reply = self._await("tools/list", params)
            if "result" not in reply:
                raise KitError(f"tools/list was refused: {reply.get('error')}")
            names += [tool["name"] for tool in reply["result"].get("tools", [])]
            if not (cursor := reply["result"].get("nextCursor")):
                return names
            params = {"cursor": cursor}

    def next_id(self) -> int:
        return next(self._ids)

    def request(self, request_id: int, method: str, params: dict[str, Any]) -> Reply:
        if self._modern:
            meta = {
                f"{_PREFIX}protocolVersion": self.version,
                f"{_PREFIX}clientCapabilities": {},
                f"{_PREFIX}clientInfo": _IDENTITY,
            }
            params = {**params, "_meta": {**params.get("_meta", {}), **meta}}
        reply = self._replies[request_id] = Future()
        if self.lost:
            self.lose(request_id)
        else:
            self._send({"id": request_id, "method": method, "params": params})
        return reply

    def cancel(self, request_id: int) -> None:
        """Cancel, and return once a later request shows that the cancellation has been read."""
        if self._modern and isinstance(self._link, HttpLink):
            self._link.hang_up(request_id)
        else:
            params = {"requestId": request_id, "reason": "The user pressed Stop."}
            self._send({"method": "notifications/cancelled", "params": params})
        with suppress(KitError):
            self._await("server/discover" if self._modern else "ping", {})

    def close(self) -> None:
        if isinstance(self._link, HttpLink):
            self._link.hang_up()
        self.lose()

    def receive(self, message: Message) -> None:
        request_id, method = message.get("id"), message.get("method")
        if not isinstance(request_id, str | int):
            return
        if method is None:
            self._settle(request_id, message)
        elif method == "ping":
            self._send({"id": request_id, "result": {}})
        else:
            self._send({"id": request_id, "error": {"code": -32601, "message": "Not supported"}})

    def lose(self, request_id: object = None) -> None:
        self.lost = self.lost or request_id is None
        for key in [*self._replies] if request_id is None else [request_id]:
            self._settle(key, None)

    @property
    def _modern(self) -> bool:
        return (self.version or "") >= MODERN

    def _settle(self, request_id: object, message: Message | None) -> None:
        if reply := self._replies.pop(request_id, None):
            reply.set_result(message)

    def _send(self, message: Message) -> None:
        self._link.send({"jsonrpc": "2.0", **message}, self.version)

    def _await(self, method: str, params: dict[str, Any]) -> Message:
        try:
            reply = self.request(self.next_id(), method, params).result(DEADLINE_S)
        except TimeoutError:
            raise KitError(f"No reply to {method} came within {DEADLINE_S:g} s.") from None
        if reply is None:
            raise KitError(f"The connection closed before the reply to {method}.")
        return reply
