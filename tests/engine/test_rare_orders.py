"""Orders of events that the simulation reaches seldom, or never."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from counterfoil.engine.journal import Record, TakenError
from counterfoil.engine.waiter import Waiter
from counterfoil.operations.actions import Decision
from counterfoil.operations.destinations import Whereabouts
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Reply, ServerSigns, SourceError
from tests.support.engine_rig import LOOKED_UP, result, until
from tests.support.stored_operations import started

NEW_DESTINATION = Decision(action="new_destination", by="ann")
SAME_DESTINATION = Decision(action="same_destination", by="ann")


def move(rig, place):
    rig.desk.whereabouts = lambda tool: Whereabouts({"its database": place}, "mcp.json")


def call_that_waits_for_its_server(desk, node, connected):
    """Calls made after it do not wait."""
    tools, desk.tools = desk.tools, None
    desk.connect = lambda caller: connected.wait()
    answered = node.call().answered
    desk.tools = tools
    return answered


async def test_a_question_that_crosses_a_timeout_is_recorded_before_it_is_asked(rig):
    node = await rig.node(timeout="50ms")
    call, gate = node.call(), node.ledger
    arrival = await rig.arrival()
    gate.open.clear()
    gate.reached.clear()
    await arrival.cancelled.wait()
    await gate.reached.wait()
    arrival.listener.replied(Reply("input_required", b'{"inputRequests":{}}'))

    gate.reached.clear()
    gate.open.set()  # for the commit that waits, and not for the question's
    gate.open.clear()
    await gate.reached.wait()
    await gate.count()
    assert not call.answered.done()
    gate.open.set()
    assert (await call).reply.kind == "input_required"


async def test_a_doubtful_error_that_was_not_recorded_says_so(rig):
    rig.desk.signs = lambda caller: ServerSigns("desk")
    node = await rig.node()
    call = node.call()
    arrival = await rig.arrival()
    node.ledger.failing = True
    arrival.listener.replied(result("504 Gateway Timeout", isError=True))
    answer = await call
    assert (answer.operation.outcome, answer.recorded) == ("unconfirmed", False)


async def test_a_slow_lookup_does_not_take_a_repeats_effect_for_its_own(rig):
    node = await rig.node(on_stop="detach", **LOOKED_UP)
    lookups, answer_lookup = asyncio.Queue(), rig.desk.look_up
    rig.desk.look_up = lookups.put_nowait
    call = node.call(key="K")
    arrival = await rig.arrival()
    call.stop()
    lookup = await lookups.get()
    arrival.listener.refused(SourceError("404"), retry=False)
    await node.outcome_is("not_executed")
    await rig.finished(node.call(key="K"))

    answer_lookup(lookup)
    await until(lambda: not node.engine._executions.lookups._running)
    assert [each.needs_attention for each in await node.operations()] == [False, False]


async def test_twins_share_an_answer_that_was_recorded_under_a_former_policy(rig):
    rig.desk.whereabouts = lambda tool: Whereabouts({}, "mcp.json")
    arguments = b'{"title":"printer","note":"urgent"}'
    before = await rig.node()
    missed = before.call(arguments=arguments)
    await rig.finished(missed)
    missed.stop()
    await before.recorded("missed")

    node = await rig.node(identity=["title"])
    claiming, reads, go_on = node.ledger.claiming, [], asyncio.Event()

    async def second_read_waits(digests):
        reads.append(digests)
        if len(reads) == 2:
            await go_on.wait()
        return await claiming(digests)

    node.ledger.claiming = second_read_waits
    twins = [node.call(arguments=arguments).answered for _ in range(2)]
    await asyncio.wait(twins, return_when=asyncio.FIRST_COMPLETED)
    await node.operations()
    go_on.set()
    await until(lambda: all(twin.done() for twin in twins) or rig.desk.received[1:])
    assert len(rig.desk.received) == 1


@pytest.mark.parametrize("meanwhile", ["nothing", "a verdict"])
async def test_a_twin_that_waited_for_its_server_shares_the_answer(rig, meanwhile):
    move(rig, "first")
    earlier = await rig.finished((await rig.node()).call("earlier", key="earlier"))
    move(rig, "second")
    node, desk, connected = await rig.node(), rig.desk, asyncio.Event()
    twin = call_that_waits_for_its_server(desk, node, connected)
    await rig.finished(node.call())
    await node.operations()
    if meanwhile == "a verdict":
        assert (await node.call("earlier", key="earlier")).verdict == "refused"
        await node.engine.decide(earlier.operation.id, NEW_DESTINATION)
    connected.set()
    await until(lambda: twin.done() or desk.received[2:])
    assert len(desk.received) == 2


async def test_a_fact_about_a_creation_that_lost_does_not_overwrite_the_winner(rig):
    """A session gives its call an id, which the call keeps if its first creation loses."""
    node = await rig.node()
    winner = started(owner=node.ledger.owner)
    loser = Record(replace(winner.operation, sequence=0, attempts=0, exposed=0), decision=True)
    for fact in (Fact.REQUESTED, Fact.JOINED):
        loser.add(Evidence(fact, 0))
    await node.ledger.commit([winner])
    journal = node.engine._executions.core.journal
    with pytest.raises(TakenError):
        await journal.saved(loser)
    loser.add(Evidence(Fact.MISSED, 0))
    await journal.saved(loser)
    assert (await node.ledger.get(winner.id)).attempts == 1


async def test_a_creation_that_lost_does_not_overwrite_a_later_one_with_its_id(rig):
    node = await rig.node()
    winner = started(owner=node.ledger.owner)
    loser = Record(replace(winner.operation, sequence=1, attempts=0, exposed=0))
    loser.stale = True  # as when another operation had its key
    loser.add(Evidence(Fact.JOINED, 0))
    journal = node.engine._executions.core.journal
    await journal.saved(loser)  # finds no such operation

    await node.ledger.commit([winner])
    loser.add(Evidence(Fact.MISSED, 0))
    await journal.saved(loser)
    assert (await node.ledger.get(winner.id)).attempts == 1


@pytest.mark.parametrize("before", ["undecided", "called the same"])
@pytest.mark.parametrize("claims", ["after the verdict", "during the verdict"])
async def test_a_key_holds_in_a_process_that_has_yet_to_hear_of_a_verdict(rig, claims, before):
    move(rig, "first")
    earlier = await rig.finished((await rig.node()).call("earlier", key="earlier"))
    move(rig, "second")
    unaware, deciding = await rig.node(), await rig.node()
    assert (await unaware.call("earlier", key="earlier")).verdict == "refused"
    if before == "called the same":
        await unaware.engine.decide(earlier.operation.id, SAME_DESTINATION)
    if claims == "during the verdict":
        await unaware.operations()
        unaware.ledger.open.clear()
        unaware.ledger.reached.clear()
        repeat = unaware.call(key="K").answered
        await unaware.ledger.reached.wait()
    await deciding.engine.decide(earlier.operation.id, NEW_DESTINATION)
    await rig.finished(deciding.call(key="K"))

    if claims == "after the verdict":
        repeat = unaware.call(key="K").answered
    unaware.ledger.open.set()
    await until(lambda: repeat.done() or rig.desk.received[2:])
    assert (len(rig.desk.received), repeat.result().verdict) == (2, "replayed")


async def test_a_key_holds_across_a_verdict_on_an_earlier_releases_call(rig, monkeypatch):
    new_record = Waiter.new_record

    def without_destination(waiter, earlier=None):
        waiter.destination = None
        return new_record(waiter, earlier)

    move(rig, "first")
    with monkeypatch.context() as release:
        release.setattr(Waiter, "new_record", without_destination)
        earlier = await rig.finished((await rig.node()).call("earlier", key="earlier"))
    rig.desk.identity = "another command"
    unaware, deciding = await rig.node(), await rig.node()
    assert (await unaware.call("earlier", key="earlier")).verdict == "refused"
    await deciding.engine.decide(earlier.operation.id, NEW_DESTINATION)
    await rig.finished(deciding.call(key="K"))

    repeat = unaware.call(key="K").answered
    await until(lambda: repeat.done() or rig.desk.received[2:])
    assert len(rig.desk.received) == 2


async def test_an_answer_to_a_settled_question_starts_nothing_at_another_destination(rig):
    move(rig, "first")
    node = await rig.node()
    call = node.call()
    (await rig.arrival()).listener.replied(Reply("input_required", b'{"inputRequests":{}}'))
    asked = await call
    await node.engine.decide(asked.operation.id, Decision(action="stop", by="ann"))
    await node.outcome_is("unconfirmed")
    absent = Decision(action="resolve", by="ann", outcome=Outcome.NOT_EXECUTED, why="I looked")
    await node.engine.decide(asked.operation.id, absent)

    move(rig, "second")
    state = json.dumps(json.loads(asked.reply.body)["requestState"]).encode()
    extra = {"requestState": Raw(state), "inputResponses": Raw(b"{}")}
    answer = (await rig.node()).call(extra=extra).answered
    await until(lambda: answer.done() or rig.desk.received[1:])
    assert (len(rig.desk.received), answer.result().verdict) == (1, "not_executed")


@pytest.mark.parametrize(("first_answer", "effects"), [("heard", 2), ("missed", 1)])
async def test_a_call_without_a_key_shares_a_keyed_replay_only_if_owed(rig, first_answer, effects):
    node, desk, connected = await rig.node(), rig.desk, asyncio.Event()
    await rig.finished(first := node.call(key="K"))
    if first_answer == "missed":
        first.stop()
    await node.operations()
    without_key = call_that_waits_for_its_server(desk, node, connected)
    assert (await node.call(key="K")).verdict == "replayed"
    await node.operations()
    connected.set()
    await until(lambda: without_key.done() or desk.received[1:])
    assert len(desk.received) == effects


async def test_a_tasks_late_reply_is_flagged_after_its_key_has_run_again(rig):
    node, polls = await rig.node(), asyncio.Queue()

    def poll_task(task, caller):
        polls.put_nowait(poll := asyncio.Future())
        return poll

    rig.desk.poll_task = poll_task
    call = node.call(key="K")
    (await rig.arrival()).listener.replied(Reply("task", b'{"task":{"taskId":"t"}}', task_id="t"))
    (await polls.get()).set_exception(SourceError("the connection broke"))
    operation_id, slow_poll = (await call).operation.id, await polls.get()
    await node.engine.resolve(operation_id, "not_executed", by="ann", why="I looked")
    await rig.finished(node.call(key="K"))

    slow_poll.set_result(result("the task finished"))
    await until(lambda: not node.engine._executions.lookups._running)
    assert (await node.ledger.get(operation_id)).needs_attention


@pytest.fixture
async def node_after_a_move(rig):
    move(rig, "first")
    await rig.finished((await rig.node()).call("earlier"))
    move(rig, "second")
    node = await rig.node()
    await rig.finished(node.call("later"))
    await node.operations()
    return node


async def test_a_write_after_a_move_does_not_read_every_note(rig, node_after_a_move):
    node, reads = node_after_a_move, []
    notes = node.ledger.notes
    node.ledger.notes = lambda: reads.append("every note") or notes()
    answer = await rig.finished(node.call())
    assert (answer.operation.outcome, reads) == ("executed", [])


async def test_a_claim_that_cannot_be_confirmed_is_answered_and_not_sent(rig, node_after_a_move):
    node = node_after_a_move
    rule = next(name for name in await node.ledger.notes() if name.startswith("identity:"))
    node.ledger.open.clear()
    node.ledger.reached.clear()
    call = node.call().answered
    await node.ledger.reached.wait()
    await node.ledger.set_notes({rule: "damaged", "destinations": "another edition"})
    node.ledger.open.set()
    await until(call.done)
    assert (len(rig.desk.received), (await node.operations())[-1].outcome) == (2, "not_executed")
