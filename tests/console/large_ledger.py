"""Makes up a million operations: `python -m tests.console.large_ledger FILE`."""

import argparse
import asyncio
import random
import time

from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.rows import change_for
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply

MONTH_S = 30 * 86400
TOOLS = [(server, f"{verb}_{noun}") for server, noun in
         [("desk", "ticket"), ("mail", "message"), ("billing", "invoice"), ("git", "branch")]
         for verb in ("create", "update", "close")]  # fmt: skip


def made_up(number, at, chance):
    """Number 0 has a tool of its own. One in 1,000 is unconfirmed, and one in 50 failed."""
    server, tool = chance.choice(TOOLS) if number else ("desk", "oldest_tool")
    ending = Fact.LOST if number % 1000 == 999 else Fact.REPLIED if number % 50 else Fact.ERRORED
    digest = f"{chance.getrandbits(128):032x}"
    operation = Operation(
        operation_id_at(at), server, tool, "local", "s" * 32, "write", at, Outcome.PENDING, digest
    )
    end = at + chance.lognormvariate(len(tool) / 3 - 7, 0.8)
    evidence = [
        Evidence(Fact.REQUESTED, at, number, "2025-11-25"),
        Evidence(Fact.DISPATCHED, at, number, "2025-11-25", "gone"),
        Evidence(ending, end),
    ]
    for entry in evidence:
        apply(operation, entry)
    told = Evidence(Fact.TOLD, end, outcome=operation.outcome, ends_wait=True, with_reply=True)
    apply(operation, told)
    arguments = b'{"title":"Order %d-A needs a new delivery date","priority":"normal"}' % number
    reply = b'{"content":[{"type":"text","text":"Saved as record %d."}],"isError":false}' % number
    return change_for(operation, [*evidence, told], [(0, arguments), (2, reply)])


async def fill(location, count):
    ledger, chance, start = await open_ledger(location), random.Random(1), time.time() - MONTH_S
    try:
        for first in range(0, count, 5000):
            numbers = range(first, min(first + 5000, count))
            await ledger.commit([made_up(n, start + n * MONTH_S / count, chance) for n in numbers])
    finally:
        await ledger.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ledger", help="a new file, which grows to 630 MB")
    asyncio.run(fill(parser.parse_args().ledger, 1_000_000))
