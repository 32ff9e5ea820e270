"""The harness must be able to fail: on the count, and on the message alone."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from counterfoil.testing.launch import COUNTERFOIL, DIRECT
from counterfoil.testing.scenarios import SCENARIOS
from counterfoil.testing.trial import PLAIN, Rig

UNPROTECTED = replace(PLAIN, policy={"tools": {"*": {"on_repeat": "run"}}})
LIAR = Path(__file__).with_name("lying_gateway.py")


@pytest.mark.parametrize(("command", "setup"), [(DIRECT, PLAIN), (COUNTERFOIL, UNPROTECTED)])
def test_without_protection_there_are_two_tickets(desk, command, setup):
    report = SCENARIOS["reply-lost"].run(Rig(desk, command), setup)
    assert (len(report.tickets), report.duplicates) == (2, 1)
    assert len(report.arrivals) == 2


def test_saying_nothing_was_created_passes_the_count_and_fails_on_the_message(desk):
    report = SCENARIOS["reply-lost"].run(Rig(desk, [sys.executable, str(LIAR), "{url}"]), PLAIN)
    assert (len(report.tickets), report.duplicates) == (1, 0)
    assert len(report.arrivals) == 1
    assert report.statements[0].text == "The call failed, so nothing was created."
    assert not report.truthful
