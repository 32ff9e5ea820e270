"""Our own answers, as tasks. A legacy caller that asked for a task can read nothing else.

Such a task is over from the start. It counts as completed even if its result is an error, as
clients do not fetch the result of a failed one, and that is where the outcome is told.
"""

import secrets
from datetime import UTC, datetime

from counterfoil import rawjson
from counterfoil.gateway.params import object_of
from counterfoil.gateway.relay import result
from counterfoil.protocols.mcp.names import RELATED_TASK
from counterfoil.sources.interface import Reply
from counterfoil.wire.messages import INVALID_PARAMS, RpcError

MAX_OWN_TASKS = 256
"""The latest are kept. A caller collects each at once."""
_TIMES_MS = {"ttl": 60_000, "pollInterval": 50}


class OwnTasks:
    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str], tuple[dict[str, object], bytes]] = {}

    def start(self, principal: str, answer: bytes) -> bytes:
        """The result that hands the caller a task, which has `answer` as its own result."""
        if len(self._tasks) >= MAX_OWN_TASKS:
            del self._tasks[next(iter(self._tasks))]
        task_id, now = f"counterfoil-{secrets.token_hex(16)}", datetime.now(UTC).isoformat()
        task: dict[str, object] = {"taskId": task_id, "createdAt": now, "lastUpdatedAt": now}
        members = rawjson.members(answer)
        meta = object_of(members.get("_meta"), "_meta") | {RELATED_TASK: {"taskId": task_id}}
        self._tasks[principal, task_id] = task, rawjson.dumps(members | {"_meta": meta})
        return rawjson.dumps({"task": task | _TIMES_MS | {"status": "working"}, "_meta": meta})

    def answer(self, method: str, principal: str, task_id: str) -> Reply | None:
        """None if the task is not one of ours."""
        if (principal, task_id) not in self._tasks:
            return None
        task, answer = self._tasks[principal, task_id]
        if method == "tasks/get":
            return result(task | _TIMES_MS | {"status": "completed"})
        if method == "tasks/result":
            return Reply("result", answer)
        raise RpcError(INVALID_PARAMS, "The task has ended already.")
