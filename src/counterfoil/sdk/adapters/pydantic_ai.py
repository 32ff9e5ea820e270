"""counterfoil's tools for Pydantic AI."""

from collections.abc import Iterable
from typing import Any

from counterfoil import rawjson
from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool
from counterfoil.sdk.output import ToolOutput

with needs_extra("pydantic-ai"):
    import pydantic_ai

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[pydantic_ai.Tool[Any]]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception.

    Structured content is the tool return's `metadata`.
    """
    return [_adapt(tool, images) for tool in each_tool(tools)]


def _adapt(tool: Tool, images: bool) -> pydantic_ai.Tool[Any]:
    async def invoke(context: pydantic_ai.RunContext[Any], /, **arguments: Any) -> object:
        output = await tool.call_for_model(arguments, step=_step_of(context))
        shown = [
            pydantic_ai.BinaryImage(each.data, media_type=each.mime_type)
            for each in output.images
            if images
        ]
        said = output.data if _says_only_its_data(output) else output.text
        value = [said, *shown] if shown else said
        return value if output.data is None else pydantic_ai.ToolReturn(value, metadata=output.data)

    return pydantic_ai.Tool.from_schema(
        invoke, tool.name, tool.description, tool.input_schema, takes_ctx=True
    )


def _says_only_its_data(output: ToolOutput) -> bool:
    """Other text, such as our notice that this is a repeat, must still reach the model."""
    try:
        return isinstance(output.data, dict) and rawjson.loads(output.text.encode()) == output.data
    except ValueError:
        return False


def _step_of(context: pydantic_ai.RunContext[Any]) -> str | None:
    """A resumed run has a new id, but the answer that made the call keeps its run's id and time."""
    for message in reversed(context.messages):
        if isinstance(message, pydantic_ai.ModelResponse):
            if all(call.tool_call_id != context.tool_call_id for call in message.tool_calls):
                return None
            return f"{message.run_id} {message.timestamp.timestamp()} {context.tool_call_id}"
    return None
