"""Asks after a task that a tool call started, in either era."""

from counterfoil import rawjson
from counterfoil.sources.interface import Caller, Reply
from counterfoil.sources.mcp.connection import Connection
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
