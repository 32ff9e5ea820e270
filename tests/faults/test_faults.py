"""Real processes under faults.

Each test checks the destination's state, then what arrived there, then what the caller was told.
"""

import pytest

from counterfoil.operations.evidence import Fact
from counterfoil.testing import scenarios
from counterfoil.testing.client import LEGACY, MODERN
from counterfoil.testing.evidence import find_history
from counterfoil.testing.journal import wait_until
from counterfoil.testing.trial import KEYED, PLAIN, Rig, Setup, Trial

PEEK = {"tool": "peek_ticket", "found": "structuredContent.found"}
UNFENCED = Setup(
    "unfenced",
    "A write with a read-only lookup",
    "create_ticket",
    {"tools": {"create_ticket": {"key_argument": "operation_id", "lookup": PEEK}}},
)
NO_LOOKUP = Setup(
    "no-lookup",
    "A keyed tool without a lookup",
    "create_ticket",
    {"tools": {"create_ticket": {"effect": "keyed", "key_argument": "operation_id"}}},
)

# A cancellation and a lost connection look different on each of these.
on_every_wire = pytest.mark.parametrize(
    ("upstream", "version"), [("http", LEGACY), ("http", MODERN), ("stdio", MODERN)]
)


def check(trial, *, tickets, arrivals, told):
    report = trial.report()
    assert len(report.tickets) == tickets
    assert len(report.arrivals) == arrivals
    assert [statement.claim for statement in report.statements] == told
    assert report.truthful
    leads = {"not_executed": "Not executed", "unconfirmed": "Unconfirmed"}
    for statement in report.statements:
        assert statement.text.startswith(leads.get(statement.claim, ""))
    return report


def judgements(record):
    return record.caller_stopped, record.worker_stopped, record.destination_changed


@on_every_wire
def test_stop_before_the_commit(desk, upstream, version):
    with Trial(Rig(desk, upstream=upstream, protocol_version=version), KEYED) as trial:
        scenarios.stop_before_commit(trial)
        check(trial, tickets=0, arrivals=1, told=["not_executed"])
        record = trial.gateway.evidence(trial.calls[0])
    assert judgements(record) == (True, True, False)
    assert "server: before_commit" in record.cancellation_seen
    assert (record.lookups[-1], record.protocol_version) == ("fenced", version)


@on_every_wire
def test_stop_after_the_commit(desk, upstream, version):
    with Trial(Rig(desk, upstream=upstream, protocol_version=version), KEYED) as trial:
        scenarios.stop_after_commit(trial)
        report = check(trial, tickets=1, arrivals=1, told=["executed"])
        record = trial.gateway.evidence(trial.calls[0])
    assert f'"ticket":{report.tickets[0].id},' in report.statements[0].text
    assert judgements(record) == (True, True, True)
    assert (record.barriers, record.lookups[-1]) == (["after_commit"], "found")
    assert record.operation_id == report.tickets[0].key


@on_every_wire
def test_a_lost_reply_is_looked_up(desk, upstream, version):
    with Trial(Rig(desk, upstream=upstream, protocol_version=version), KEYED) as trial:
        scenarios.reply_lost(trial)
        check(trial, tickets=1, arrivals=1, told=["executed"])
        assert judgements(trial.gateway.evidence(trial.calls[0])) == (False, False, True)


def test_a_lost_reply_of_a_plain_tool_stays_unconfirmed(desk):
    with Trial(Rig(desk), PLAIN) as trial:
        scenarios.reply_lost(trial)
        check(trial, tickets=1, arrivals=1, told=["unconfirmed", "unconfirmed"])


def test_a_keyed_call_is_resent_with_the_same_key(desk):
    with Trial(Rig(desk), NO_LOOKUP) as trial:
        scenarios.reply_lost(trial)
        report = check(trial, tickets=1, arrivals=2, told=["executed"])
    assert {arrival.key for arrival in report.arrivals} == {report.tickets[0].key}


def test_a_lost_request_runs_once_in_the_end(desk):
    with Trial(Rig(desk), KEYED) as trial:
        scenarios.request_lost(trial)
        check(trial, tickets=1, arrivals=1, told=["not_executed", "executed"])


@pytest.mark.parametrize(("setup", "told"), [(KEYED, "executed"), (PLAIN, "unconfirmed")])
def test_a_call_again_under_a_new_request_id(desk, setup, told):
    with Trial(Rig(desk), setup) as trial:
        scenarios.timeout_and_retry(trial)
        report = check(trial, tickets=1, arrivals=1, told=[told])
    assert trial.calls[0].request_id != trial.calls[1].request_id
    assert "did not run again" in report.statements[0].text


@pytest.mark.parametrize(
    ("upstream", "setup", "told"),
    [("http", KEYED, "executed"), ("stdio", KEYED, "executed"), ("http", PLAIN, "unconfirmed")],
)
def test_a_call_again_after_kill_9(desk, upstream, setup, told):
    with Trial(Rig(desk, upstream=upstream), setup) as trial:
        scenarios.gateway_crash(trial)
        check(trial, tickets=1, arrivals=1, told=[told])
        assert trial.calls[1].told.replayed


def test_a_commit_that_lands_after_an_empty_lookup(desk):
    with Trial(Rig(desk), UNFENCED) as trial:
        scenarios.late_commit(trial)
        report = check(trial, tickets=1, arrivals=1, told=["unconfirmed", "executed"])
    steps = [event.data.get("answer", event.kind) for event in report.events]
    assert steps.index("absent") < steps.index("committed") < steps.index("found")


def test_a_commit_that_comes_after_a_fence_is_refused(desk):
    with Trial(Rig(desk), KEYED) as trial:
        scenarios.late_commit(trial)
        report = check(trial, tickets=1, arrivals=2, told=["not_executed", "executed"])
    late, fresh = report.arrivals
    assert (late.ended, late.ticket) == ("refused", None)
    assert fresh.key != late.key


def test_a_lookup_that_is_down_settles_nothing_until_it_is_back(desk):
    with Trial(Rig(desk), KEYED) as trial:
        scenarios.lookup_down(trial)
        check(trial, tickets=1, arrivals=1, told=["unconfirmed", "unconfirmed"])
        trial.switch_lookup(on=True)
        trial.ask()
        check(trial, tickets=1, arrivals=1, told=["unconfirmed", "unconfirmed", "executed"])


def test_a_key_reused_with_other_content(desk):
    with Trial(Rig(desk), PLAIN) as trial:
        other = f"{trial.title} again"
        trial.gateway.call(PLAIN.tool, {"title": trial.title}, key="order-17")
        refusal = trial.gateway.call(PLAIN.tool, {"title": other}, key="order-17")
        assert (len(desk.tickets(trial.title)), desk.tickets(other)) == (1, [])
        assert (len(trial.arrivals()), desk.arrivals(other)) == (1, [])
        assert refusal.result["isError"]
        assert refusal.claim != "executed"
        assert "key" in refusal.text


def test_two_gateways_racing_on_one_key(desk):
    with Trial(Rig(desk), PLAIN) as trial:
        gateways = [trial.gateway, trial.add_gateway()]
        barrier = desk.hold("before_commit", trial.title)
        calls = [each.start(PLAIN.tool, {"title": trial.title}, key="k") for each in gateways]
        barrier.wait()

        def both_are_in():
            history = find_history(trial.gateway.ledger, trial.arrivals()[0].trace_id)
            joined = any(entry.kind is Fact.JOINED for entry in history.evidence)
            return joined or len(trial.arrivals()) > 1

        wait_until(both_are_in, "the second gateway to take its call")
        barrier.release()
        first, second = (call.wait() for call in calls)
        check(trial, tickets=1, arrivals=1, told=["executed", "executed"])
    assert first.operation_id == second.operation_id
    assert first.result["structuredContent"] == second.result["structuredContent"]
    assert {first.replayed, second.replayed} == {True, False}


@pytest.mark.parametrize("setup", [KEYED, PLAIN])
def test_two_deliberate_identical_calls_both_run(desk, setup):
    with Trial(Rig(desk), setup) as trial:
        scenarios.twice_on_purpose(trial)
        check(trial, tickets=2, arrivals=2, told=["executed", "executed"])
    assert not any(call.told.replayed for call in trial.calls)
