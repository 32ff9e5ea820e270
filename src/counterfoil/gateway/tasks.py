"""Leads a request about a task to the server that started it, for the principal that started it.

A server that all principals reach with one credential would show anyone's task to anyone.
"""

from typing import NamedTuple

from counterfoil.engine.calls import LOCAL
from counterfoil.engine.engine import Engine
from counterfoil.gateway.catalog import Catalog, refuse_cursor
from counterfoil.gateway.directory import Directory, Upstream
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.inputs import vetted
from counterfoil.gateway.params import Members, text_of
from counterfoil.gateway.relay import relay, result
from counterfoil.ledger.interface import Query
from counterfoil.sources.interface import Reply
from counterfoil.wire.messages import INVALID_PARAMS, RpcError

MAX_TASKS = 100_000
SEARCHED_OPERATIONS = 1000
"""A task that this process did not start is looked for among its principal's latest operations."""


class _Task(NamedTuple):
    server: str
    admitted_sampling: Members


class Tasks:
    def __init__(self, engine: Engine, directory: Directory, catalog: Catalog) -> None:
        self._engine = engine
        self._directory = directory
        self._catalog = catalog
        self._tasks: dict[tuple[str, str], _Task] = {}

    def note(self, principal: str, task_id: str, server: str) -> _Task:
        if len(self._tasks) >= MAX_TASKS:
            del self._tasks[next(iter(self._tasks))]
        task = self._tasks.get((principal, task_id))
        if task is None or task.server != server:
            task = self._tasks[principal, task_id] = _Task(server, {})
        return task

    async def relay(self, exchange: Exchange) -> Reply:
        upstream, task = await self._find(
            exchange.caller.principal, text_of(exchange.params, "taskId")
        )
        reply = await relay(exchange, upstream)
        if exchange.modern and reply.kind == "result":
            return Reply(reply.kind, await vetted(exchange, reply.body, task.admitted_sampling))
        return reply

    async def list(self, exchange: Exchange) -> Reply:
        principal = exchange.caller.principal
        if self._directory.sole and principal == LOCAL.principal:
            return await relay(exchange, self._directory.sole)
        refuse_cursor(exchange)
        listed = await self._catalog.gather(exchange.method, exchange.caller)
        await self._recall(principal)
        own = [
            task
            for upstream, task_id, task in listed
            if (known := self._tasks.get((principal, task_id))) and known.server == upstream.name
        ]
        return result({"tasks": own})

    async def _find(self, principal: str, task_id: str) -> tuple[Upstream, _Task]:
        sole = self._directory.sole
        if sole and principal == LOCAL.principal:
            return sole, self.note(principal, task_id, sole.name)
        if (principal, task_id) not in self._tasks:
            await self._recall(principal)
        task = self._tasks.get((principal, task_id))
        if task is None or (upstream := self._directory.named(task.server)) is None:
            raise RpcError(INVALID_PARAMS, "There is no such task.")
        return upstream, task

    async def _recall(self, principal: str) -> None:
        query = Query(principal=principal, limit=SEARCHED_OPERATIONS)
        for operation in await self._engine.select(query):
            if operation.task_id and (principal, operation.task_id) not in self._tasks:
                self.note(principal, operation.task_id, operation.server)
