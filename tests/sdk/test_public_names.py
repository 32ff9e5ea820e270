"""The public names are kept for ever, so adding one is a decision."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import counterfoil

CALLS = """open open_blocking Tools BlockingTools Tool ToolResult Operations BlockingOperations
    Operation Outcome Hooks Approval Elicitation Progress"""
FUNCTIONS = "tool FunctionTool ToolContext Cancellation Cancelled Failed Lost NotRun"
ERRORS = """CounterfoilError CallError UnconfirmedError HeldError NotExecutedError FailedError
    ExecutedWithoutReplyError KeyConflictError RefusedError OperationError UsageError ConfigError
    LedgerError"""
SESSIONS = """Runtime Session SessionInfo SessionOptions Model Servers ManagedServer Event Headers
    PermissionRequest HeadersRequest SessionError AbortedError DisconnectedError"""


def test_the_public_names():
    expected = f"__version__ {CALLS} {FUNCTIONS} {ERRORS} {SESSIONS}".split()
    assert sorted(counterfoil.__all__) == sorted(expected)
    assert set(expected) <= set(dir(counterfoil))
    with pytest.raises(AttributeError, match="Engine"):
        counterfoil.Engine  # noqa: B018


def test_type_checkers_are_shown_what_a_program_gets():
    tree = ast.parse(Path(counterfoil.__file__).read_text())
    for_checkers = next(node for node in tree.body if isinstance(node, ast.If))
    shown = {alias.name: node.module for node in for_checkers.body for alias in node.names}
    assert sorted(shown) == sorted(counterfoil.__all__)
    for name, module in shown.items():
        assert getattr(counterfoil, name) is getattr(sys.modules[module], name)


def test_the_reference_covers_every_name():
    reference = (Path(__file__).parents[2] / "docs/python-reference.md").read_text()
    assert [name for name in counterfoil.__all__ if f"`{name}" not in reference] == []


def test_nothing_is_imported_before_it_is_used():
    program = """
import sys, counterfoil
print([name for name in sys.modules if name.startswith(("counterfoil.", "asyncio", "msgspec"))])
counterfoil.open
print(sorted({"mcp", "pydantic", "openai", "aiohttp"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n[]\n"
