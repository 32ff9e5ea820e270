import json
import re
from pathlib import Path

from counterfoil.protocols.copilot.table import METHODS
from counterfoil.sessions.settings import _GUARDS
from tests.support.stock_python import call

PAGE = (Path(__file__).parents[2] / "docs" / "runtime.md").read_text(encoding="utf-8")


def test_the_page_names_every_method_and_every_refused_option():
    assert [name for name in (*METHODS, *_GUARDS) if f"`{name}`" not in PAGE] == []


async def test_the_pages_tools_are_accepted(client):
    (example,) = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
    assert (await call(client, "session.create", tools=json.loads(example)))["sessionId"]
