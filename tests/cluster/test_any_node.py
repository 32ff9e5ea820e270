"""What a caller behind a round-robin load balancer gets from whichever node it reaches."""

import pytest

from counterfoil.operations.evidence import Fact
from tests.support.gateway import operation_of
from tests.support.gateway_http import HttpCaller


async def status(caller, **arguments):
    reply = await caller.call("counterfoil_status", arguments)
    return [
        (each["id"], each["outcome"]) for each in reply["result"]["structuredContent"]["operations"]
    ]


async def test_a_call_repeated_on_another_node_joins_the_first(cluster):
    call, barrier = await cluster.held("before_commit", cluster.first, key="k")
    repeat = cluster.create(cluster.second, key="k")
    id = (await cluster.recorded(Fact.JOINED)).operation.id
    assert await status(cluster.second) == [(id, "pending")]
    barrier.release()
    replies = [await call, await repeat]
    assert [operation_of(reply)["id"] for reply in replies] == [id, id]
    assert len({reply["result"]["structuredContent"]["ticket"] for reply in replies}) == 1
    assert await status(cluster.second, operation_id=id) == [(id, "executed")]
    assert cluster.counts() == (1, 1)


async def test_a_closed_stream_is_stop_and_another_node_knows_what_it_did(cluster):
    call, _ = await cluster.held("after_commit", cluster.first, "create_ticket")
    call.cancel()
    id = (await cluster.recorded(Fact.STOPPED)).operation.id
    assert await cluster.desk_saw("cancelled_at") == "after_commit"
    told = operation_of(await cluster.create(cluster.second, "create_ticket"))
    assert (told["id"], told["outcome"]) == (id, "executed")
    assert len(cluster.desk.tickets(cluster.title)) == 1


async def test_the_stop_command_reaches_the_node_that_runs_the_call(cluster):
    call, _ = await cluster.held("before_commit", cluster.first, "create_ticket")
    id = (await cluster.recorded(Fact.DISPATCHED)).operation.id
    await cluster.command("ops", "stop", id)
    assert (await call)["result"]["isError"]
    assert await cluster.desk_saw("cancelled_at") == "before_commit"
    assert await status(cluster.second, operation_id=id) == [(id, "not_executed")]
    assert cluster.counts() == (1, 0)


async def test_a_call_stops_when_its_last_caller_on_any_node_has_left(cluster):
    call, _ = await cluster.held("before_commit", cluster.first, key="k")
    repeat = cluster.create(cluster.second, key="k")
    await cluster.recorded(Fact.JOINED)
    call.cancel()
    operation = (await cluster.recorded(Fact.STOPPED)).operation
    assert (operation.outcome, operation.waiting) == ("pending", 1)
    repeat.cancel()
    assert await cluster.desk_saw("cancelled_at") == "before_commit"
    await cluster.recorded(Fact.CANCEL_SENT)
    assert await status(cluster.second) == [(operation.id, "unconfirmed")]
    assert cluster.counts() == (1, 0)


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_legacy_session_is_known_to_one_node_but_its_call_to_all(cluster, key):
    first, second = (HttpCaller(each.http, each.url) for each in (cluster.first, cluster.second))
    await first.greet()
    call, barrier = await cluster.held("before_commit", first, key=key)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}
    assert (await second.post(cancel, first.headers)).status == 404
    call.cancel()
    repeat = cluster.create(await second.greet(), key=key)
    id = (await cluster.recorded(Fact.JOINED)).operation.id
    barrier.release()
    told = operation_of(await repeat)
    assert (told["id"], told["outcome"]) == (id, "executed")
    assert cluster.counts() == (1, 1)
