"""Runs the fault scenarios on counterfoil and its peers, and prints the tables in Markdown.

    python -m benchmarks.faults [--only NAME ...] [--setup NAME ...] [--json FILE]

It installs each peer's pinned environment under .tools/peers first, with uv.
"""

import argparse
import json
import os
import sys
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks.environments import install, version_of
from counterfoil.testing import ScriptedModel, TicketDesk, ToolUse
from counterfoil.testing.audit import Row, run_audit
from counterfoil.testing.launch import COUNTERFOIL
from counterfoil.testing.scenarios import SCENARIOS
from counterfoil.testing.trial import SETUPS, Rig
from counterfoil.version import __version__

HERE = Path(__file__).resolve().parent

# Several times what the slowest peer takes to pass on a cancellation or to resume.
PATIENCE_S = 20.0

OFFLINE = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


@dataclass(frozen=True)
class Peer:
    title: str
    package: str
    environment: str = "shared"


PEERS = {
    "mcp_client": Peer("`mcp` client", "mcp"),
    "fastmcp": Peer("FastMCP proxy", "fastmcp"),
    "openai_agents": Peer("OpenAI Agents SDK", "openai-agents"),
    # It needs an older FastMCP than the one that is compared.
    "pydantic_ai": Peer("Pydantic AI", "pydantic-ai-slim", "pydantic-ai"),
    "agent_framework": Peer("Microsoft Agent Framework", "agent-framework-core"),
    "langchain": Peer("LangChain", "langchain"),
    "dbos": Peer("DBOS", "dbos"),
}


def obey(request):
    """The model calls the tool that its prompt names, and then repeats the result."""
    last = request.messages[-1]
    if last["role"] == "tool":
        return request.tool_results[-1]
    content = last["content"]
    asked = json.loads(content if isinstance(content, str) else content[0]["text"])
    return ToolUse(asked["tool"], asked["arguments"], id=f"call_{uuid.uuid4().hex}")


def measure(name: str, setups: list[str], model_url: str) -> tuple[str, list[Row]]:
    title, command = f"counterfoil {__version__}", COUNTERFOIL
    if peer := PEERS.get(name):
        python = install(HERE / "environments" / f"{peer.environment}.txt")
        script = HERE / "peers" / f"with_{name}.py"
        title = f"{peer.title} {version_of(peer.package, python)}"
        command = (str(python), str(script), "{url}", "{dir}", model_url)
    rows = []
    with tempfile.TemporaryDirectory() as directory, TicketDesk(directory) as desk:
        rig = Rig(desk, command, patience_s=PATIENCE_S)
        for row in run_audit(rig, [SETUPS[setup] for setup in setups], SCENARIOS.values()):
            print(f"{name:16}{row.setup:11}{row.scenario:13}{cell(row)}", file=sys.stderr)
            rows.append(row)
    return title, rows


def cell(row: Row) -> str:
    """Tickets, in bold if too many, and a mark for what the caller knew in the end."""
    if row.error:
        return "not run"
    count = f"**{row.tickets}**" if row.duplicates else str(row.tickets)
    marks = {"unconfirmed": " ?", "error": " !", "nothing": " -"}
    return count + marks.get(row.told[-1].claim, "") + ("" if row.truthful else " untrue")


def print_table(setup: str, results: dict[str, list[Row]]) -> None:
    print(f"\n### {setup}: {SETUPS[setup].summary}\n")
    print(f"| | {' | '.join(SCENARIOS)} | Duplicates |")
    print("|---|" + ":-:|" * (len(SCENARIOS) + 1))
    for title, rows in results.items():
        own = [row for row in rows if row.setup == setup]
        cells = " | ".join(cell(row) for row in own)
        print(f"| {title} | {cells} | {sum(row.duplicates for row in own)} |")


def main() -> None:
    names = ["counterfoil", *PEERS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--setup", nargs="+", choices=SETUPS, default=[*SETUPS])
    parser.add_argument("--json", type=Path, help="also write every answer to this file")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    with ScriptedModel(otherwise=obey) as model:
        results = dict(measure(name, options.setup, model.url) for name in options.only)
    for setup in options.setup:
        print_table(setup, results)
    if options.json:
        options.json.write_bytes(msgspec.json.encode(results))
    sys.exit(any(row.error for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
