"""counterfoil's tools for LangChain and LangGraph."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool
from counterfoil.sdk.output import ToolOutput

with needs_extra("langchain"):
    from langchain_core.tools import BaseTool

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[BaseTool]:
    """For `create_agent`. Every outcome reaches the model as a result, never an exception."""
    return [
        _Adapted(
            name=tool.name,
            description=tool.description,
            args_schema=tool.input_schema,
            tool=tool,
            images=images,
        )
        for tool in each_tool(tools)
    ]


class _Adapted(BaseTool):
    """Not a `StructuredTool`, which takes an argument named `config` for its own."""

    tool: Any
    images: bool

    def _run(self, /, **arguments: Any) -> object:
        return self._content(self.tool.call_for_model_blocking(arguments))

    async def _arun(self, /, **arguments: Any) -> object:
        return self._content(await self.tool.call_for_model(arguments))

    def _content(self, output: ToolOutput) -> object:
        shown = [
            {"type": "image", "base64": each.base64, "mime_type": each.mime_type}
            for each in output.images
            if self.images
        ]
        return [{"type": "text", "text": output.text}, *shown] if shown else output.text
