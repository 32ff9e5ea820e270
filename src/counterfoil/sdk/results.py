"""What a call gives back."""

from dataclasses import dataclass, field
from typing import Any

from counterfoil.sdk.operation import Operation


@dataclass(frozen=True, kw_only=True, slots=True)
class ToolResult:
    """A tool's own reply, unchanged."""

    operation: Operation
    content: list[dict[str, Any]] = field(default_factory=list)
    """MCP content blocks."""
    data: Any = None
    """An MCP tool's structured content, or what a function returned, as JSON values."""
    replayed: bool = False
    """The tool did not run for this call: the reply is that of an earlier or concurrent one."""
    recorded: bool = True
    """False if the ledger could not store the reply."""
    notice: str = ""
    """counterfoil's own words, such as that the server was restarted. Usually empty."""

    @property
    def text(self) -> str:
        """The text blocks of `content`, one a line."""
        texts = (block.get("text") for block in self.content if block.get("type") == "text")
        return "\n".join(text for text in texts if isinstance(text, str))
