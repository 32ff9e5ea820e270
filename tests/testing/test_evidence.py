"""A real record passes, and fails once any part of its evidence is taken away."""

import sys
from dataclasses import replace

import msgspec
import pytest

from counterfoil.testing import EvidenceError, TicketDesk
from counterfoil.testing.evidence import build_record, find_history
from counterfoil.testing.scenarios import stop_after_commit
from counterfoil.testing.told import read_told
from counterfoil.testing.trial import KEYED, Rig, Trial

SERVER_WITH_A_CHECKPOINT = """
import sys
from mcp.server.mcpserver import MCPServer
from counterfoil.testing import Barriers

server, barriers = MCPServer(), Barriers(sys.argv[1])

@server.tool()
async def write(item: str = "") -> None:
    await barriers.checkpoint_async("before_commit")

server.run()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with TicketDesk(tmp_path_factory.mktemp("desk")) as desk, Trial(Rig(desk), KEYED) as trial:
        stop_after_commit(trial)
        record = trial.gateway.evidence(trial.calls[0])
        return record.events, find_history(trial.gateway.ledger, record.trace_id), record.trace_id


def test_a_whole_record_is_in_logical_order(run):
    record = build_record(*run, None)
    kinds = [event.kind for event in record.events]
    steps = ["called", "arrived", "committed", "barrier", "stopped", "cancelled", "told"]
    assert sorted(steps, key=kinds.index) == steps
    assert record.problems == []
    assert len(record.request_ids) == len(record.attempt_ids) == 1
    assert "counterfoil" in record.revision


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        ("arrived", "nobody saw request"),
        ("ended", "nobody saw the worker end"),
        ("told", "shown no status"),
        ("committed", "Untrue status"),
    ],
)
def test_a_missing_event_is_a_problem(run, kind, problem):
    events, history, trace_id = run
    record = build_record([e for e in events if e.kind != kind], history, trace_id, None)
    assert problem in "\n".join(record.problems)


def test_a_ledger_without_the_stop_is_a_problem(run):
    events, history, trace_id = run
    kept = [entry for entry in history.evidence if entry.kind != "stopped"]
    record = build_record(events, msgspec.structs.replace(history, evidence=kept), trace_id, None)
    assert "the ledger does not say so" in record.problems[0]


@pytest.mark.parametrize("places", [("server",), ("server", "proxy")])
def test_a_trace_that_does_not_reach_the_server_is_broken(run, places):
    events, history, trace_id = run
    cut = [
        replace(e, data={**e.data, "trace_id": None}) if e.place in places else e for e in events
    ]
    assert "Broken trace: request" in "\n".join(build_record(cut, history, trace_id, None).problems)


def test_a_trace_that_does_not_reach_the_ledger_is_broken(run):
    assert build_record(run[0], None, run[2], None).problems[0].startswith("Broken trace")


def test_a_checkpoint_shows_that_the_users_worker_stopped(
    barriers, fault_proxy, counterfoil_gateway
):
    server = fault_proxy([sys.executable, "-c", SERVER_WITH_A_CHECKPOINT, barriers.directory])
    gateway = counterfoil_gateway(server)
    barrier = barriers.hold("before_commit")
    call = gateway.start("write")
    barrier.wait()
    call.stop()
    record = gateway.evidence(call, effects=lambda: 0)
    assert (record.caller_stopped, record.worker_stopped) == (True, True)
    assert (record.destination_changed, record.status_shown) == (False, "unconfirmed")
    with pytest.raises(EvidenceError, match="nobody counted the effects"):
        gateway.evidence(call, timeout=0)


def test_a_record_has_only_its_own_calls_checkpoints(barriers, fault_proxy, counterfoil_gateway):
    server = fault_proxy([sys.executable, "-c", SERVER_WITH_A_CHECKPOINT, barriers.directory])
    gateway = counterfoil_gateway(server)
    on_its_way = server.hold_request()
    first = gateway.start("write", {"item": "first"}, key="first")
    on_its_way.wait()
    barrier = barriers.hold("before_commit")
    second = gateway.start("write", {"item": "second"})
    barrier.wait()
    second.stop()
    assert gateway.evidence(second, effects=lambda: 0).worker == "stopped"
    on_its_way.release()
    first.wait()
    record = gateway.evidence(first, effects=lambda: 1)
    assert (record.worker, record.cancellation_seen) == ("finished", [])
    assert record.barriers == ["proxy1.request"]

    again = gateway.start("write", {"item": "first"}, key="first")
    assert again.wait().replayed
    assert gateway.status(again).claim == "executed"
    assert gateway.evidence(again, effects=lambda: 1).operation_id == record.operation_id


@pytest.mark.parametrize(
    ("text", "is_error", "claim"),
    [
        ('{"ticket": 1}', False, "executed"),
        ("Connection closed", True, "error"),
        ("The ticket was not created.", True, "not_executed"),
        ("Cancelled. Nothing was created.", False, "not_executed"),
        ("Timed out. The ticket may not have been created.", True, "unconfirmed"),
        ("{'found': False, 'fenced': True}", False, "not_executed"),
        ('{"found": false, "fenced": false}', False, "unconfirmed"),
    ],
)
def test_what_words_claim(text, is_error, claim):
    result = {"content": [{"type": "text", "text": text}], "isError": is_error}
    assert read_told({"result": result}).claim == claim
