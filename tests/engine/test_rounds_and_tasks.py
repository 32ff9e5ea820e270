"""Calls that take more than one exchange are still one operation."""

import json

import pytest

from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Reply, SourceError
from tests.support.engine_rig import result

QUESTION = Reply("input_required", b'{"resultType":"input_required","requestState":"theirs:1"}')
TASK = Reply("task", b'{"task":{"taskId":"t1"}}', "t1")


async def asked(rig, node):
    call = node.call()
    (await rig.arrival()).listener.replied(QUESTION)
    state = json.loads((await call).reply.body)["requestState"]
    return {"requestState": Raw(json.dumps(state).encode()), "inputResponses": Raw(b"{}")}


@pytest.mark.parametrize("where", ["same process", "another process", "after a crash"])
async def test_a_round_continues_its_operation_and_is_sent_once(rig, where):
    node = await rig.node()
    extra = await asked(rig, node)
    if where == "after a crash":
        await node.crash()
    if where != "same process":
        node = await rig.node()
    calls = [node.call(extra=extra), node.call(extra=extra)]
    arrival = await rig.arrival()
    assert bytes(arrival.request.extra["requestState"]) == b'"theirs:1"'
    arrival.finish()
    assert sorted([(await call).verdict for call in calls]) == ["replayed", "reply"]
    assert (await node.call(extra=extra)).verdict == "replayed"
    assert (len(rig.desk.received), len(await node.operations())) == (2, 1)


async def test_a_lost_round_is_not_resent_even_for_an_idempotent_tool(rig):
    node = await rig.node(effect="idempotent")
    extra = await asked(rig, node)
    assert (await rig.lost_after_commit(node.call(extra=extra))).verdict == "unconfirmed"
    assert (await node.call(extra=extra)).verdict == "unconfirmed"
    assert len(rig.desk.received) == 2


async def test_a_refused_round_does_not_clear_the_rounds_before_it(rig):
    node = await rig.node()
    call = node.call(extra=await asked(rig, node))
    (await rig.arrival()).listener.refused(SourceError("401"), retry=False)
    assert (await call).operation.outcome == "unconfirmed"


async def test_a_round_of_another_caller_or_call_is_refused(rig):
    node = await rig.node()
    extra = await asked(rig, node)
    for call in (
        node.call("other", extra=extra),
        node.call(extra=extra, caller=Caller(principal="b")),
    ):
        assert json.loads((await call).reply.body)["code"] == -32602
    assert len(rig.desk.received) == 1


async def test_starting_over_gets_the_same_question(rig):
    node = await rig.node()
    await asked(rig, node)
    assert (await node.call()).reply.kind == "input_required"
    assert len(rig.desk.received) == 1


@pytest.mark.parametrize("crash", [False, True])
async def test_a_task_is_polled_and_never_started_again(rig, crash):
    node, extra = await rig.node(), {"task": Raw(b"{}")}
    call = node.call(extra=extra)
    (await rig.arrival()).listener.replied(TASK)
    assert (await call).operation.outcome == "pending"
    assert (await node.call(extra=extra)).reply.task_id == "t1"
    if crash:
        await node.crash()
        node = await rig.node()
    rig.desk.task_replies.put_nowait(result("done"))
    await node.outcome_is("executed")
    assert len(rig.desk.received) == 1
