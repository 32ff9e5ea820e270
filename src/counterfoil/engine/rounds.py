"""Replies that are not the end of a call: a question, whose rounds are one operation, or a task.

The caller must echo `requestState`, so ours goes in front of the server's and is taken off again.
It grants nothing: the operation must be in the caller's scope, with the same tool and arguments.
"""

import re
from collections.abc import Mapping

import msgspec

from counterfoil import rawjson
from counterfoil.engine.calls import Call
from counterfoil.protocols.mcp.names import TASKS_EXTENSION
from counterfoil.rawjson import Raw

_STATE = re.compile(r"counterfoil:([0-9a-f-]{36}):(\d{1,6})(?::(.*))?", re.DOTALL)


class Round(msgspec.Struct, frozen=True):
    operation_id: str
    number: int
    extra: Mapping[str, Raw]
    """The call's other parameters as the server expects them."""


def mark_question(result: bytes, operation_id: str, number: int) -> bytes:
    members = rawjson.members(result)
    theirs = rawjson.loads(members["requestState"]) if "requestState" in members else None
    state = f"counterfoil:{operation_id}:{number}" + ("" if theirs is None else f":{theirs}")
    return rawjson.dumps({**members, "requestState": state})


def read_round(extra: Mapping[str, Raw]) -> Round | None:
    given = bytes(extra.get("requestState", b""))
    match = _STATE.fullmatch(rawjson.loads(given)) if given[:1] == b'"' else None
    if match is None:
        return None
    restored = {name: value for name, value in extra.items() if name != "requestState"}
    if match[3] is not None:
        restored["requestState"] = Raw(rawjson.dumps(match[3]))
    return Round(match[1], int(match[2]), restored)


def can_take(call: Call, task: bytes) -> bool:
    """Whether the caller would understand this task. Each era has its own kind."""
    if "taskId" not in rawjson.members(task):
        return "task" in call.extra
    extensions = rawjson.loads(call.caller.capabilities).get("extensions")
    return isinstance(extensions, dict) and TASKS_EXTENSION in extensions
