"""Kills applications in the middle of their turns, and counts what their handlers did.

    python -m tests.sessions.crashes 150 sqlite
    python -m tests.sessions.crashes 150 postgres

Each life of the application resumes one session, sends jobs, and gets SIGKILL up to 3 ms after a
random event. It never sends a job again whose `send` has returned.
"""

import asyncio
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import counterfoil
from counterfoil.testing import ScriptedModel, ToolUse
from tests.support.postgres import PostgresServer, sql
from tests.support.programs import postgres_directory

SESSION = "crashes"
PATIENCE_S = 300
# A turn has about 60 events.
MOST_EVENTS = 70
STEPS = [["pay"], ["pay", "book", "look"], ["pay", "pay"]]
"""A job's answers. `book` has a fence, `look` is a read, and the last two calls are identical."""


def answer(request):
    last = request.messages[-1]
    if not request.tool_names:
        return "A summary."
    if last["role"] == "user":
        job, step = last["content"], 0
    else:
        calls = [message for message in request.messages if message.get("tool_calls")][-1]
        made = json.loads(calls["tool_calls"][0]["function"]["arguments"])
        job, step = made["job"], made["step"] + 1
    if step == len(STEPS):
        return f"{job} is done"
    return [ToolUse(name, {"job": job, "step": step}) for name in STEPS[step]]


def note(directory, *fields):
    with (directory / "notes").open("ab", buffering=0) as file:
        file.write(json.dumps(fields).encode() + b"\n")


def notes(directory, kind):
    lines = map(json.loads, (directory / "notes").read_bytes().splitlines())
    return [tuple(line[1:]) for line in lines if line[0] == kind]


def tools_in(directory):
    async def pay(job: str, step: int) -> str:
        await asyncio.sleep(0.001)
        note(directory, "pay", job, step)
        await asyncio.sleep(0.001)
        return "Paid."

    async def was_booked(key):
        """A handler dies with its process, so a key that is absent now stays absent."""
        return (key,) in [booking[2:] for booking in notes(directory, "book")]

    @counterfoil.tool(fence=was_booked)
    async def book(job: str, step: int, context: counterfoil.ToolContext) -> str:
        await asyncio.sleep(0.001)
        note(directory, "book", job, step, context.key)
        await asyncio.sleep(0.001)
        return "Booked."

    @counterfoil.tool(effect="read")
    async def look(job: str, step: int) -> str:
        return "Looked."

    return [pay, book, look]


async def live(directory, ledger, url, seed):
    """With a seed it works until it is killed. Without, it finishes what is pending."""
    chance = random.Random(seed)
    events_left = chance.randint(1, MOST_EVENTS)

    def on_event(event):
        nonlocal events_left
        events_left -= 1
        if events_left == 0 and seed is not None:
            note(directory, "killed", event.type)
            threading.Timer(chance.random() * 0.003, os.kill, (os.getpid(), signal.SIGKILL)).start()

    async def permit(request):
        return True

    options = counterfoil.SessionOptions(
        model=counterfoil.Model("scripted", base_url=url),
        tools=tools_in(directory),
        permit=permit,
        on_event=on_event,
        streaming=False,
        compact_at=0.02,
    )
    async with counterfoil.Runtime.in_process(ledger=ledger) as runtime:
        try:
            session = await runtime.resume_session(SESSION, options, continue_pending_work=True)
        except counterfoil.SessionNotFoundError:
            session = await runtime.create_session(options, session_id=SESSION)
        while seed is not None:
            if len((await session.rpc.call("session.queue.pendingItems"))["items"]) < 2:
                job = f"job-{len(notes(directory, 'sent'))}"
                await session.send(job, key=job)
                note(directory, "sent", job)
            await asyncio.sleep(0.005)
        while (await session.rpc.call("session.metadata.isProcessing"))["processing"]:
            await asyncio.sleep(0.02)
        history = [(event.type, event.data) for event in await session.history()]
        (directory / "history").write_text(json.dumps(history))


def run_life(*arguments):
    asyncio.run(live(*arguments))


def campaign(directory, ledger, kills):
    """Raises AssertionError if the promise broke. Returns what happened."""
    (directory / "notes").touch()
    processes = multiprocessing.get_context("forkserver")
    heavy = ["openai", "openai.resources", "psycopg", "counterfoil.app.session_servers"]
    processes.set_forkserver_preload([*heavy, __name__])
    with ScriptedModel(otherwise=answer) as model:
        for seed in [*range(kills), None]:
            life = processes.Process(target=run_life, args=(directory, ledger, model.url, seed))
            life.start()
            life.join(PATIENCE_S)
            ended = life.exitcode
            life.kill()
            assert ended == (0 if seed is None else -signal.SIGKILL), f"life {seed}: {ended}"
            model.requests.clear()
            if ledger.startswith("postgres"):  # in place of waiting 15 seconds for its lease
                sql(ledger, "UPDATE counterfoil.owners SET lease_ends = clock_timestamp()")
    assert model.refusals == []
    return audit(directory)


def audit(directory):
    history = json.loads((directory / "history").read_text())

    def of(kind):
        return [data for event, data in history if event == kind]

    jobs = [message["content"] for message in of("user.message")]
    assert {job for (job,) in notes(directory, "sent")} <= set(jobs), "a message was lost"
    assert len(jobs) == len(set(jobs)), "a message was taken twice"
    endings = [each["content"] for each in of("assistant.message") if "toolRequests" not in each]
    assert endings == [f"{job} is done" for job in jobs], "a turn did not end, or ended twice"
    assert of("session.error") == []

    results = {each["toolCallId"]: each for each in of("tool.execution_complete")}
    assert len(results) == len(of("tool.execution_complete")), "a call has two results"
    certain, doubtful, codes = Counter(), Counter(), Counter()
    for call in (call for each in of("assistant.message") for call in each.get("toolRequests", ())):
        code = results[call["toolCallId"]].get("error", {}).get("code", "ok")
        codes[call["name"], code] += 1
        effect = call["name"], call["arguments"]["job"], call["arguments"]["step"]
        assert code == "ok" or (call["name"] == "pay" and code in ("unconfirmed", "held")), effect
        certain[effect] += code == "ok"
        doubtful[effect] += code == "unconfirmed"
    effects = Counter(
        (name, *each[:2]) for name in ("pay", "book") for each in notes(directory, name)
    )
    for effect in effects.keys() | {each for each in certain if each[0] != "look"}:
        assert certain[effect] <= effects[effect], f"{effect} is claimed, and did not happen"
        assert effects[effect] <= certain[effect] + doubtful[effect], f"{effect} is a duplicate"
    return {
        "messages": len(jobs),
        "effects": effects.total(),
        "compactions": len(of("session.compaction_complete")),
        "results": {" ".join(kind): count for kind, count in sorted(codes.items())},
        "killed after": dict(Counter(kind for (kind,) in notes(directory, "killed"))),
    }


def main(kills, kind):
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        ledger = f"{name}/ledger.db"
        if kind == "postgres":
            ledger = stack.enter_context(PostgresServer(postgres_directory())).new_database()
        print(json.dumps(campaign(Path(name), ledger, int(kills)), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
