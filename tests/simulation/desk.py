"""The destination. Its list of tickets is the truth that the ledger is held to."""

import json
from datetime import UTC, datetime

from counterfoil.sources.interface import Reply
from counterfoil.sources.mcp.replies import read_result


def _reply(kind, text=None, **facts):
    content = [{"type": "text", "text": text}] if text else []
    return Reply(kind, json.dumps({"content": content, "structuredContent": facts}).encode())


def _error(code, message):
    return Reply("rpc_error", json.dumps({"code": code, "message": message}).encode())


class Desk:
    def __init__(self, world, *, honours_keys, idempotent):
        self.world = world
        self.honours_keys = honours_keys
        self.idempotent = idempotent
        self.tickets = []
        """The attempt that made each. Its link says at which place."""
        self.fenced = set()
        self.errors = set()
        """The operations that it answered with an error that is no mere sign of a loss."""
        self.tasks = {}

    def restarts(self, chance=0.3):
        """It forgets its tasks, and may come back as a version that is no longer idempotent."""
        if self.world.faults and self.world.random.random() < chance:
            self.idempotent = False
            self.tasks = {}

    def receive(self, attempt):
        talk = self.world.traits["talk"]
        if attempt.request.name != "create":
            self._look_up(attempt)
        elif talk == "question" and not attempt.round:
            asked = {"resultType": "input_required", "inputRequests": {}}
            attempt.answer(Reply("input_required", json.dumps(asked).encode()))
        elif talk == "task":
            self._start_task(attempt)
        else:
            self.world.later(self._commit, attempt, attempt.answer)

    def has(self, place, name, value):
        return any(
            ticket.arguments.get(name) == value and ticket.link.place == place
            for ticket in self.tickets
        )

    def about_task(self, method, task_id):
        task = self.tasks.get(task_id)
        if task is None:
            return _error(-32602, "No such task")
        if method == "tasks/result":
            return task["reply"]
        status = "working" if "reply" not in task else "completed"
        if status == "completed" and task["reply"].is_error:
            status = "failed"
        about = {"createdAt": task["createdAt"], "status": status, "pollInterval": 100}
        return Reply("result", json.dumps(about).encode())

    def _look_up(self, attempt):
        key, place = attempt.arguments["key"], attempt.link.place
        if self.world.fault("network"):
            attempt.answer(_reply("tool_error"))
            return
        found = self.has(place, "key", key)
        if attempt.request.name == "fence" and not found:
            self.fenced.add((place, key))
        attempt.answer(_reply("result", found=found, fenced=(place, key) in self.fenced))

    def _start_task(self, attempt):
        """It numbers its tasks from 1, also after a restart."""
        created = datetime.fromtimestamp(self.world.new_number(), UTC).isoformat()
        task = {"taskId": f"task-{len(self.tasks) + 1}", "createdAt": created}
        body = json.dumps({"task": task}).encode()
        self.tasks[task["taskId"]] = task

        def work():
            if self.tasks.get(task["taskId"]) is task:
                attempt.cancelled = False
                self._commit(attempt, lambda reply: task.update(reply=reply))

        attempt.answer(read_result(body, asked_for_task=True, typed=False))
        self.world.later(self.world.later, work)

    def _commit(self, attempt, answer):
        random, key, place = self.world.random, attempt.arguments.get("key"), attempt.link.place
        self.world.note("commit?", attempt.request.operation_id, attempt.cancelled)
        if attempt.cancelled and random.random() < 0.5:
            return
        if (place, key) in self.fenced or random.random() < 0.05:
            self.errors.add(attempt.request.operation_id)
            answer(_reply("tool_error"))
            return
        if not (self.honours_keys and self.has(place, "key", key)):
            self.tickets.append(attempt)
        self.world.later(self._answer, attempt, answer)

    def _answer(self, attempt, answer):
        random = self.world.random
        if attempt.cancelled and random.random() < 0.67:
            # A cancelled server stays silent, says that it was cancelled, or answers as usual.
            if random.random() < 0.5:
                answer(_reply("tool_error"))
        elif not self.world.fault("error after effect"):
            answer(_reply("result"))
        elif random.random() < 0.5:
            answer(_reply("tool_error", "The ticket API answered 504 Gateway Timeout"))
        else:  # The tool passes on what a server behind it said.
            self.errors.add(attempt.request.operation_id)
            answer(_error(-32601, "Unknown tool: create"))
