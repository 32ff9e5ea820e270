"""The session examples run as a user would run them, and the guide quotes only them."""

import re
import subprocess
import sys
import textwrap

import pytest

from tests.support.programs import ROOT

EXAMPLES = sorted(ROOT.glob("examples/session*.py"))
PRINTS = {
    "session": "I filed a ticket.\ncreate_ticket: executed\n",
    "session_abort": "order_part: unconfirmed\nYes, it was.\n",
    "session_managed": "headers for desk: startup\nI filed a ticket.\n['Fire']\n",
}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_prints_what_happened(example, tmp_path):
    ran = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr, ran.returncode) == (PRINTS[example.stem], "", 0)


def test_the_guides_code_comes_from_the_examples():
    code = "\n".join(example.read_text() for example in EXAMPLES)
    guide = (ROOT / "docs" / "sessions.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    assert blocks
    for block in blocks:
        assert block in code or textwrap.indent(block, "    ") in code, block
