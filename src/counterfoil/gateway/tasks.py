"""Leads a request about a task to the server that started it, for the principal that started it.

A server that all principals reach with one credential would show anyone's task to anyone.
"""

from typing import NamedTuple

from counterfoil import rawjson
from counterfoil.engine import Engine
from counterfoil.gateway.catalog import PromptsAndResources, refuse_cursor
from counterfoil.gateway.directory import Directory, Upstream
from counterfoil.gateway.exchange import Exchange
from counterfoil.gateway.inputs import vetted
from counterfoil.gateway.own_tasks import OwnTasks
from counterfoil.gateway.params import Members, text_of, value_of
from counterfoil.gateway.relay import relay, result
from counterfoil.ledger.interface import Query
from counterfoil.operations.operation import Operation
from counterfoil.presentation.results import with_operation
from counterfoil.sources.interface import Caller, Reply
from counterfoil.wire.messages import INVALID_PARAMS, RpcError

MAX_TASKS = 100_000
SEARCHED_OPERATIONS = 1000
"""A task that this process did not start is looked for among its principal's latest operations."""


class _Task(NamedTuple):
    server: str
    tool: str | None
    operation_id: str | None
    admitted_sampling: Members


class Tasks:
    def __init__(self, engine: Engine, directory: Directory, catalog: PromptsAndResources) -> None:
        self.own = OwnTasks()
        self._engine = engine
        self._directory = directory
        self._catalog = catalog
        self._tasks: dict[tuple[str, str], _Task] = {}

    def note(self, principal: str, task_id: str, server: str, operation: Operation | None) -> _Task:
        tool, operation_id = (operation.tool, operation.id) if operation else (None, None)
        if len(self._tasks) >= MAX_TASKS:
            del self._tasks[next(iter(self._tasks))]
        task = self._tasks.get((principal, task_id))
        if task is None or task.operation_id != operation_id:
            task = self._tasks[principal, task_id] = _Task(server, tool, operation_id, {})
        return task

    async def relay(self, exchange: Exchange) -> Reply:
        principal, task_id = exchange.caller.principal, text_of(exchange.params, "taskId")
        if own := self.own.answer(exchange.method, principal, task_id):
            return own
        upstream, task = await self._find(exchange.caller, task_id)
        if task.operation_id and exchange.method == "tasks/cancel":
            await upstream.admit(exchange.caller, exchange.method, task.tool)
            await self._engine.task_holders.cancelling(task.operation_id)
        reply = await relay(exchange, upstream, tool=task.tool)
        if exchange.modern and reply.kind == "result":
            reply.body = await vetted(exchange, reply.body, task.admitted_sampling)
        if task.operation_id and _tells_the_end(exchange, reply):
            operation = await self._engine.task_holders.collected(
                task.operation_id, exchange.caller, is_error=reply.kind == "rpc_error"
            )
            if operation is not None and reply.kind != "rpc_error":
                reply.body = _marked(exchange.method, reply.body, operation)
        return reply

    async def list(self, exchange: Exchange) -> Reply:
        principal = exchange.caller.principal
        if exchange.caller.is_local_user and (sole := self._directory.sole_for(exchange.caller)):
            return await relay(exchange, sole)
        refuse_cursor(exchange)
        listed = await self._catalog.gather(exchange.method, exchange.caller)
        await self._recall(principal)
        own = [
            task
            for upstream, task_id, task in listed
            if (known := self._tasks.get((principal, task_id)))
            and known.server == upstream.name
            and upstream.rights(exchange.caller).may_call(known.tool or "")
        ]
        return result({"tasks": own})

    async def _find(self, caller: Caller, task_id: str) -> tuple[Upstream, _Task]:
        principal = caller.principal
        if (principal, task_id) not in self._tasks:
            await self._recall(principal)
        task, sole = self._tasks.get((principal, task_id)), self._directory.sole
        if task is not None and (upstream := self._directory.named(task.server)):
            return upstream, task
        if sole and caller.is_local_user:  # Then every task on the server is its own.
            return sole, self.note(principal, task_id, sole.name, None)
        raise RpcError(INVALID_PARAMS, "There is no such task.")

    async def _recall(self, principal: str) -> None:
        query = Query(principal=principal, limit=SEARCHED_OPERATIONS)
        for operation in await self._engine.select(query):
            if operation.task_id and (principal, operation.task_id) not in self._tasks:
                self.note(principal, operation.task_id, operation.server, operation)


def _tells_the_end(exchange: Exchange, reply: Reply) -> bool:
    """A legacy caller has yet to fetch the result of a completed task, but not of a failed one."""
    if exchange.method != "tasks/get" or reply.kind == "rpc_error":
        return exchange.method == "tasks/result"
    status = value_of(rawjson.members(reply.body), "status")
    return status in (("completed", "failed") if exchange.modern else ("failed",))


def _marked(method: str, body: bytes, operation: Operation) -> bytes:
    """With the operation in the tool's result, or in the task if that has none."""
    members = rawjson.members(body)
    if method == "tasks/result" or "result" not in members:
        return with_operation(body, operation)
    inner = with_operation(bytes(members["result"]), operation)
    return rawjson.dumps({**members, "result": rawjson.Raw(inner)})
