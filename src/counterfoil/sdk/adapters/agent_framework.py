"""counterfoil's tools for Microsoft Agent Framework."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("agent-framework"):
    from agent_framework import FunctionTool

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool]) -> list[FunctionTool]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception."""
    return [_adapt(tool) for tool in each_tool(tools)]


def _adapt(tool: Tool) -> FunctionTool:
    async def invoke(**arguments: Any) -> str:
        return await tool.call_for_model(arguments)

    return FunctionTool(
        name=tool.name, description=tool.description, func=invoke, input_model=tool.input_schema
    )
