"""Stop, timeouts, late evidence, lookups and crashes."""

import asyncio
import gc

import pytest

from counterfoil.engine import OperationError, execution
from tests.support.engine_rig import FENCED, LOOKED_UP, result, until


async def stopped(rig, node, reason="stop"):
    call = node.call()
    arrival = await rig.arrival()
    call.stop(reason)
    return arrival


async def test_stop_before_the_intent_is_durable_sends_nothing(rig):
    node = await rig.node()
    node.call().stop()
    await node.outcome_is("not_executed")
    assert rig.desk.received == []


async def test_a_cancellation_alone_proves_nothing(rig):
    node = await rig.node(effect="idempotent")
    arrival = await stopped(rig, node)
    await arrival.cancelled.wait()
    arrival.listener.ended()
    assert await node.facts() == [
        "requested",
        "dispatched",
        "stopped",
        "cancel_sent",
        "worker_ended",
    ]
    assert (await node.operations())[0].outcome == "unconfirmed"
    assert len(rig.desk.received) == 1


async def test_an_error_after_stop_leaves_it_unconfirmed(rig):
    node = await rig.node()
    arrival = await stopped(rig, node)
    await arrival.cancelled.wait()
    arrival.listener.replied(result("Request cancelled", isError=True))
    await node.recorded("errored")
    assert (await node.operations())[0].outcome == "unconfirmed"


async def test_an_empty_lookup_is_not_proof(rig):
    node = await rig.node(**LOOKED_UP)
    arrival = await stopped(rig, node)
    await node.recorded("not_found")
    assert (await node.call()).verdict == "held"
    arrival.commit()
    await node.outcome_is("executed")
    assert len(rig.desk.received) == 1


async def test_a_fence_is_proof(rig):
    node = await rig.node(**FENCED)
    arrival = await stopped(rig, node)
    await node.outcome_is("not_executed")
    arrival.commit()
    assert rig.desk.tickets == []


async def test_settle_after_is_recorded_as_an_assumption_and_can_be_contradicted(rig):
    node = await rig.node(**LOOKED_UP, settle_after="1h")
    arrival = await stopped(rig, node)
    await node.recorded("not_found")
    operation = await node.outcome_is("unconfirmed")
    rig.skipped_s = 3601
    assert (await node.engine.look_up(operation.id)).outcome == "not_executed"
    await node.recorded("assumed_absent")

    arrival.finish()
    await node.recorded("replied")
    operation = (await node.operations())[0]
    assert (operation.outcome, operation.needs_attention) == ("not_executed", True)
    assert (await node.call()).verdict == "held"


@pytest.mark.parametrize("fault", ["down", "misspelt", "mistyped"])
async def test_a_lookup_that_says_nothing_settles_nothing(rig, fault):
    lookup = dict(FENCED["lookup"])
    if fault == "down":
        rig.desk.lookup_down = True
    else:
        wrong = {"misspelt": "structuredContent.fuond", "mistyped": "content[0].text > `0`"}
        lookup["found"] = wrong[fault]
    node = await rig.node(key_argument="key", lookup=lookup, settle_after=0)
    assert (await rig.lost_after_commit(node.call())).verdict == "unconfirmed"
    assert "lookup_failed" in await node.facts()


async def test_detached_work_is_neither_cancelled_nor_fenced(rig):
    node = await rig.node(on_stop="detach", **FENCED)
    arrival = await stopped(rig, node)
    await node.recorded("stopped")
    with pytest.raises(OperationError, match="would fence it"):
        await node.engine.look_up((await node.operations())[0].id)
    arrival.finish()
    await node.outcome_is("executed")
    assert (arrival.cancelled.is_set(), rig.desk.lookups, len(rig.desk.tickets)) == (False, [], 1)


async def test_a_dropped_stream_waits_for_its_call_to_come_again(rig, monkeypatch):
    monkeypatch.setattr(execution, "REISSUE_GRACE_S", 3600)
    node = await rig.node()
    arrival = await stopped(rig, node, "dropped")
    await node.recorded("stopped")
    again = node.call()
    arrival.finish()
    assert ((await again).verdict, arrival.cancelled.is_set()) == ("replayed", False)

    monkeypatch.setattr(execution, "REISSUE_GRACE_S", 0)
    await (await stopped(rig, node, "dropped")).cancelled.wait()


async def test_a_repeat_right_behind_stop_does_not_undo_the_stop(rig):
    node = await rig.node()
    arrival = await stopped(rig, node)
    assert (await node.call()).verdict == "held"
    assert arrival.cancelled.is_set()


@pytest.mark.parametrize(("on_stop", "verdict"), [("cancel", "unconfirmed"), ("detach", "running")])
async def test_a_timeout_tells_the_caller_and_the_late_reply_still_counts(rig, on_stop, verdict):
    node = await rig.node(timeout="10ms", on_stop=on_stop)
    answer = await node.call()
    arrival = await rig.arrival()
    assert (answer.verdict, arrival.cancelled.is_set()) == (verdict, on_stop == "cancel")
    assert isinstance(answer.cause, TimeoutError)
    arrival.finish()
    await node.outcome_is("executed")
    assert (await node.call()).verdict == "replayed"


async def test_an_operator_stops_a_call_from_another_process(rig):
    node, operator = await rig.node(on_stop="detach"), await rig.node()
    call = node.call()
    arrival = await rig.arrival()
    await operator.engine.halt((await operator.operations())[0].id, by="operator")
    assert (await call).verdict == "unconfirmed"
    assert arrival.cancelled.is_set()


@pytest.mark.parametrize(
    ("policy", "outcome"), [({}, "unconfirmed"), ({"effect": "keyed", **FENCED}, "executed")]
)
async def test_a_dead_owners_call_is_looked_up_and_never_rerun(rig, policy, outcome):
    node = await rig.node(**policy)
    node.call()
    (await rig.arrival()).commit()
    await node.crash()
    restarted = await rig.node(**policy)
    await restarted.outcome_is(outcome)
    assert "owner_died" in await restarted.facts()
    assert (await restarted.call()).replayed is True
    assert len(rig.desk.received) == 1


async def test_a_live_owners_call_is_left_alone_and_its_joiner_sees_it_die(rig):
    node = await rig.node()
    node.call()
    await rig.arrival()
    other = await rig.node()
    assert (await other.operations())[0].outcome == "pending"
    joined = other.call()
    await other.recorded("joined")
    await node.crash()
    assert ((await joined).verdict, len(rig.desk.received)) == ("unconfirmed", 1)


async def test_closing_records_what_is_unfinished(rig):
    node = await rig.node()
    call = node.call()
    arrival = await rig.arrival()
    assert await node.engine.drain(0) is False
    assert "shutting down" in (await node.call("other")).text
    await node.engine.close()
    assert ((await call).verdict, arrival.cancelled.is_set()) == ("unconfirmed", True)
    assert (await (await rig.node()).facts())[2] == "cancel_sent"


async def test_cancelled_calls_that_are_never_answered_are_not_kept_for_ever(rig, monkeypatch):
    monkeypatch.setattr(execution, "MAX_LISTENING", 10)
    node = await rig.node()
    tasks = len(asyncio.all_tasks())
    calls = [node.call(str(n)) for n in range(100)]
    await until(lambda: len(rig.desk.received) == 100)
    for call in calls:
        call.stop()
    await node.engine.idle()
    await until(lambda: len(asyncio.all_tasks()) <= tasks)
    assert sum(arrival.abandoned for arrival in rig.desk.received) == 90
    rig.desk.received.clear()
    rig.desk.arrivals = calls = None
    gc.collect()
    ours = [
        each
        for each in gc.get_objects()
        if type(each) is execution.Execution and each.server is node.server
    ]
    assert len(ours) == 10
