"""Says what a reply is, and whether it proves that the tool did not run."""

import re
from typing import Any

import msgspec

from counterfoil import rawjson
from counterfoil.protocols.mcp import names
from counterfoil.sources.interface import Reply, SourceError
from counterfoil.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, Message, RpcError

LONGEST_REFUSAL_BYTES = 2000


class _Marks(msgspec.Struct, gc=False, rename="camel"):
    is_error: Any = None
    result_type: Any = None
    task: Any = None
    task_id: Any = None


_decode_marks = msgspec.json.Decoder(_Marks).decode


def read_reply(message: Message, *, asked_for_task: bool) -> Reply:
    """Raises ValueError for a result that is not an object."""
    if message.error:
        # A client drops an error that has no code, and goes on waiting.
        return Reply("rpc_error", RpcError.from_body(message.error).body)
    return read_result(bytes(message.result), asked_for_task=asked_for_task)


def read_result(body: bytes, *, asked_for_task: bool = False) -> Reply:
    try:
        marks = _decode_marks(body)
    except (msgspec.DecodeError, UnicodeError):
        parts = rawjson.members(body)
        fields = _Marks.__struct_encode_fields__
        marks = _Marks(*(rawjson.loads(parts.get(name, b"null")) for name in fields))
    if marks.result_type == "input_required":
        return Reply("input_required", body)
    if marks.result_type == "task" or asked_for_task:
        task_id = marks.task.get("taskId") if isinstance(marks.task, dict) else marks.task_id
        if isinstance(task_id, str):
            return Reply("task", body, task_id)
    return Reply("tool_error" if marks.is_error is True else "result", body)


def refusal_in(reply: Reply, tool: str, *, listed: bool, modern: bool) -> str | None:
    """Why the server turned a call away unrun, if its error says so beyond doubt.

    A tool that did run can return the same words, about another tool or from a server behind it.
    So they must name this tool, and in a tool's result they count only if it is not `listed`.
    """
    if len(reply.body) > LONGEST_REFUSAL_BYTES:
        return None
    if reply.kind == "rpc_error":
        error = RpcError.from_body(reply.body)
        if modern and error.code == names.HEADER_MISMATCH:
            return "refused the call's headers"
        if modern and error.code == names.UNSUPPORTED_VERSION:
            return "refused the protocol version"
        text = error.message if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND) else ""
    else:
        text = "" if listed else _only_text(reply.body)
    name = rf"""['"`]?{re.escape(tool)}['"`]?"""
    words = rf"(MCP error -\d+: )*((unknown tool|tool not found):? {name}|tool {name} not found)\.?"
    return "has no such tool" if re.fullmatch(words, text, re.IGNORECASE) else None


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
