"""A `counterfoil console` process, and real calls to the ticket desk that leave work for it."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time

import httpx

from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.rows import change_for
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply
from tests.support.gateway import COUNTERFOIL, operation_of, running_gateway, write_config

APPROVED = {"tools": {"create_plain_ticket": {"approve": True}}}
LOST = (Fact.DISPATCHED, Fact.LOST)
TO_APPROVE = (Fact.APPROVAL_ASKED,)


@contextlib.asynccontextmanager
async def running_console(ledger):
    """Yields a client with the token, the `address` that was printed, and the `process`."""
    command = [*COUNTERFOIL, "console", "--ledger", str(ledger), "--by", "on-call"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        address = (await process.stdout.readline()).decode().strip()
        base, _, token = address.partition("?token=")
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx.AsyncClient(
            base_url=base, headers=headers, timeout=60, trust_env=False
        ) as client:
            client.address, client.process = address, process
            yield client
    finally:
        process.terminate()
        await process.wait()
    assert process.returncode == 0


@contextlib.asynccontextmanager
async def desk_gateway(desk, directory, ledger):
    """`desk` takes calls. `urgent` is the same desk, where a plain ticket needs approval."""
    entries = {"desk": desk.entry, "urgent": desk.entry}
    policy = {"desk": desk.policy, "urgent": APPROVED}
    config = write_config(directory / "mcp.json", entries, servers=policy)
    async with running_gateway(config, ledger) as gateway:
        yield gateway


async def held_after_commit(desk, gateway, tool, title, **options):
    """Make a call that has taken effect and is not answered. Returns its request id."""
    barrier = desk.hold("after_commit", title)
    request = gateway.send_call(tool, {"title": title}, **options)
    await barrier.wait_async()
    return request


async def stopped_and_repeated(desk, gateway, tool, title):
    """Leave an unconfirmed operation that holds a repeat, and return its id."""
    gateway.cancel(await held_after_commit(desk, gateway, tool, title))
    while not desk.arrivals(title)[0].ended:
        await asyncio.sleep(0.01)
    operation = operation_of(await gateway.call(tool, {"title": title}))
    assert operation["outcome"] == "unconfirmed"
    return operation["id"]


async def crashed_under(desk, gateway, tool, titles):
    """Kill the gateway while each of these calls has taken effect and is not answered."""
    for title in titles:
        await held_after_commit(desk, gateway, tool, title)
    await gateway.kill()


async def store(location, facts, titles, *, age_s=0, **names):
    """Write an operation for each title straight into a ledger, `age_s` old. Gives the ids."""
    names = {"server": "desk", "tool": "create", "principal": "local"} | names
    ledger, changes, start = await open_ledger(location), [], time.time() - age_s
    for number, title in enumerate(titles):
        at = start + number / 1e5
        operation = Operation(
            operation_id_at(at), scope="s", effect="write", created_at=at,
            outcome=Outcome.PENDING, fingerprint=title, **names,
        )  # fmt: skip
        evidence = [Evidence(fact, at) for fact in (Fact.REQUESTED, *facts)]
        for entry in evidence:
            apply(operation, entry)
        changes.append(
            change_for(operation, evidence, [(0, json.dumps({"title": title}).encode())])
        )
    try:
        assert all(await ledger.commit(changes))
    finally:
        await ledger.close()
    return [change.id for change in changes]


def damage(ledger, operation_id):
    """Cut an operation's record short, from a process of its own as SQLite's locks require."""
    program = "import apsw, sys; apsw.Connection(sys.argv[1]).execute(sys.argv[2], sys.argv[3:])"
    sql = "UPDATE operations SET state = substr(state, 1, 60) WHERE id = ?"
    subprocess.run([sys.executable, "-c", program, ledger, sql, operation_id], check=True)
