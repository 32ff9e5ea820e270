"""What a resume costs after 1,000 and 10,000 messages: `python -m benchmarks.long_sessions [URL]`.

One session on a scripted model gets messages of 1 kB, with a write in every tenth. Each resume is
measured as it is, and as it would be with no checkpoint to start from. Both sizes are measured
right after the same number of messages since a summary, so their live contexts are alike.
"""

import asyncio
import statistics
import sys
import tempfile
import time
import tracemalloc
from unittest.mock import patch

import counterfoil
from counterfoil.ledger.sessions import SessionStore
from counterfoil.testing import ScriptedModel, ToolUse

SIZES = (1_000, 10_000)
LIVE_MESSAGES = 50
ROUNDS = 5


def answer(request):
    last = request.messages[-1]
    if request.tool_names and last["role"] == "user" and last["content"].split()[0][-1] == "0":
        return ToolUse("write", {"number": int(last["content"].split()[0])})
    return "Done."


async def write(number: int) -> str:
    return "Written."


async def measure(runtime, options):
    """Milliseconds of this thread's CPU, of the clock, and the peak of Python's memory in MB."""
    cpu, clock = [], []
    for _ in range(ROUNDS):
        began = time.thread_time(), time.perf_counter()
        session = await runtime.resume_session("long", options)
        cpu.append(time.thread_time() - began[0])
        clock.append(time.perf_counter() - began[1])
        await session.disconnect()
    tracemalloc.start()
    async with await runtime.resume_session("long", options):
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = (f"{statistics.median(each) * 1000:.0f} ms" for each in (cpu, clock))
    return " | ".join([*times, f"{peak / 1e6:.1f} MB"])


async def no_checkpoint(*_):
    return None


async def main(ledger, model):
    options = counterfoil.SessionOptions(
        model=counterfoil.Model("scripted", base_url=model.url),
        tools=[write],
        streaming=False,
        compact_at=0.2,
    )
    print("| Messages | Resume from | CPU | Time | Memory |\n|--:|---|--:|--:|--:|")
    async with counterfoil.Runtime.in_process(ledger=ledger) as runtime:
        await (await runtime.create_session(options, session_id="long")).disconnect()
        for sent, size in zip((0, *SIZES), SIZES, strict=False):
            async with await runtime.resume_session("long", options) as session:
                for number in range(sent, size):
                    if number == size - LIVE_MESSAGES:
                        await session.compact()
                    await session.send_and_wait(f"{number} {'word ' * 200}")
                    model.requests.clear()
            print(
                f"| {size:,} | the last summary | {await measure(runtime, options)} |", flush=True
            )
            with patch.object(SessionStore, "find", no_checkpoint):
                print(f"| {size:,} | the start | {await measure(runtime, options)} |", flush=True)


with tempfile.TemporaryDirectory() as directory, ScriptedModel(otherwise=answer) as scripted:
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"{directory}/ledger.db", scripted))
