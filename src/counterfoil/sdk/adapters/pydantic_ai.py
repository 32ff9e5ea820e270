"""counterfoil's tools for Pydantic AI."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("pydantic-ai"):
    import pydantic_ai

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[pydantic_ai.Tool[Any]]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception."""
    return [_adapt(tool, images) for tool in each_tool(tools)]


def _adapt(tool: Tool, images: bool) -> pydantic_ai.Tool[Any]:
    async def invoke(**arguments: Any) -> object:
        output = await tool.call_for_model(arguments)
        shown = [
            pydantic_ai.BinaryImage(each.data, media_type=each.mime_type)
            for each in output.images
            if images
        ]
        return [output.text, *shown] if shown else output.text

    return pydantic_ai.Tool.from_schema(invoke, tool.name, tool.description, tool.input_schema)
