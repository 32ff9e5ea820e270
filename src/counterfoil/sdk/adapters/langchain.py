"""counterfoil's tools for LangChain and LangGraph."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("langchain"):
    from langchain_core.tools import BaseTool

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool]) -> list[BaseTool]:
    """For `create_agent`. Every outcome reaches the model as a result, never an exception."""
    return [
        _Adapted(
            name=tool.name, description=tool.description, args_schema=tool.input_schema, tool=tool
        )
        for tool in each_tool(tools)
    ]


class _Adapted(BaseTool):
    """Not a `StructuredTool`, which takes an argument named `config` for its own."""

    tool: Any

    def _run(self, /, **arguments: Any) -> str:
        text: str = self.tool.call_for_model_blocking(arguments)
        return text

    async def _arun(self, /, **arguments: Any) -> str:
        text: str = await self.tool.call_for_model(arguments)
        return text
