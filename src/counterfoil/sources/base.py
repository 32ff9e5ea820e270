"""What all sources share: their defaults, the first connection, and closing after their calls."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any, Protocol

from counterfoil.background import Background
from counterfoil.operations.destinations import Whereabouts
from counterfoil.sources.interface import (
    Caller,
    ListedTool,
    Listener,
    Reply,
    ServerSigns,
    Source,
    SourceError,
    StartedTask,
)

Work = Coroutine[Any, Any, object]


class BaseSource:
    """The defaults for a source whose tools are known, and that has no tasks and no restarts."""

    account = ""
    _tools: Mapping[str, ListedTool] | None = None

    def whereabouts(self, tool: str) -> Whereabouts:
        return Whereabouts()

    def is_ready(self, caller: Caller) -> bool:
        return True

    async def connect(self, caller: Caller) -> None:
        """There is nothing to connect to."""

    def signs(self, caller: Caller) -> ServerSigns | None:
        return None

    def snapshot(self, caller: Caller) -> Mapping[str, ListedTool] | None:
        return self._tools

    async def discover(self, caller: Caller) -> Mapping[str, ListedTool]:
        return self._tools or {}

    async def poll_task(self, task: StartedTask, caller: Caller) -> Reply | float:
        raise SourceError("only an MCP server that counterfoil connects to can be asked for tasks")

    def take_restart_notice(self, caller: Caller) -> bool:
        return False


class UnsendableAttempt:
    """Stands in for an attempt that its source failed to prepare."""

    request_id, protocol_version = "unprepared", None

    def __init__(self, listener: Listener, cause: SourceError) -> None:
        self._listener, self._cause = listener, cause

    def send(self) -> None:
        self._listener.refused(self._cause, retry=False)

    def cancel(self, reason: str) -> None:
        """Nothing runs."""

    def abandon(self) -> None:
        """Nothing is held."""


async def try_to_connect(source: Source, caller: Caller, seconds: float | None = None) -> None:
    """A failure is not raised: the source's status shows it, and the next call tries again."""
    with suppress(SourceError, TimeoutError):
        await asyncio.wait_for(source.connect(caller), seconds)


class Closable(Protocol):
    async def close(self) -> None: ...


async def close_after(unused: Closable, *ends: Work, seconds: float | None = None) -> None:
    """Close it once the first of `ends` is over, such as a wait for its calls, or time is up."""
    waits = Background()
    try:
        started = [waits.start(end) for end in ends]
        await asyncio.wait(started, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        waits.cancel()
        await unused.close()


class Closer:
    """Closes sources or connections in the background. Its own `close` waits for no calls."""

    def __init__(self) -> None:
        self._closings = Background()
        self._hurry = asyncio.Event()

    def add(self, unused: Closable, idle: Work | None = None) -> None:
        closing = close_after(unused, idle, self._hurry.wait()) if idle else unused.close()
        self._closings.start(closing)

    async def close(self) -> None:
        self._hurry.set()
        await self._closings.wait()
