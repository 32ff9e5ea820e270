"""One module per agent framework. Each has `as_tools`, and needs the extra of its name."""

from counterfoil.sdk.output import ToolImage, ToolOutput

__all__ = ["ToolImage", "ToolOutput"]
