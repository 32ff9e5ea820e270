"""Prints the tickets that each real client makes, without counterfoil and with it.

Run as `python -m tests.clients [CLIENT...]`, after `tests/clients/install`.
"""

import asyncio
import contextlib
import io
import sys
import tempfile
from pathlib import Path

from tests.clients.programs import PROGRAMS
from tests.clients.rig import Rig
from tests.clients.scenarios import SCENARIOS


async def tickets(program, scenario, *, wrapped):
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
        async with Rig(program, Path(directory), wrapped=wrapped) as rig:
            return len((await scenario(rig)).tickets)


async def main(titles):
    print(f"| | {' | '.join(SCENARIOS)} |\n|---|{'---|' * len(SCENARIOS)}")
    for program in PROGRAMS:
        if program.title in titles or not titles:
            cells = [
                f"{await tickets(program, scenario, wrapped=False)}"
                f" → {await tickets(program, scenario, wrapped=True)}"
                for scenario in SCENARIOS.values()
            ]
            print(f"| {program.title} | {' | '.join(cells)} |", flush=True)


asyncio.run(main(sys.argv[1:]))
