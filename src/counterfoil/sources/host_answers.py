"""What a host's answer to a tool request proves.

A write whose handler threw may have had its effect: a timeout, a dropped connection and a result
that cannot be encoded all arrive as that one `error`. A handler says that it failed by returning a
failure.
"""

from typing import Any

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import read
from counterfoil.protocols.copilot.tools import (
    AnswerDetails,
    ToolAnswerParams,
    ToolResult,
)
from counterfoil.sources.interface import Reply

_HANDLER_ERROR = "counterfoil/handlerError"
_REFUSAL, _REFUSALS = "counterfoil/resultType", ("rejected", "denied")
_HANDLER_FAILED = "The tool's handler failed. The application does not share the details."


def reply_of(answer: ToolAnswerParams) -> Reply | None:
    """The answer as an MCP result. None if it says that there is no reply to give."""
    result = ToolResult(answer.result) if isinstance(answer.result, str) else answer.result
    details = answer.counterfoil
    if (details and details.outcome) or (result and result.result_type == "timeout"):
        return None
    failed = answer.error is not None or (result and result.result_type not in (None, "success"))
    text = result.text_result_for_llm if result else _HANDLER_FAILED if failed else ""
    body: dict[str, Any] = {"content": [{"type": "text", "text": text}]}
    for binary in (result and result.binary_results_for_llm) or ():
        body["content"].append({"type": "binary result", "mimeType": binary.mime_type})
    data = details.structured_content if details else None
    if data is not None or (data := _json_object(text)) is not None:
        body["structuredContent"] = data
    if failed:
        body["isError"] = True
    if answer.error:
        body["_meta"] = {_HANDLER_ERROR: answer.error}
    elif result and result.result_type in _REFUSALS:
        body["_meta"] = {_REFUSAL: result.result_type}
    return Reply("tool_error" if failed else "result", rawjson.dumps(body))


def as_lost(answer: ToolAnswerParams) -> ToolAnswerParams:
    """A handler's exception becomes "outcome unknown", without its text. Other answers stay."""
    judged = answer.counterfoil is not None and answer.counterfoil.outcome is not None
    if answer.error is None or answer.result is not None or judged:
        return answer
    why = "Its handler threw an error, whose details the application does not share"
    return replace(answer, error=why, counterfoil=AnswerDetails("unconfirmed"))


def handler_error_of(reply: Reply) -> str | None:
    """What a handler raised, which is for the application's eyes and not the model's."""
    return _noted(reply, _HANDLER_ERROR)


def refusal_of(reply: Reply) -> str | None:
    """`rejected` or `denied`, if a handler gave its failure that `resultType`."""
    return refusal if (refusal := _noted(reply, _REFUSAL)) in _REFUSALS else None


def _noted(reply: Reply, name: str) -> str | None:
    match rawjson.loads(reply.body) if name.encode() in reply.body else None:
        case {"_meta": dict(meta)} if isinstance(meta.get(name), str):
            return str(meta[name])
    return None


def _json_object(text: str) -> Any:
    try:
        return read(text.encode(), dict[str, Any]) if text.lstrip().startswith("{") else None
    except ValueError:
        return None
