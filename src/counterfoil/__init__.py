"""The runtime for tool calls that knows whether they happened.

Each name is imported when it is first used, so that importing the package costs almost nothing.
"""

TYPE_CHECKING = False  # type checkers take it as true, and importing `typing` takes milliseconds

if TYPE_CHECKING:
    from counterfoil.config.errors import ConfigError
    from counterfoil.engine import OperationError
    from counterfoil.errors import CounterfoilError
    from counterfoil.ledger.interface import LedgerError
    from counterfoil.operations.evidence import Outcome
    from counterfoil.sdk.blocking import BlockingOperations, BlockingTools, open_blocking
    from counterfoil.sdk.errors import (
        CallError,
        ExecutedWithoutReplyError,
        FailedError,
        HeldError,
        KeyConflictError,
        NotExecutedError,
        RefusedError,
        UnconfirmedError,
    )
    from counterfoil.sdk.hooks import Approval, Elicitation, Hooks, Progress
    from counterfoil.sdk.listing import Tool
    from counterfoil.sdk.opening import open
    from counterfoil.sdk.operation import Operation
    from counterfoil.sdk.operations import Operations
    from counterfoil.sdk.results import ToolResult
    from counterfoil.sdk.sessions.errors import AbortedError, DisconnectedError, SessionError
    from counterfoil.sdk.sessions.events import Event
    from counterfoil.sdk.sessions.options import (
        Headers,
        HeadersRequest,
        ManagedServer,
        Model,
        PermissionRequest,
        Servers,
        SessionOptions,
    )
    from counterfoil.sdk.sessions.runtime import Runtime
    from counterfoil.sdk.sessions.session import Session, SessionInfo
    from counterfoil.sdk.tools import Tools
    from counterfoil.sources.function_context import (
        Cancellation,
        Cancelled,
        Failed,
        Lost,
        NotRun,
        ToolContext,
        UsageError,
    )
    from counterfoil.sources.function_tool import FunctionTool, tool
    from counterfoil.version import __version__

# Spelled out because type checkers read only a literal list. A test keeps the three in step.
__all__ = [
    "AbortedError",
    "Approval",
    "BlockingOperations",
    "BlockingTools",
    "CallError",
    "Cancellation",
    "Cancelled",
    "ConfigError",
    "CounterfoilError",
    "DisconnectedError",
    "Elicitation",
    "Event",
    "ExecutedWithoutReplyError",
    "Failed",
    "FailedError",
    "FunctionTool",
    "Headers",
    "HeadersRequest",
    "HeldError",
    "Hooks",
    "KeyConflictError",
    "LedgerError",
    "Lost",
    "ManagedServer",
    "Model",
    "NotExecutedError",
    "NotRun",
    "Operation",
    "OperationError",
    "Operations",
    "Outcome",
    "PermissionRequest",
    "Progress",
    "RefusedError",
    "Runtime",
    "Servers",
    "Session",
    "SessionError",
    "SessionInfo",
    "SessionOptions",
    "Tool",
    "ToolContext",
    "ToolResult",
    "Tools",
    "UnconfirmedError",
    "UsageError",
    "__version__",
    "open",
    "open_blocking",
    "tool",
]

_NAMES_BY_MODULE = {
    "config.errors": ("ConfigError",),
    "engine": ("OperationError",),
    "errors": ("CounterfoilError",),
    "ledger.interface": ("LedgerError",),
    "operations.evidence": ("Outcome",),
    "sdk.blocking": ("BlockingOperations", "BlockingTools", "open_blocking"),
    "sdk.errors": (
        "ExecutedWithoutReplyError",
        "FailedError",
        "HeldError",
        "KeyConflictError",
        "NotExecutedError",
        "CallError",
        "RefusedError",
        "UnconfirmedError",
    ),
    "sdk.hooks": ("Approval", "Elicitation", "Hooks", "Progress"),
    "sdk.listing": ("Tool",),
    "sdk.opening": ("open",),
    "sdk.operation": ("Operation",),
    "sdk.operations": ("Operations",),
    "sdk.results": ("ToolResult",),
    "sdk.sessions.errors": ("SessionError", "AbortedError", "DisconnectedError"),
    "sdk.sessions.events": ("Event",),
    "sdk.sessions.options": (
        "SessionOptions",
        "Model",
        "Servers",
        "ManagedServer",
        "PermissionRequest",
        "HeadersRequest",
        "Headers",
    ),
    "sdk.sessions.runtime": ("Runtime",),
    "sdk.sessions.session": ("Session", "SessionInfo"),
    "sdk.tools": ("Tools",),
    "sources.function_context": (
        "Cancellation",
        "Cancelled",
        "Failed",
        "Lost",
        "NotRun",
        "ToolContext",
        "UsageError",
    ),
    "sources.function_tool": ("FunctionTool", "tool"),
    "version": ("__version__",),
}

if not TYPE_CHECKING:  # so that a misspelt name is still a type error

    def __getattr__(name):
        from importlib import import_module

        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
