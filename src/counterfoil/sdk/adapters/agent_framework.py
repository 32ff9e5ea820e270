"""counterfoil's tools for Microsoft Agent Framework."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("agent-framework"):
    from agent_framework import Content, FunctionInvocationContext, FunctionTool

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[FunctionTool]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception.

    Structured content is in the text item's `additional_properties["structured_content"]`.
    """
    return [_adapt(tool, images) for tool in each_tool(tools)]


def _adapt(tool: Tool, images: bool) -> FunctionTool:
    # The framework passes the context among the arguments, so no tool may have its name.
    async def invoke(
        _counterfoil_context: FunctionInvocationContext | None = None, **arguments: Any
    ) -> list[Content]:
        step = _step_of(_counterfoil_context)
        output = await tool.call_for_model(_as_written(tool, arguments), step=step)
        shown = [Content.from_data(each.data, each.mime_type) for each in output.images if images]
        more = None if output.data is None else {"structured_content": output.data}
        return [Content.from_text(output.text, additional_properties=more), *shown]

    return FunctionTool(
        name=tool.name, description=tool.description, func=invoke, input_model=tool.input_schema
    )


def _step_of(context: FunctionInvocationContext | None) -> str | None:
    """The framework gives each call an id of its own, and shows it where middleware is in use."""
    return context.metadata.get("function_call_occurrence_id") if context else None


def _as_written(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any] | str:
    """The framework passes broken JSON on as the argument `raw`. The tool must not run on that."""
    broken = arguments.keys() == {"raw"} and "raw" not in tool.input_schema["properties"]
    return str(arguments["raw"]) if broken else arguments
