"""The caller calls again."""

import json

import pytest

from counterfoil.engine import OperationError
from counterfoil.presentation.results import mcp_reply, text_for_model
from counterfoil.sources.interface import Caller
from tests.support.engine_rig import FENCED, LOOKED_UP, result, until


class Person:
    def __init__(self, choice):
        self.choice, self.questions = choice, []

    async def ask(self, question, *, offer_always):
        self.questions.append(question)
        return self.choice


@pytest.fixture(params=["one process", "two processes"])
async def pair(request, rig):
    first = await rig.node()
    return first, first if request.param == "one process" else await rig.node()


async def test_a_pending_write_is_joined(rig, pair):
    first = pair[0].call(request_id=1)
    arrival = await rig.arrival()
    second = pair[1].call(request_id=2)
    await pair[0].recorded("joined")
    arrival.finish()
    assert (await first).replayed is False
    text = text_for_model(await second)
    assert len(rig.desk.received) == 1
    assert "did not run again" in text
    assert text.endswith("ticket 1")


async def test_one_waiters_stop_does_not_stop_the_other(rig, pair):
    first = pair[0].call()
    arrival = await rig.arrival()
    second = pair[1].call()
    await pair[1].recorded("joined")
    first.stop()
    await pair[0].recorded("stopped")
    assert not arrival.cancelled.is_set()
    second.stop()
    await arrival.cancelled.wait()
    assert (await pair[0].facts())[-3:] == ["stopped", "stopped", "cancel_sent"]


@pytest.mark.parametrize("key", [None, "order-17"])
async def test_calls_that_race_make_one_operation(rig, pair, key):
    calls = [node.call(key=key) for node in pair * 4]
    arrival = await rig.arrival()

    async def all_joined():
        return (await pair[0].facts()).count("joined") == 7

    await until(all_joined)
    arrival.finish()
    assert len({(await call).operation.id for call in calls}) == 1
    assert len(rig.desk.received) == 1


async def test_two_deliberate_identical_calls_both_run(rig, pair):
    for node in pair * 2:
        assert (await rig.finished(node.call())).replayed is False
    assert len(rig.desk.tickets) == 4


async def test_an_answer_that_crossed_a_cancellation_is_given_once(rig):
    node = await rig.node()
    call = node.call()
    await rig.finished(call)
    await node.recorded("told")
    call.stop()
    assert (await node.call()).verdict == "replayed"
    assert (await rig.finished(node.call())).verdict == "reply"
    assert len(rig.desk.tickets) == 2


@pytest.mark.parametrize(("hours", "tickets"), [(23, 1), (25, 2)])
async def test_a_late_reply_is_kept_for_a_day(rig, hours, tickets):
    node = await rig.node()
    call = node.call()
    arrival = await rig.arrival()
    call.stop()
    await arrival.cancelled.wait()
    arrival.finish()
    await node.outcome_is("executed")
    assert not call.answered.done()
    rig.skipped_s = hours * 3600
    again = node.call()
    await (again if tickets == 1 else rig.finished(again))
    assert len(rig.desk.tickets) == tickets


async def test_a_repeat_window_replays_until_it_ends(rig):
    node = await rig.node(repeat_window="1m")
    await rig.finished(node.call())
    assert [(await node.call()).verdict for _ in range(2)] == ["replayed", "replayed"]
    rig.skipped_s = 61
    await rig.finished(node.call())
    assert len(rig.desk.tickets) == 2


async def test_an_unconfirmed_write_is_held_for_its_hold(rig):
    node = await rig.node()
    await rig.lost_after_commit(node.call())
    rig.skipped_s = 14 * 60
    held = await node.call()
    assert (held.verdict, len(rig.desk.received)) == ("held", 1)
    assert held.operation.id in held.text
    assert "counterfoil ops" not in held.text
    rig.skipped_s = 16 * 60
    assert (await rig.finished(node.call())).operation.follows == held.operation.id


async def test_after_the_hold_it_runs_only_once_its_caller_has_been_told(rig):
    node = await rig.node()
    call = node.call()
    await rig.arrival()
    call.stop()
    await node.outcome_is("unconfirmed")
    rig.skipped_s = 3600
    assert (await node.call()).verdict == "held"
    assert (await rig.finished(node.call())).verdict == "reply"


async def test_a_hold_of_forever_ends_only_by_release(rig):
    node = await rig.node(hold="forever")
    lost = await rig.lost_after_commit(node.call())
    rig.skipped_s = 1e8
    assert (await node.call()).verdict == "held"
    await node.engine.release(lost.operation.id, by="operator")
    assert (await rig.finished(node.call())).verdict == "reply"


@pytest.mark.parametrize(("on_repeat", "warnings"), [("warn", 1), ("run", 0)])
async def test_on_repeat(rig, on_repeat, warnings):
    node = await rig.node(on_repeat=on_repeat)
    await rig.lost_after_commit(node.call())
    for _ in range(warnings):
        assert (await node.call()).verdict == "held"
    assert (await rig.finished(node.call())).verdict == "reply"


async def test_an_untrusted_read_only_hint_is_never_held_and_never_resent(rig):
    rig.desk.tools = rig.desk.describe(read_only_hint=True)
    node = await rig.node()
    assert (await rig.lost_after_commit(node.call())).verdict == "unconfirmed"
    assert (await rig.finished(node.call())).verdict == "reply"
    assert len(rig.desk.received) == 2


@pytest.mark.parametrize(("choice", "runs"), [("no", 0), ("once", 1), ("always", 2)])
async def test_a_person_releases_a_hold(rig, choice, runs):
    node = await rig.node()
    await rig.lost_after_commit(node.call())
    for number, channel in enumerate([Person(choice), None]):
        call = node.call(channel=channel)
        answer = await (rig.lost_after_commit(call) if number < runs else call)
        assert answer.verdict == ("unconfirmed" if number < runs else "held")
    await node.engine.hold_again(answer.operation.id)
    assert (await node.call()).verdict == "held"
    assert len(rig.desk.received) == 1 + runs


async def test_what_a_lookup_found_is_told_and_not_run_again(rig):
    node = await rig.node(**LOOKED_UP)
    await rig.lost_after_commit(node.call())
    for _ in range(2):
        answer = await node.call()
        assert answer.text.startswith("Executed:")
        assert "it is there" in answer.text
    assert len(rig.desk.received) == 1


@pytest.mark.parametrize("committed", [True, False])
async def test_after_a_failure_the_lookup_runs_first(rig, committed):
    node = await rig.node(**LOOKED_UP)
    call = node.call()
    arrival = await rig.arrival()
    if committed:
        arrival.commit()
    arrival.listener.replied(result("boom", isError=True))
    assert (await call).operation.outcome == "failed"
    again = node.call()
    await (again if committed else rig.finished(again))
    assert (len(rig.desk.tickets), rig.desk.lookups) == (1, ["find"])


async def test_a_key_names_one_operation_and_one_content(rig, pair):
    await rig.finished(pair[0].call(arguments=b'{"a":1,"b":2}', key="k"))
    rig.skipped_s = 3 * 86400
    assert (await pair[1].call(arguments=b'{"b":2.0, "a":1}', key="k")).verdict == "replayed"
    conflict = await pair[1].call(arguments=b'{"a":2}', key="k")
    assert json.loads(mcp_reply(conflict)[1])["isError"] is True
    assert (conflict.verdict, len(rig.desk.received)) == ("key_conflict", 1)
    await rig.finished(pair[1].call(arguments=b'{"a":1,"b":2}', key="fresh"))


async def test_a_key_in_flight_is_refused_for_other_content(rig):
    node = await rig.node()
    node.call("one", key="k")
    assert (await node.call("two", key="k")).verdict == "key_conflict"


async def test_a_key_outlasts_the_hold_and_a_repeat_without_it(rig):
    node = await rig.node()
    await rig.lost_after_commit(node.call(key="k"))
    assert (await node.call()).verdict == "held"
    rig.skipped_s = 3600
    await rig.finished(node.call())
    assert (await node.call(key="k")).verdict == "unconfirmed"
    assert len(rig.desk.received) == 2


async def test_a_key_runs_again_after_not_executed_with_a_new_key_if_fenced(rig):
    node = await rig.node(**FENCED)
    call = node.call(key="k")
    first = await rig.arrival()
    first.lose()
    assert (await call).verdict == "not_executed"
    answer = await rig.finished(node.call(key="k"))
    first.commit()
    assert len(rig.desk.tickets) == 1
    assert answer.operation.follows == (await call).operation.id
    assert (await node.call(key="k")).operation.id == answer.operation.id


async def test_the_callers_own_key_argument_is_kept_and_is_the_key(rig):
    node = await rig.node(effect="keyed", key_argument="key")
    await rig.finished(node.call(arguments=b'{"key":"order-17"}'))
    assert (await node.call(arguments=b'{"key":"order-17"}')).verdict == "replayed"
    assert rig.desk.tickets == [{"key": "order-17"}]


async def test_identity_fields_alone_are_compared(rig):
    node = await rig.node(identity=["to"])
    await rig.lost_after_commit(node.call(arguments=b'{"to":"a","body":"Hello"}'))
    assert (await node.call(arguments=b'{"to":"a","body":"Hi"}')).verdict == "held"
    await rig.finished(node.call(arguments=b'{"to":"b","body":"Hello"}'))


async def test_principals_never_share_an_operation(rig):
    node = await rig.node()
    for principal in ("a", "b"):
        answer = await rig.finished(node.call(key="k", caller=Caller(principal=principal)))
        assert answer.replayed is False


@pytest.mark.parametrize(("choice", "tickets"), [("once", 1), ("no", 0)])
async def test_approval_by_the_person_at_the_client(rig, choice, tickets):
    node, person = await rig.node(approve=True), Person(choice)
    call = node.call(channel=person)
    answer = await (rig.finished(call) if tickets else call)
    assert len(rig.desk.received) == tickets
    assert answer.operation.outcome == ("executed" if tickets else "not_executed")
    assert '"title": "printer"' in person.questions[0]


@pytest.mark.parametrize("policy", [{}, {"effect": "read"}, {"identity": ["title"]}])
@pytest.mark.parametrize("key", [None, "k"])
async def test_an_operators_approval_is_for_one_run_of_exactly_that_call(rig, policy, key):
    node = await rig.node(approve=True, **policy)
    waiting = (await node.call(key=key)).operation
    assert (waiting.outcome, waiting.needs_attention) == ("not_executed", True)
    assert (await node.call(key=key)).operation.id == waiting.id
    await node.engine.release(waiting.id, by="operator")
    assert (await rig.finished(node.call(key=key))).verdict == "reply"
    assert (await node.evidence(1))[1].by == "operator"

    again = (await node.call()).operation
    await node.engine.release(again.id, by="operator")
    other = await node.call(arguments=b'{"title":"printer","urgent":true}')
    assert (other.verdict, len(rig.desk.received)) == ("not_executed", 1)


async def test_a_person_resolves_an_open_question_but_not_a_reply(rig):
    node = await rig.node()
    lost = await rig.lost_after_commit(node.call())
    await node.engine.resolve(lost.operation.id, "executed", by="operator", why="saw it")
    assert (await node.call()).text.startswith("Executed:")
    done = await rig.finished(node.call("other"))
    with pytest.raises(OperationError, match="already settled as executed"):
        await node.engine.resolve(done.operation.id, "not_executed", by="operator", why="no")


async def test_a_standing_release_does_not_repeat_what_is_known_to_have_happened(rig):
    node = await rig.node(**LOOKED_UP)
    found = await rig.lost_after_commit(node.call("first"))
    await node.engine.release(found.operation.id, by="operator", always=True)
    await rig.lost_after_commit(node.call("second"))
    assert (await node.call("second")).verdict == "settled"
    assert len(rig.desk.received) == 2


async def test_the_callers_key_outranks_a_key_argument_that_is_made_anew(rig):
    node = await rig.node(key_argument="key")
    await rig.finished(node.call(arguments=b'{"key":"p"}', key="order-17"))
    assert (await node.call(arguments=b'{"key":"q"}', key="order-17")).verdict == "replayed"
    assert rig.desk.tickets == [{"key": "p"}]


@pytest.mark.parametrize("written", [False, True])
async def test_an_answer_is_handed_over_only_once_its_door_has_written_it(rig, written):
    node = await rig.node()
    call = node.call(confirms_delivery=True)
    await rig.finished(call)
    if written:
        call.delivered()
    assert ("told" in await node.facts()) is written
    await node.crash()
    again = (await rig.node()).call()
    await (rig.finished(again) if written else again)
    assert len(rig.desk.tickets) == 1 + written


@pytest.mark.parametrize("first_key", ["call-1", None])
async def test_a_key_argument_is_a_key_beside_a_callers_key_that_is_made_anew(rig, first_key):
    one, other = await rig.node(key_argument="key"), await rig.node(key_argument="key")
    await rig.finished(one.call(arguments=b'{"key":"p"}', key=first_key))
    assert (await other.call(arguments=b'{"key":"p"}', key="call-2")).verdict == "replayed"
    reused = await other.call(arguments=b'{"key":"p","a":1}', key="call-3")
    assert reused.verdict == "key_conflict"
    await rig.finished(other.call(arguments=b'{"key":"q"}', key="call-4"))
    assert rig.desk.tickets == [{"key": "p"}, {"key": "q"}]


async def test_calls_that_race_on_the_second_of_two_keys_make_one_operation(rig):
    nodes = [await rig.node(key_argument="key") for _ in range(2)] * 3
    calls = [node.call(arguments=b'{"key":"p"}', key=f"call-{n}") for n, node in enumerate(nodes)]
    (await rig.arrival()).finish()
    assert len({(await call).operation.id for call in calls}) == len(rig.desk.received) == 1


async def test_a_call_with_two_keys_runs_again_after_not_executed(rig):
    node = await rig.node(key_argument="key")
    rig.desk.down = True
    assert (await node.call(arguments=b'{"key":"p"}', key="call-1")).verdict == "not_executed"
    rig.desk.down = False
    await rig.finished(node.call(arguments=b'{"key":"p"}', key="call-2"))
    assert (await node.call(arguments=b'{"key":"p"}', key="call-1")).verdict == "replayed"
    assert len(rig.desk.tickets) == 1
