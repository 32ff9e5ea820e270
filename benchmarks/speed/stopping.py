"""How long Stop takes to reach a host's handler while a thousand other calls are in flight.

The host is the stock Python Copilot SDK. Our own cancels its handlers without a round trip.
"""

import asyncio
import os
import statistics
import time
from functools import partial

from copilot import CopilotClient, RuntimeConnection, define_tool
from pydantic import BaseModel

from benchmarks.speed.processes import COUNTERFOIL, scratch
from benchmarks.speed.report import Rounds
from benchmarks.speed.scale import slow_disk_environment
from counterfoil.testing import ScriptedModel, ToolUse

BACKGROUND, STOPS = 1000, 200
# Between two stops the runtime finishes the last one, and both processes fall idle.
PAUSE_S = 0.03


def stop(rounds, seconds):
    setups = {"stdio": partial(_run, slow=False), "stdio, 5 ms a sync": partial(_run, slow=True)}
    run = Rounds(f"Stop with {BACKGROUND:,} calls in flight", setups, min(rounds, 3))
    for name in setups:
        run.ratio("Stop p99 ms", name, name, other_key="idle ping p50 ms", at_most=5)
        run.ratio("Stop p99 ms", name, name, other_key="idle ping p99 ms")


def _run(*, slow):
    def ask_for_calls(request):
        first, count = map(int, request.messages[-1]["content"].split())
        return [ToolUse("block", {"number": first + n}) for n in range(count)]

    with scratch() as directory, ScriptedModel(otherwise=ask_for_calls) as model:
        environment = slow_disk_environment(directory) if slow else {}
        environment["COUNTERFOIL_LEDGER"] = str(directory / "ledger.db")
        return asyncio.run(_measure(os.environ | environment, model.url))


class Numbered(BaseModel):
    number: int


async def _measure(environment, model_url):
    started, signalled = asyncio.Queue(), asyncio.Queue()

    @define_tool(description="Wait to be cancelled.", skip_permission=True)
    async def block(call: Numbered) -> str:
        started.put_nowait(call.number)
        try:
            await asyncio.Event().wait()
        finally:
            signalled.put_nowait(time.perf_counter())
        return "never"

    async def start_calls(first, count):
        session = await runtime.create_session(**options)
        await session.send(f"{first} {count}")
        for _ in range(count):
            await started.get()
        return session

    options = {"model": "any", "provider": {"base_url": model_url}, "tools": [block]}
    connection = RuntimeConnection.for_stdio(path=f"{COUNTERFOIL}-runtime")
    pings, stops = [], []
    async with CopilotClient(connection=connection, env=environment) as runtime:
        for _ in range(STOPS):
            await asyncio.sleep(PAUSE_S)
            start = time.perf_counter()
            await runtime.ping()
            pings.append((time.perf_counter() - start) * 1e3)
        for first in range(0, BACKGROUND, 100):
            await start_calls(first, 100)
        for session in [await start_calls(BACKGROUND + n, 1) for n in range(STOPS)]:
            await asyncio.sleep(PAUSE_S)
            start = time.perf_counter()
            await session.abort()
            stops.append((await signalled.get() - start) * 1e3)
    return {
        "idle ping p50 ms": statistics.median(pings),
        "idle ping p99 ms": statistics.quantiles(pings, n=100)[-1],
        "Stop p50 ms": statistics.median(stops),
        "Stop p99 ms": statistics.quantiles(stops, n=100)[-1],
    }
