"""Waits out a task for a caller who cannot take one, because its era differs from the server's.

Each class is the attempt, and stands between the call and its listener. The listener hears of the
task, so that its id is recorded, and then gets the task's result as the call's reply.
"""

import asyncio
import contextlib
import secrets
from abc import ABC, abstractmethod

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.background import Background
from counterfoil.errors import CounterfoilError
from counterfoil.protocols.mcp.requests import with_tasks_extension
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Channel, Listener, Reply, SourceError, StartedTask
from counterfoil.sources.mcp import tasks
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.exchange import ServerExchange
from counterfoil.sources.mcp.replies import result_of


class AwaitedTask(ABC):
    def __init__(
        self, call: ServerExchange, connection: Connection, background: Background
    ) -> None:
        self.request_id = call.request_id
        self.protocol_version = call.protocol_version
        self._connection = connection
        self._background = background
        self._current = call
        self._listener: Listener = call.listener
        self._task_id: str | None = None
        self._task_created: str | None = None
        self._cancelled = False
        call.listener = self

    @abstractmethod
    def cancel(self, reason: str) -> None: ...

    @abstractmethod
    def _await_result(self, task_id: str) -> None: ...

    def send(self) -> None:
        self._current.send()

    def abandon(self) -> None:
        self._current.abandon()

    @property
    def channel(self) -> Channel | None:
        return self._listener.channel

    def replied(self, reply: Reply) -> None:
        if self._task_id is None and reply.task_id is not None:
            self._task_id, reply.awaited = reply.task_id, True
            self._task_created = reply.task_created
            self._listener.replied(reply)
            self._await_result(reply.task_id)
            if self._cancelled:
                self._cancel_task()
        elif self._task_id is not None and reply.kind == "rpc_error":
            self.lost(self._connection.error("started a task and did not give its result"))
        else:
            self._listener.replied(reply)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        if self._task_id is None:
            self._listener.refused(cause, retry=retry, reply=reply)
        else:  # only the question about the task was refused; the task itself had started
            self.lost(cause)

    def lost(self, cause: SourceError) -> None:
        self._listener.lost(cause)

    def ended(self) -> None:
        self._listener.ended()

    def _cancel_task(self) -> None:
        if self._task_id is not None:
            params = {"taskId": self._task_id}
            caller = self._current.caller
            self._background.start(self._connection.fetch("tasks/cancel", params, caller))


class LegacyTask(AwaitedTask):
    """A tool that runs only as a task. Its questions come while `tasks/result` is open."""

    def send(self) -> None:
        self._current.params["task"] = {}
        super().send()

    def cancel(self, reason: str) -> None:
        """Only the task is cancelled, once its id is known, so that its end is still heard."""
        if not self._current.sent and self._task_id is None:
            self._current.cancel(reason)
        elif not self._cancelled:
            self._cancelled = True
            self._cancel_task()

    def _await_result(self, task_id: str) -> None:
        params: dict[str, object] = {"taskId": task_id}
        self._current = self._connection.prepare("tasks/result", params, self._current.caller, self)
        self._current.send()


class ModernTask(AwaitedTask):
    """Any call to a server that has tasks. It does not say beforehand which tools need one."""

    _polling: asyncio.Task[None] | None = None

    def send(self) -> None:
        call = self._current
        capabilities = with_tasks_extension(call.caller.capabilities)
        call.caller = replace(call.caller, capabilities=capabilities)
        super().send()

    def cancel(self, reason: str) -> None:
        if self._cancelled:
            return
        self._cancelled = True
        if self._task_id is None:
            self._current.cancel(reason)
        elif self._polling is not None and self._polling.cancel():  # it may be asking the caller
            self._cancel_task()
            self._await_result(self._task_id)

    def abandon(self) -> None:
        super().abandon()
        if self._polling is not None:
            self._polling.cancel()

    def _await_result(self, task_id: str) -> None:
        self._polling = self._background.start(self._report_end(task_id))

    async def _report_end(self, task_id: str) -> None:
        try:
            reply = await self._poll(task_id)
        except SourceError as error:
            self.lost(error)
        except ValueError:
            self.lost(self._connection.error("describes its task in a way that cannot be read"))
        else:
            self._listener.replied(reply)

    async def _poll(self, task_id: str) -> Reply:
        connection, caller = self._connection, self._current.caller
        answered: set[str] = set()
        started = StartedTask(task_id, self._current.operation_id, self._task_created)
        while True:
            task = await tasks.describe(connection, started, caller)
            polled = await tasks.end_of(task, connection, task_id, caller)
            if isinstance(polled, Reply):
                return polled
            for key, question in _questions_in(task).items():
                if key not in answered and not self._cancelled:
                    answered.add(key)
                    answers = {key: Raw(await self._ask(rawjson.members(question)))}
                    params = {"taskId": task_id, "inputResponses": answers}
                    update = await connection.fetch("tasks/update", params, caller)
                    result_of(update, connection.log.name, "tasks/update")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(connection.until_quiet(), polled)

    async def _ask(self, question: dict[str, Raw]) -> bytes:
        method = str(rawjson.loads(question.get("method", b"null")))
        params: dict[str, object] = {**rawjson.members(question.get("params", b"{}"))}
        if params.get("mode") == Raw(b'"url"'):
            params.setdefault("elicitationId", secrets.token_hex(16))
        why = None
        if (channel := self.channel) is not None:
            try:
                return await channel.request(method, rawjson.dumps(params))
            except CounterfoilError as error:
                why = str(error)
        self._cancel_task()
        raise self._connection.error("started a task that asked for input and did not get it", why)


def _questions_in(task: dict[str, Raw]) -> dict[str, Raw]:
    questions = bytes(task.get("inputRequests", b"null"))
    return {} if questions == b"null" else rawjson.members(questions)
