"""Every example runs as its reader would run it, and the guide shows only code that ran."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sdk import NO_TELEMETRY

ROOT = Path(__file__).parents[2]
HELD = r"Unconfirmed: .* was held .*\ntickets: 1\n"
OUTPUTS = {
    "approval": r"paid 40\nnot_executed\n",
    "blocking": r"noted: call the plumber executed\n",
    "functions": r"executed .*invoice to ada@example.com.*\n",
    "own_client": r"keyed executed\n",
    "safe_call": r".*Printer on fire.* ran\n.* replayed\ntickets: 1\n",
    "stop": r"export not_executed\n",
    "unconfirmed": r"unconfirmed ConnectionResetError\(\)\nheld, then resolved as not_executed\n",
    "with_agent_framework": HELD,
    "with_langchain": HELD,
    "with_openai_agents": HELD,
    "with_pydantic_ai": HELD,
}
# The session examples are run beside the tests of sessions.
EXAMPLES = sorted(
    path for path in ROOT.glob("examples/*.py") if not path.stem.startswith(("session", "web_"))
)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_what_it_promises(example, tmp_path):
    ran = subprocess.run(
        [sys.executable, example],
        cwd=tmp_path,
        env=os.environ | NO_TELEMETRY,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert re.fullmatch(OUTPUTS[example.stem], ran.stdout)


def test_every_line_of_code_in_the_guide_is_from_an_example():
    lines = {line.strip() for path in EXAMPLES for line in path.read_text().splitlines()}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert blocks
    assert {line.strip() for block in blocks for line in block.splitlines()} - lines == set()
