import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.testing import Barriers, KitError
from counterfoil.testing.journal import wait_until
from counterfoil.testing.launch import DIRECT


def test_a_held_create_outlives_its_client(ticket_desk, counterfoil_gateway):
    caller = counterfoil_gateway(ticket_desk, command=DIRECT)
    barrier = ticket_desk.hold("before_commit", ignore_cancel=True)
    caller.start("create_plain_ticket", {"title": "late"})
    barrier.wait()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(caller.close)
        wait_until(lambda: ticket_desk.arrivals()[0].cancelled_at, "the desk to lose its client")
        assert ticket_desk.tickets() == []
        barrier.release()
    assert [ticket.title for ticket in ticket_desk.tickets()] == ["late"]


def test_two_desk_processes_share_their_keys(ticket_desk, counterfoil_gateway):
    callers = [counterfoil_gateway(ticket_desk, command=DIRECT)]
    ticket_desk.serve()
    callers.append(counterfoil_gateway(ticket_desk, command=DIRECT))
    calls = [
        caller.start("create_ticket", {"title": f"t{n}", "operation_id": f"k{n}"})
        for n in range(40)
        for caller in callers
    ]
    numbers = [call.wait().result["structuredContent"]["ticket"] for call in calls]
    assert (len(ticket_desk.tickets()), len(ticket_desk.arrivals())) == (40, 80)
    assert numbers[::2] == numbers[1::2]
    assert sum(arrival.ticket is not None for arrival in ticket_desk.arrivals()) == 40
    reused = callers[0].call("create_ticket", {"title": "other", "operation_id": "k0"})
    assert "other content" in reused.text


async def test_a_barrier_catches_one_passer_with_its_subject(barriers):
    server = Barriers(barriers.directory)
    barrier = barriers.hold("point", "mine")
    server.checkpoint("point", "another")
    assert not barrier.reached
    held = asyncio.create_task(server.checkpoint_async("point", "mine"))
    await barrier.wait_async()
    server.checkpoint("point", "mine")
    assert not held.done()
    barrier.release()
    await held
    server.close()


def test_a_wait_that_fails_names_its_barrier(barriers, ticket_desk):
    with pytest.raises(KitError, match="reach the barrier 'never'"):
        barriers.hold("never").wait(timeout=0)
    with pytest.raises(ValueError, match="before_commit or after_commit"):
        ticket_desk.hold("before-commit")
