"""counterfoil's tools for LangChain and LangGraph."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from counterfoil.sdk.adapters.extras import needs_extra
from counterfoil.sdk.listing import Tool, each_tool
from counterfoil.sdk.output import ToolOutput

with needs_extra("langchain"):
    from langchain_core.tools import BaseTool

__all__ = ["as_tools"]

# `_run` gets only the model's arguments, which may have any names.
_STEP: ContextVar[str | None] = ContextVar("counterfoil_step", default=None)


def as_tools(tools: Iterable[Tool], *, images: bool = True) -> list[BaseTool]:
    """For `create_agent`. Every outcome reaches the model as a result, never an exception.

    Structured content is the message's `artifact`.
    """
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
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"

    def run(self, *given: Any, **options: Any) -> Any:
        with _in_step(options):
            return super().run(*given, **options)

    async def arun(self, *given: Any, **options: Any) -> Any:
        with _in_step(options):
            return await super().arun(*given, **options)

    def _run(self, /, **arguments: Any) -> tuple[object, object]:
        output = self.tool.call_for_model_blocking(arguments, step=_STEP.get())
        return self._content(output), output.data

    async def _arun(self, /, **arguments: Any) -> tuple[object, object]:
        output = await self.tool.call_for_model(arguments, step=_STEP.get())
        return self._content(output), output.data

    def _content(self, output: ToolOutput) -> object:
        shown = [
            {"type": "image", "base64": each.base64, "mime_type": each.mime_type}
            for each in output.images
            if self.images
        ]
        return [{"type": "text", "text": output.text}, *shown] if shown else output.text


@contextmanager
def _in_step(options: Mapping[str, Any]) -> Iterator[None]:
    """LangGraph names a task after its checkpoint, so only a resume or a retry repeats it."""
    metadata = (options.get("config") or {}).get("metadata") or {}
    task, call_id = metadata.get("langgraph_checkpoint_ns"), options.get("tool_call_id")
    token = _STEP.set(f"{metadata.get('thread_id')} {task} {call_id}" if task and call_id else None)
    try:
        yield
    finally:
        _STEP.reset(token)
