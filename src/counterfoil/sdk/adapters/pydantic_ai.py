"""counterfoil's tools for Pydantic AI."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("pydantic-ai"):
    import pydantic_ai

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool]) -> list[pydantic_ai.Tool[Any]]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception."""
    return [_adapt(tool) for tool in each_tool(tools)]


def _adapt(tool: Tool) -> pydantic_ai.Tool[Any]:
    async def invoke(**arguments: Any) -> str:
        return await tool.call_for_model(arguments)

    return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, tool.input_schema)
