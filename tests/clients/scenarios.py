"""What happens to a write in a real client.

Starting a client is what costs, so one story goes through several faults. Each gives an `Ending`
for each fault, by its heading in the README's table.
"""

import asyncio
import signal
from typing import NamedTuple

from counterfoil.clients import profile_named
from tests.support.upstream import eventually

TIMEOUT_SECONDS = 6
REPEATS = "A, B, A, A"


class Ending(NamedTuple):
    tickets: list[str]
    seen: str
    """What the model was sent for its last call."""


async def begin_slow_write(desk, agent, title):
    """The ticket is made, and its reply waits for the gate of the same name."""
    desk.configure(scripts={"write": ["effect", ["wait", title], ["reply", "Ticket 7 is open"]]})
    await agent.begin_call("desk", "write", title=title)
    await desk.reaches(title)


async def begin(rig, *, timeout_s=None, terminal=False):
    desk = rig.server()
    await rig.configure(timeout_s=timeout_s)
    return desk, await rig.start_with("desk", "write", terminal=terminal)


async def _retry(desk, agent, title):
    return _ending(desk, await agent.call("desk", "write", title=title), title)


def _ending(desk, seen, *titles):
    made = (effect["arguments"].get("title") for effect in desk.effects)
    return Ending([title for title in made if title in titles], seen)


async def timeout(rig):
    desk, agent = await begin(rig, timeout_s=TIMEOUT_SECONDS)
    await begin_slow_write(desk, agent, "Timeout")
    await agent.result()
    desk.open("Timeout")
    return {"Timeout": await _retry(desk, agent, "Timeout")}


async def signals_and_repeats(rig):
    desk, agent = await begin(rig)
    if rig.wrapped:  # The first call has to wake the gateway.
        await eventually(agent.has_napping_gateway)
    endings = {}
    for title, number in {"Ctrl-C": signal.SIGINT, "Killed": signal.SIGKILL}.items():
        await begin_slow_write(desk, agent, title)
        await agent.signal(number)
        desk.open(title)
        agent = await rig.start_with("desk", "write")
        endings[title] = await _retry(desk, agent, title)
    desk.configure(scripts={})
    for title in "ABAA":
        seen = await agent.call("desk", "write", title=title)
        await asyncio.sleep(0.3)  # A model thinks, and meanwhile OpenCode cancels what it has.
    return endings | {REPEATS: _ending(desk, seen, "A", "B")}


async def escape(rig):
    desk, agent = await begin(rig, terminal=True)
    await begin_slow_write(desk, agent, "Esc")
    await asyncio.sleep(profile_named("Gemini CLI").may_leave_silently_after_s)
    await agent.press_escape()
    desk.open("Esc")
    await agent.prompt("try again")
    return {"Esc": await _retry(desk, agent, "Esc")}


STORIES = (timeout, escape, signals_and_repeats)
