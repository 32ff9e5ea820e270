"""It runs no command of a model's. Its one tool of its own asks a remote about a push."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.sources.base import BaseSource
from counterfoil.sources.interface import (
    Attempt,
    Caller,
    ListedTool,
    Listener,
    Reply,
    ServerSigns,
    SourceError,
    ToolRequest,
)
from counterfoil.sources.shell.pushes import find_push

PUSH, PUSH_LOOKUP = "git push", "git ls-remote"


class _AnyCommand(Mapping[str, ListedTool]):
    """The user adds to the list of commands, so each name is a tool."""

    def __getitem__(self, name: str) -> ListedTool:
        return ListedTool(name, b"{}")

    def __iter__(self) -> Iterator[str]:
        return iter((PUSH,))

    def __len__(self) -> int:
        return 1


class _Attempt(NamedTuple):
    request_id: str
    send: Callable[[], None]
    protocol_version: str | None = None

    def cancel(self, reason: str) -> None:
        """Only the client can stop its command."""

    def abandon(self) -> None:
        """Nothing is held."""


class ShellSource(BaseSource):
    """`arguments_of` reads an operation's stored arguments, by its id."""

    name = "shell"
    identity = "the client's own shell"

    def __init__(self, arguments_of: Callable[[str], Awaitable[bytes | None]]) -> None:
        self._tools = _AnyCommand()
        self._arguments_of = arguments_of
        self._expected: dict[str, asyncio.Future[Listener]] = {}
        self._lookups = Background()

    def expect(self, operation_id: str) -> asyncio.Future[Listener]:
        """Done once that operation's intent is stored, with where to report what became of it."""
        self._expected[operation_id] = asyncio.get_running_loop().create_future()
        return self._expected[operation_id]

    def signs(self, caller: Caller) -> ServerSigns:
        return ServerSigns()

    def prepare(self, request: ToolRequest, listener: Listener) -> Attempt:
        def send() -> None:
            if request.name == PUSH_LOOKUP and request.key_digest is None:
                self._lookups.start(self._look_up(request.operation_id, listener))
            else:
                self._expected.pop(request.operation_id).set_result(listener)

        return _Attempt("hook", send)

    async def close(self) -> None:
        await self._lookups.close()

    async def _look_up(self, operation_id: str, listener: Listener) -> None:
        try:
            found = await find_push(rawjson.loads(await self._arguments_of(operation_id) or b"{}"))
        except SourceError as error:
            listener.lost(error)
        else:
            content = [{"type": "text", "text": found or "the remote is as it was"}]
            result = {"content": content, "structuredContent": {"found": bool(found)}}
            listener.replied(Reply("result", rawjson.dumps(result)))
