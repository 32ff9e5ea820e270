"""counterfoil's tools for Microsoft Agent Framework."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("agent-framework"):
    from agent_framework import Content, FunctionTool

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[FunctionTool]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception."""
    return [_adapt(tool, images) for tool in each_tool(tools)]


def _adapt(tool: Tool, images: bool) -> FunctionTool:
    async def invoke(**arguments: Any) -> list[Content]:
        output = await tool.call_for_model(_as_written(tool, arguments))
        shown = [Content.from_data(each.data, each.mime_type) for each in output.images if images]
        return [Content.from_text(output.text), *shown]

    return FunctionTool(
        name=tool.name, description=tool.description, func=invoke, input_model=tool.input_schema
    )


def _as_written(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any] | str:
    """The framework passes broken JSON on as the argument `raw`. The tool must not run on that."""
    broken = arguments.keys() == {"raw"} and "raw" not in tool.input_schema["properties"]
    return str(arguments["raw"]) if broken else arguments
