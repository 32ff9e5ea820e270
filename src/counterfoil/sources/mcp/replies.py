"""Says what a reply is, and whether it proves that the tool did not run."""

import re
from datetime import datetime
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.mcp.names import HEADER_MISMATCH
from counterfoil.sources.interface import Reply, SourceError
from counterfoil.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, Message, RpcError

LONGEST_REFUSAL_BYTES = 2000


class _Marks(msgspec.Struct, gc=False, rename="camel"):
    is_error: Any = None
    result_type: Any = None
    task: Any = None
    task_id: Any = None
    created_at: Any = None


_decode_marks = msgspec.json.Decoder(_Marks).decode


def read_reply(message: Message, *, asked_for_task: bool, modern_call: bool) -> Reply:
    """Raises ValueError, with words that complete "it replied with", for an unusable result."""
    if message.error:
        # A client drops an error that has no code, and goes on waiting.
        return Reply("rpc_error", RpcError.from_body(message.error).body)
    return read_result(bytes(message.result), asked_for_task=asked_for_task, typed=modern_call)


def read_result(body: bytes, *, asked_for_task: bool = False, typed: bool) -> Reply:
    """`typed` says that `resultType` has its modern meaning. A legacy tool may have its own."""
    try:
        marks = _decode_marks(body)
    except (msgspec.DecodeError, UnicodeError):
        if not body.startswith(b"{"):
            raise ValueError("a result that is not an object") from None
        parts = rawjson.members(body)
        fields = _Marks.__struct_encode_fields__
        marks = _Marks(*(rawjson.loads(parts.get(name, b"null")) for name in fields))
    if marks.result_type == "input_required":
        return Reply("input_required", body)
    if marks.result_type == "task" or asked_for_task:
        task_id, created = marks.task_id, marks.created_at
        if isinstance(marks.task, dict):
            task_id, created = marks.task.get("taskId"), marks.task.get("createdAt")
        if isinstance(task_id, str):
            return Reply("task", body, task_id, task_created=time_of(created))
    if typed and marks.result_type not in (None, "complete"):
        raise ValueError(f"a result of the unknown type {marks.result_type!r:.40}")
    return Reply("tool_error" if marks.is_error is True else "result", body)


def time_of(value: object) -> str | None:
    """A time in one spelling, or None if it is not one."""
    try:
        return datetime.fromisoformat(str(value)).isoformat(timespec="milliseconds")
    except ValueError:
        return None


def says_no_such_tool(reply: Reply, tool: str, *, listed: bool) -> bool:
    """Whether the server turned a call away unrun, because it has no tool of that name.

    A tool that did run can return the same words, about another tool or from a server behind it.
    So they must name this tool. If it is `listed`, they must also come as MCP prescribes: -32602.
    """
    if len(reply.body) > LONGEST_REFUSAL_BYTES:
        return False
    if reply.kind == "rpc_error":
        error = RpcError.from_body(reply.body)
        codes = (INVALID_PARAMS,) if listed else (INVALID_PARAMS, METHOD_NOT_FOUND)
        text = error.message if error.code in codes else ""
    else:
        text = "" if listed else _only_text(reply.body)
    name = rf"""['"`]?{re.escape(tool)}['"`]?"""
    words = rf"(MCP error -\d+: )*((unknown tool|tool not found):? {name}|tool {name} not found)\.?"
    return re.fullmatch(words, text, re.IGNORECASE) is not None


def shows_a_stale_list(reply: Reply) -> bool:
    """A tool whose `x-mcp-header` marks have changed gets headers that no longer match."""
    return reply.kind == "rpc_error" and RpcError.from_body(reply.body).code == HEADER_MISMATCH


def _only_text(result: bytes) -> str:
    match rawjson.loads(result):
        case {"content": [{"text": str(text)}]}:
            return text
    return ""


def result_of(reply: Reply, server: str, method: str) -> bytes:
    """The body of a reply to a request of our own. An error reply raises `SourceError`."""
    if reply.kind != "rpc_error":
        return reply.body
    error = RpcError.from_body(reply.body)
    words = f"server '{server}' answered {method} with error {error.code}"
    raise SourceError(words, hint=error.message[:LONGEST_REFUSAL_BYTES]) from error
