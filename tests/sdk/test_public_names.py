"""The public names are kept for ever, so adding one is a decision."""

import re
import subprocess
import sys

import pytest

import counterfoil
import counterfoil.testing
from counterfoil.protocols.copilot import connectors, mcp
from tests.support.programs import ROOT

CALLS = """open open_blocking Tools BlockingTools Tool ToolResult Operations BlockingOperations
    Operation Outcome Hooks Approval Elicitation Progress"""
FUNCTIONS = "tool FunctionTool ToolContext Cancellation Cancelled Failed Lost NotRun"
ERRORS = """CounterfoilError CallError UnconfirmedError HeldError NotExecutedError FailedError
    ExecutedWithoutReplyError KeyConflictError RefusedError OperationError UsageError ConfigError
    LedgerError"""
SESSIONS = """Runtime Session SessionInfo SessionOptions Model Servers ManagedServer Event Headers
    PermissionRequest HeadersRequest SessionError AbortedError DisconnectedError
    SessionInUseError SessionNotFoundError TurnError"""


def undocumented(names, *pages):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
    return [name for name in names if not re.search(rf"`{name}\b", text)]


def test_the_public_names():
    expected = f"__version__ {CALLS} {FUNCTIONS} {ERRORS} {SESSIONS}".split()
    assert sorted(counterfoil.__all__) == sorted(expected)
    assert set(expected) <= set(dir(counterfoil))
    with pytest.raises(AttributeError, match="Engine"):
        counterfoil.Engine  # noqa: B018


def test_the_reference_covers_every_name():
    assert undocumented(counterfoil.__all__, "python-reference.md") == []
    assert undocumented(counterfoil.testing.__all__, "testing.md", "sessions.md") == []


@pytest.mark.parametrize(
    "result",
    [
        connectors.Capabilities,
        connectors.Status,
        connectors.RuntimeServer,
        connectors.Catalog,
        connectors.Connector,
        connectors.ConnectorResult,
        connectors.DisconnectResult,
        mcp.ServerState,
    ],
)
def test_the_manual_covers_every_attribute_of_an_rpc_result(result):
    assert undocumented(result.__struct_fields__, "sessions.md") == []


def test_nothing_is_imported_before_it_is_used():
    program = """
import sys, counterfoil
print([name for name in sys.modules if name.startswith(("counterfoil.", "asyncio", "msgspec"))])
counterfoil.open
print(sorted({"mcp", "pydantic", "openai", "aiohttp"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n[]\n"
