"""Calls a tool that only looks. Such a call is no operation, and is not recorded as one."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from counterfoil import rawjson
from counterfoil.engine.calls import NO_EXTRA
from counterfoil.engine.server import Server
from counterfoil.engine.tracing import Tracer
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Attempt, Caller, Listener, Reply, SourceError, ToolRequest


class Reader:
    """Reads from a server on behalf of one operation."""

    def __init__(
        self, server: Server, operation: Operation, caller: Caller, tracer: Tracer | None = None
    ) -> None:
        self.server = server
        self.operation = operation
        self.caller = caller
        self._prepare: Callable[[ToolRequest, Listener], Attempt] = server.source.prepare
        if tracer is not None:
            self._prepare = partial(tracer.prepare_lookup, server, operation)

    async def call(self, tool: str, arguments: Mapping[str, Any], may_retry: bool = True) -> Reply:
        source, caller = self.server.source, self.caller
        if not source.is_ready(caller):
            await source.connect(caller)
        request = ToolRequest(tool, rawjson.dumps(arguments), NO_EXTRA, caller, self.operation.id)
        listener = _ReadListener()
        attempt = self._prepare(request, listener)
        attempt.send()
        try:
            result = await listener.ended_with
        except asyncio.CancelledError:
            attempt.cancel("the lookup is no longer wanted")
            raise
        finally:
            attempt.abandon()
        if isinstance(result, Reply):
            return result
        if listener.retry and may_retry:
            return await self.call(tool, arguments, may_retry=False)
        raise result


class _ReadListener:
    channel = None

    def __init__(self) -> None:
        self.ended_with: asyncio.Future[Reply | SourceError]
        self.ended_with = asyncio.get_running_loop().create_future()
        self.retry = False

    def replied(self, reply: Reply) -> None:
        if not reply.awaited:
            self._end(reply)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self.retry = retry
        self._end(cause)

    def lost(self, cause: SourceError) -> None:
        self._end(cause)

    def ended(self) -> None:
        self._end(SourceError("the lookup ended without a reply"))

    def _end(self, result: Reply | SourceError) -> None:
        if not self.ended_with.done():
            self.ended_with.set_result(result)
