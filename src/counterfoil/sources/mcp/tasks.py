"""Follows the tasks that tool calls start, in either era."""

from counterfoil import rawjson
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Reply
from counterfoil.sources.mcp.connection import Connection
from counterfoil.sources.mcp.replies import result_of

POLL_SECONDS = 1.0
"""Unless the server names an interval, which is then kept within these bounds."""
SHORTEST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 60.0


async def describe(connection: Connection, task_id: str, caller: Caller) -> dict[str, Raw]:
    reply = await connection.fetch("tasks/get", {"taskId": task_id}, caller)
    return rawjson.members(result_of(reply, connection.log.name, "tasks/get"))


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
    secrets = connection.log.redact.all_secrets
    if status == "failed" and "error" in task:
        return Reply("rpc_error", bytes(task["error"]), secrets=secrets)
    result = bytes(task.get("result", b""))
    if not result.startswith(b"{"):
        raise connection.error(f"reports the task as {status} without its result")
    is_error = rawjson.loads(rawjson.members(result).get("isError", b"false")) is True
    failed = is_error or status == "failed"
    return Reply("tool_error" if failed else "result", result, secrets=secrets)
