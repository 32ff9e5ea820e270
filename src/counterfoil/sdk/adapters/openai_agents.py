"""counterfoil's tools for the OpenAI Agents SDK."""

from collections.abc import Iterable
from typing import Any

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool

with needs_extra("openai-agents"):
    import agents
    from agents.models.fake_id import FAKE_RESPONSES_ID

__all__ = ["as_tools"]


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[agents.Tool]:
    """For `Agent(tools=...)`. Every outcome reaches the model as a result, never an exception.

    Structured content is in the output's `custom_data["structured_content"]`, unless it has images.
    """
    return [_adapt(tool, images) for tool in each_tool(tools)]


class _Text(str):
    """What the model reads, with the structured content that it stands for."""

    data: Any = None


def _adapt(tool: Tool, images: bool) -> agents.FunctionTool:
    async def invoke(context: object, arguments: str) -> object:
        output = await tool.call_for_model(arguments, step=_step_of(context))
        shown = [
            agents.ToolOutputImage(image_url=f"data:{each.mime_type};base64,{each.base64}")
            for each in output.images
            if images
        ]
        if shown:
            return [agents.ToolOutputText(text=output.text), *shown]
        if output.data is None:
            return output.text
        text = _Text(output.text)
        text.data = output.data
        return text

    return agents.FunctionTool(
        tool.name,
        tool.description,
        tool.input_schema,
        invoke,
        # Strict mode would make every optional argument required, and refuses many MCP schemas.
        strict_json_schema=False,
        custom_data_extractor=lambda called: _custom_data(called.output),
    )


def _custom_data(output: object) -> dict[str, Any] | None:
    return {"structured_content": output.data} if isinstance(output, _Text) else None


def _step_of(context: object) -> str | None:
    """A run has no id. A saved `RunState` does keep the id of the answer that made the call."""
    if (call := getattr(context, "tool_call", None)) is None:
        return None
    answer_id = (getattr(call, "provider_data", None) or {}).get("response_id") or call.id
    return None if answer_id in (None, FAKE_RESPONSES_ID) else f"{answer_id} {call.call_id}"
