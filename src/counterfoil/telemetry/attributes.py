"""What a span says, in the terms of OpenTelemetry's conventions for MCP.

No message of an error and no detail of evidence is ever copied: either may quote an argument.
"""

from contextlib import suppress

from opentelemetry.trace import Span, StatusCode

from counterfoil import rawjson
from counterfoil.operations.evidence import storable
from counterfoil.operations.operation import Operation
from counterfoil.sources.interface import Reply

Attributes = dict[str, str | int | bool]

OPERATION = "counterfoil.operation.id"
OUTCOME = "counterfoil.outcome"
# MCP advises names of up to 128 characters. A caller may send any text as one.
_MAX_NAME_CHARACTERS = 128


def short(name: object) -> str:
    return storable(str(name)[:_MAX_NAME_CHARACTERS])


def of_tool(server: str, tool: str) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": short(tool),
        "counterfoil.server": short(server),
    }


def of_operation(operation: Operation) -> Attributes:
    return {OPERATION: operation.id, "counterfoil.effect": operation.effect}


def of_request(request_id: str | int | None, protocol_version: str | None) -> Attributes:
    """Nothing for a request that is not MCP, such as the call of a Python function."""
    if protocol_version is None:
        return {}
    named: Attributes = {"mcp.method.name": "tools/call", "mcp.protocol.version": protocol_version}
    return named if request_id is None else named | {"jsonrpc.request.id": short(request_id)}


def mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def mark_reply(span: Span, reply: Reply) -> None:
    if reply.kind == "tool_error":
        mark_failed(span, "tool_error")
    elif reply.kind == "rpc_error":
        mark_failed(span, "_OTHER")
        with suppress(ValueError, KeyError):
            code = rawjson.loads(rawjson.members(reply.body)["code"])
            if type(code) is int:
                span.set_attributes(dict.fromkeys(("error.type", "rpc.status_code"), str(code)))
