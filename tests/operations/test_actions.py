"""What a person may do to an operation."""

import re
from importlib.resources import files
from typing import get_args

import pytest

from counterfoil.cli.ops import display
from counterfoil.operations.actions import Action, Decision, actions_of, evidence_of, refusal
from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation
from counterfoil.operations.transitions import apply

DAY_S = 86400
LOST = "dispatched lost"


def after(facts, **fields):
    operation = Operation("id", "s", "t", "p", "scope", "write", 0, Outcome.PENDING, "f", **fields)
    evidence = []
    for word in ("requested", *facts.split()):
        kind, _, outcome = word.partition(":")
        evidence.append(Evidence(Fact(kind), 0, outcome=Outcome(outcome) if outcome else None))
        apply(operation, evidence[-1])
    return operation, evidence


@pytest.mark.parametrize(
    ("facts", "fields", "now", "offered"),
    [
        ("dispatched", {}, 0, "stop"),
        ("dispatched replied", {}, 0, ""),
        ("dispatched errored", {}, 0, "resolve"),
        (LOST, {}, 0, "resolve release"),
        (LOST, {"has_lookup": True}, 0, "lookup resolve release"),
        (LOST, {"key_digest": "k"}, 0, "resolve"),
        (f"{LOST} released", {}, 0, "resolve"),
        (f"{LOST} found", {}, 0, "release"),
        (f"{LOST} fenced", {}, 0, ""),
        (f"{LOST} assumed_absent", {}, 0, "correct"),
        (f"{LOST} resolved:not_executed", {}, 0, "correct"),
        (f"{LOST} resolved:not_executed fenced", {}, 0, ""),
        (f"{LOST} resolved:not_executed replied", {}, 0, "resolve release"),
        (f"{LOST} resolved:executed replied", {}, 0, ""),
        ("dispatched replied", {"refused_for": "d"}, 0, "same_destination new_destination"),
        ("approval_asked", {}, DAY_S - 1, "approve deny"),
        ("approval_asked", {}, DAY_S, "deny"),
        ("approval_asked approved", {}, 0, ""),
    ],
)
def test_what_is_offered_can_be_done_and_nothing_else(facts, fields, now, offered):
    operation, evidence = after(facts, **fields)
    assert actions_of(operation, evidence, now) == offered.split()
    other = Outcome.NOT_EXECUTED if operation.outcome is Outcome.EXECUTED else Outcome.EXECUTED
    for action in set(get_args(Action)) - {"lookup"}:
        decision = Decision(action=action, by="ann", outcome=other, why="?", seen=operation.outcome)
        assert (refusal(decision, operation, evidence, now) is None) is (action in offered.split())


def test_the_command_line_and_the_page_have_words_for_every_action():
    page = (files("counterfoil.console") / "static" / "decisions.js").read_text("utf-8")
    assert set(re.findall(r"^  (\w+): \{", page, re.MULTILINE)) == set(get_args(Action))
    assert set(display._STEPS) == set(get_args(Action))


def test_a_finding_that_crosses_another_does_not_replace_it():
    operation, evidence = after(f"{LOST} resolved:executed")
    fields = {"action": "resolve", "by": "ann", "outcome": Outcome.NOT_EXECUTED, "why": "?"}
    stale = Decision(**fields, seen=Outcome.UNCONFIRMED)
    assert "has changed" in refusal(stale, operation, evidence, 0)
    assert refusal(Decision(**fields), operation, evidence, 0) is None


def test_a_programs_release_approves_and_says_when_it_would_do_nothing():
    release = Decision(action="release", by="ann")
    assert evidence_of(release, after("approval_asked")[0], 0).kind is Fact.APPROVED
    assert "has expired" in refusal(release, *after("approval_asked"), DAY_S)
    assert "resolve it as not_executed" in refusal(release, *after(LOST, key_digest="k"), 0)
