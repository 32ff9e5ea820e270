"""Follows the tasks that tool calls start, in either era."""

from counterfoil import rawjson
from counterfoil.sources.interface import Caller, Channel, Listener, Reply, SourceError
from counterfoil.sources.mcp.background import Background
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.exchange import Exchange
from counterfoil.sources.mcp.replies import result_of

POLL_SECONDS = 1.0
"""Unless the server names an interval, which is then kept within these bounds."""
SHORTEST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 60.0


async def poll(connection: Connection, task_id: str, caller: Caller) -> Reply | float:
    params = {"taskId": task_id}
    body = result_of(
        await connection.fetch("tasks/get", params, caller), connection.log.name, "tasks/get"
    )
    task = rawjson.members(body)
    status = rawjson.loads(task.get("status", b"null"))
    if status == "cancelled":
        raise connection.error("reports the task as cancelled, which does not say what it did")
    if status not in ("completed", "failed"):
        named = task.get("pollIntervalMs" if connection.modern else "pollInterval", b"null")
        interval_ms = rawjson.loads(named)
        if not isinstance(interval_ms, int | float):
            return POLL_SECONDS
        return max(SHORTEST_POLL_SECONDS, min(interval_ms, LONGEST_POLL_SECONDS * 1000) / 1000)
    if not connection.modern:
        reply = await connection.fetch("tasks/result", params, caller)
        if status == "completed":  # an error here is about fetching the result, not about the tool
            result_of(reply, connection.log.name, "tasks/result")
        elif reply.kind == "result":
            reply.kind = "tool_error"
        return reply
    if status == "failed" and "error" in task:
        return Reply("rpc_error", bytes(task["error"]))
    result = bytes(task.get("result", b""))
    if not result.startswith(b"{"):
        raise connection.error(f"reports the task as {status} without its result")
    is_error = rawjson.loads(rawjson.members(result).get("isError", b"false")) is True
    return Reply("tool_error" if is_error or status == "failed" else "result", result)


class AwaitedTask:
    """An attempt at a tool that a legacy server runs only as a task, for a caller who cannot
    ask for one. It stands between the call and its listener, and reports the task's result."""

    def __init__(self, call: Exchange, connection: Connection, background: Background) -> None:
        self.request_id = call.request_id
        self.protocol_version = call.protocol_version
        self._connection = connection
        self._background = background
        self._current = call
        self._listener: Listener = call.listener
        self._task_id: str | None = None
        self._cancelled = False
        call.listener = self
        call.params["task"] = {}

    def send(self) -> None:
        self._current.send()

    def cancel(self, reason: str) -> None:
        """Only the task is cancelled, once its id is known, so that its end is still heard."""
        if not self._current.sent and self._task_id is None:
            self._current.cancel(reason)
        elif not self._cancelled:
            self._cancelled = True
            self._cancel_task()

    def abandon(self) -> None:
        self._current.abandon()

    @property
    def channel(self) -> Channel | None:
        return self._listener.channel

    def replied(self, reply: Reply) -> None:
        if self._task_id is None and reply.task_id is not None:
            self._task_id = reply.task_id
            params: dict[str, object] = {"taskId": reply.task_id}
            caller = self._current.caller
            self._current = self._connection.prepare("tasks/result", params, caller, self)
            self._current.send()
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
