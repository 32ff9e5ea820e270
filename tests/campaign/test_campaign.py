"""A short crash campaign on each ledger, and proof that its checks can fail."""

import json

import pytest

from counterfoil.ledger.interface import History
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.testing.desk import Arrival, Ticket
from tests.campaign.campaign import KEYED_TOOL, Wish
from tests.campaign.checks import find_faults
from tests.campaign.report import run_campaign


@pytest.mark.timeout(400)
async def test_kills_under_load_cause_no_fault(tmp_path, ledger_location):
    report = await run_campaign(tmp_path, ledger_location, kills=10, seed=1)
    assert not any(report["faults"].values()), report
    assert report["kills that caught a call"], report
    assert report["answers"]["executed"], report


@pytest.mark.timeout(400)
async def test_without_protection_the_campaign_finds_duplicates(tmp_path):
    ledger = str(tmp_path / "ledger.db")
    report = await run_campaign(tmp_path, ledger, kills=10, seed=1, protected=False)
    assert report["faults"]["duplicates"], report


@pytest.mark.parametrize(
    ("recorded", "tickets", "told", "fault"),
    [
        ("executed", 0, None, "false outcomes"),
        ("not_executed", 1, None, "false outcomes"),
        ("executed", 1, "not_executed", "false outcomes"),
        (None, 0, None, "lost records"),
        ("unconfirmed", 1, "executed", "lost records"),
        ("pending", 1, None, "left pending"),
        ("unconfirmed", 0, None, "left unsettled"),
    ],
)
def test_each_other_fault_is_found(recorded, tickets, told, fault):
    reply = {"result": {"_meta": {"counterfoil/operation": {"id": "1", "outcome": told}}}}
    wish = Wish("t", KEYED_TOOL, None, replies=[reply] if told else [])
    histories = []
    if recorded:
        operation = Operation("1", "desk", KEYED_TOOL, "p", "s", "keyed", 0, Outcome(recorded))
        operation.destination_key, operation.attempts = "k", 1
        histories.append(History(operation, [], {1: json.dumps({"title": "t"}).encode()}))
    arrival = Arrival(KEYED_TOOL, "t", "k", 1, "", None, None, None, None)
    faults = find_faults([wish], histories, [Ticket(1, "t", "k")] * tickets, [arrival])
    assert faults[fault] == ["t"]
