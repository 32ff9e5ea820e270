"""What happens to a write in a real client. Each scenario gives the tickets and the last result."""

import asyncio
import signal
from typing import NamedTuple

from counterfoil.clients import profile_named

TIMEOUT_SECONDS = 6
SLOW_WRITE = {"write": ["effect", ["wait", "reply"], ["reply", "Ticket 7 is open"]]}


class Ending(NamedTuple):
    tickets: list[str]
    seen: str
    """What the model was sent for its last call."""


async def begin_slow_write(rig, *, timeout_s=None, terminal=False):
    desk = rig.server(scripts=SLOW_WRITE)
    await rig.configure(timeout_s=timeout_s)
    agent = await rig.start_with("desk", "write", terminal=terminal)
    await agent.begin_call("desk", "write", title="A")
    await desk.reaches("reply")
    return desk, agent


async def _retry(desk, agent):
    return _ending(desk, await agent.call("desk", "write", title="A"))


def _ending(desk, seen):
    return Ending([effect["arguments"]["title"] for effect in desk.effects], seen)


async def timeout(rig):
    desk, agent = await begin_slow_write(rig, timeout_s=TIMEOUT_SECONDS)
    await agent.result()
    desk.open("reply")
    return await _retry(desk, agent)


async def _ended_by(number, rig):
    desk, agent = await begin_slow_write(rig)
    await agent.signal(number)
    desk.open("reply")
    return await _retry(desk, await rig.start_with("desk", "write"))


async def interrupt(rig):
    return await _ended_by(signal.SIGINT, rig)


async def kill(rig):
    return await _ended_by(signal.SIGKILL, rig)


async def escape(rig):
    desk, agent = await begin_slow_write(rig, terminal=True)
    await asyncio.sleep(profile_named("Gemini CLI").may_leave_silently_after_s)
    await agent.press_escape()
    desk.open("reply")
    await agent.prompt("try again")
    return await _retry(desk, agent)


async def deliberate_repeats(rig):
    desk = rig.server()
    await rig.configure()
    agent = await rig.start_with("desk", "write")
    for title in "ABAA":
        seen = await agent.call("desk", "write", title=title)
        await asyncio.sleep(0.3)  # A model thinks, and meanwhile OpenCode cancels what it has.
    return _ending(desk, seen)


SCENARIOS = {
    "Timeout": timeout,
    "Ctrl-C": interrupt,
    "Killed": kill,
    "Esc": escape,
    "Four writes, two of them repeats": deliberate_repeats,
}
