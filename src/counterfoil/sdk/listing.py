"""A tool as a program or an agent framework sees it."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from counterfoil.operations.policy import Effect
from counterfoil.sdk.calling import Calling
from counterfoil.sdk.output import ToolOutput
from counterfoil.sources.function_context import UsageError


@dataclass(frozen=True, kw_only=True, slots=True)
class Tool:
    """One entry of `Tools.list`. It can be called for as long as those tools are open."""

    name: str
    description: str
    input_schema: dict[str, Any]
    server: str | None
    """None for counterfoil's own status tool."""
    effect: Effect
    _prepare: Callable[[Mapping[str, Any] | str], Calling] = field(repr=False, compare=False)

    async def call_for_model(
        self, arguments: Mapping[str, Any] | str, *, step: str | None = None
    ) -> ToolOutput:
        """Call it with a model's arguments (an object or its JSON), and return what to tell it.

        Every outcome is returned, because frameworks hide or retry exceptions. `step` names this
        one call of this one run: made again with the same arguments, it gets its first answer.
        """
        calling = self._prepare(arguments)
        return await calling.home.run(calling.output(self._to_remember(step)), calling.stop)

    def call_for_model_blocking(
        self, arguments: Mapping[str, Any] | str, *, step: str | None = None
    ) -> ToolOutput:
        calling = self._prepare(arguments)
        return calling.home.block(calling.output(self._to_remember(step)), calling.stop)

    def _to_remember(self, step: str | None) -> str | None:
        """A read is simply made again, so that it never waits for the disk."""
        return None if self.effect == "read" else step or None


def each_tool(tools: Iterable[Tool]) -> list[Tool]:
    """Check what an adapter was given."""
    if inspect.iscoroutine(tools):
        tools.close()
    elif isinstance(tools, Iterable):
        listed = list(tools)
        if all(isinstance(tool, Tool) for tool in listed):
            return listed
    raise UsageError("as_tools takes a listing. Write as_tools(await tools.list()).")
