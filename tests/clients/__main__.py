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
from tests.clients.scenarios import STORIES


async def tickets(program, *, wrapped):
    counts = {}
    for story in STORIES:
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stderr(io.StringIO()):
            async with Rig(program, Path(directory), wrapped=wrapped) as rig:
                counts |= {title: len(each.tickets) for title, each in (await story(rig)).items()}
    return counts


async def main(titles):
    for number, program in enumerate(p for p in PROGRAMS if p.title in titles or not titles):
        direct, wrapped = [await tickets(program, wrapped=each) for each in (False, True)]
        if number == 0:
            print(f"| | {' | '.join(direct)} |\n|---|{':-:|' * len(direct)}")
        cells = (f"{direct[title]} → {wrapped[title]}" for title in direct)
        print(f"| {program.title} | {' | '.join(cells)} |", flush=True)


asyncio.run(main(sys.argv[1:]))
