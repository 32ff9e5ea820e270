"""counterfoil's tools for the OpenAI Agents SDK."""

from collections.abc import Iterable

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("openai-agents"):
    import agents

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[agents.Tool]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception."""
    return [_adapt(tool, images) for tool in each_tool(tools)]


def _adapt(tool: Tool, images: bool) -> agents.FunctionTool:
    async def invoke(context: object, arguments: str) -> object:
        output = await tool.call_for_model(arguments)
        shown = [
            agents.ToolOutputImage(image_url=f"data:{each.mime_type};base64,{each.base64}")
            for each in output.images
            if images
        ]
        return [agents.ToolOutputText(text=output.text), *shown] if shown else output.text

    # Strict mode would make every optional argument required, and refuses many MCP schemas.
    return agents.FunctionTool(
        tool.name, tool.description, tool.input_schema, invoke, strict_json_schema=False
    )
