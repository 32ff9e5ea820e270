"""A frozen node, a lost acknowledgement and a database restart: no duplicate, no false outcome."""

import asyncio
import signal
from contextlib import contextmanager

import pytest

from counterfoil.operations.evidence import Fact
from tests.cluster.rig import until
from tests.support.gateway import operation_of

needs_sigstop = pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")


@contextmanager
def frozen(gateway):
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        gateway.process.send_signal(signal.SIGCONT)


async def executed(cluster, caller):
    """Call with one key until the answer is `executed`. No answer before it may deny a ticket."""

    async def probe():
        had_ticket = cluster.counts()[1]
        told = operation_of(await cluster.create(caller, key="k"))
        assert not (had_ticket and told["id"] and told["outcome"] in ("not_executed", "failed"))
        return told["outcome"] == "executed"

    await until(probe)


@needs_sigstop
async def test_the_late_reply_of_a_frozen_node_is_evidence(cluster):
    call, barrier = await cluster.held("after_commit", cluster.first)
    operation = (await cluster.recorded(Fact.DISPATCHED)).operation
    with frozen(cluster.processes[0]):
        cluster.end_lease(operation.owner)
        await cluster.recorded(Fact.OWNER_DIED)
        assert operation_of(await cluster.create(cluster.second))["outcome"] == "unconfirmed"
        barrier.release()
        await cluster.desk_saw("ended")
    await call
    history = await cluster.recorded(Fact.REPLIED)
    facts = [entry.kind for entry in history.evidence]
    assert facts.index(Fact.OWNER_DIED) < facts.index(Fact.REPLIED)
    assert history.operation.outcome == "executed"
    assert cluster.counts() == (1, 1)


@needs_sigstop
async def test_a_frozen_node_cannot_overwrite_a_newer_outcome(cluster):
    call, barrier = await cluster.held("before_commit", cluster.first, "create_ticket", "k")
    operation = (await cluster.recorded(Fact.DISPATCHED)).operation
    with frozen(cluster.processes[0]):
        cluster.end_lease(operation.owner)
        repeat = operation_of(await cluster.create(cluster.second, "create_ticket", "k"))
        assert repeat["outcome"] == "executed"
        before = await cluster.recorded(Fact.FENCED)
        barrier.release()
        assert await cluster.desk_saw("ended") == "refused"
    assert operation_of(await call)["outcome"] == "not_executed"
    after = await cluster.ledger.history(operation.id)
    assert after.evidence[: len(before.evidence)] == before.evidence
    assert after.operation.outcome == "not_executed"
    assert cluster.counts() == (2, 1)
    await cluster.command("ledger", "verify")


async def test_a_lost_acknowledgement_of_the_intent(cluster):
    cluster.proxy.armed = True
    told = operation_of(await cluster.create(cluster.first, key="k"))
    assert cluster.proxy.cuts == 1
    assert (told["outcome"], cluster.counts()) in [("executed", (1, 1)), ("not_executed", (0, 0))]
    await executed(cluster, cluster.second)
    assert cluster.counts() == (1, 1)
    await cluster.command("ledger", "verify")


async def test_a_lost_acknowledgement_of_the_outcome(cluster):
    call, barrier = await cluster.held("after_commit", cluster.first, key="k")
    cluster.proxy.armed = True
    barrier.release()
    assert operation_of(await call)["outcome"] == "executed"
    assert cluster.proxy.cuts == 1
    await executed(cluster, cluster.second)
    history = await cluster.recorded(Fact.TOLD)
    assert [entry.kind for entry in history.evidence].count(Fact.REPLIED) == 1
    assert cluster.counts() == (1, 1)


async def test_the_database_restarts_under_a_call(cluster, postgres_server):
    call, barrier = await cluster.held("after_commit", cluster.first, key="k")
    await asyncio.to_thread(postgres_server.stop)
    try:
        barrier.release()
        refused = await cluster.create(cluster.second, key="k")
        assert refused["result"]["isError"]
        assert operation_of(await call)["outcome"] == "executed"
    finally:
        await asyncio.to_thread(postgres_server.start)
    await executed(cluster, cluster.second)
    assert cluster.counts() == (1, 1)
    await cluster.command("ledger", "verify")
