"""Follows the tasks that tool calls start, in either era."""

from counterfoil import rawjson
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Reply, StartedTask
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.replies import read_result, result_of, time_of

POLL_SECONDS = 1.0
"""Unless the server names an interval, which is then kept within these bounds."""
SHORTEST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 60.0


async def describe(connection: Connection, task: StartedTask, caller: Caller) -> dict[str, Raw]:
    reply = await connection.fetch("tasks/get", {"taskId": task.id}, caller)
    described = rawjson.members(result_of(reply, connection.log.name, "tasks/get"))
    created = time_of(rawjson.loads(described.get("createdAt", b"null")))
    is_newer = None not in (created, task.created) and created != task.created
    if is_newer or connection.task_holders.get(task.id, task.operation_id) != task.operation_id:
        raise connection.error("has forgotten the task, and given its id to another")
    return described


async def end_of(
    task: dict[str, Raw], connection: Connection, task_id: str, caller: Caller
) -> Reply | float:
    """The final reply of the task so described, or the seconds to wait before asking again."""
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
        reply = await connection.fetch("tasks/result", {"taskId": task_id}, caller)
        if status == "completed":  # an error here is about fetching the result, not about the tool
            result_of(reply, connection.log.name, "tasks/result")
        elif reply.kind == "result":
            reply.kind = "tool_error"
        return reply
    secrets = connection.log.redact.secrets
    if status == "failed" and "error" in task:
        return Reply("rpc_error", bytes(task["error"]), secrets=secrets)
    try:
        reply = read_result(bytes(task.get("result", b"")), typed=True)
    except ValueError:
        raise connection.error(f"reports the task as {status} without its result") from None
    failed = reply.is_error or status == "failed"
    return Reply("tool_error" if failed else "result", reply.body, secrets=secrets)
