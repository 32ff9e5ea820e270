"""The real engine under seeded faults, and proof that the simulation can fail."""

import inspect
import os
import sys
import textwrap

import pytest

from counterfoil.engine import guides, journal
from counterfoil.ledger import rows
from counterfoil.ledger.sqlite import batches
from counterfoil.operations import (
    clocks,
    conditions,
    destinations,
    dispatch,
    identity,
    lookups,
    recovery,
    repeats,
    transitions,
)
from counterfoil.sources.mcp import replies, tasks
from tests.simulation.machines import Storage
from tests.simulation.world import World, failures_among

SCHEDULES = int(os.environ.get("SCHEDULES", 3000))

PLAIN = {"talk": None, "approve": False, "change": None, "timeout": None, "crash": 0, "freeze": 0}

# The function that holds each gate, the gate, what replaces it, and the invariant that must break.
# Some also name the traits of the schedules that can show it, so that one is found soon.
GATES = {
    "intent before sending": (
        dispatch.waits_for_disk, '!= "read"', '!= "read" and event is not Event.INTENT_RECORDED',
        "intent before sending",
    ),
    "reply before answering": (
        dispatch.waits_for_disk, '!= "read"', '!= "read" and event is not Event.REPLY_RECORDED',
        "no acknowledged record lost",
    ),
    "lease before sending": (
        conditions.lease_lost, "not s.holds_lease()", "False", "lease before sending",
    ),
    "a write is not resent": (
        conditions.is_safe_to_resend, 'return operation.effect in ("read", "idempotent") and',
        "return True or", "no unauthorised resend",
    ),
    "hints are read again": (
        conditions.may_resend_on_hint, "s.treatment.on_servers_word", "False",
        "no unauthorised resend",
    ),
    "hints are read before sending": (
        conditions.hint_withdrawn, "return", "return False and", "no unauthorised resend",
        PLAIN | {"kind": "hinted", "network": 0.3, "list change": 0.2},
    ),
    "nothing is sent after Stop": (
        conditions.is_unwanted, "operation.stopped or", "", "no resend after Stop",
        PLAIN | {"kind": "keyed", "network": 0.3, "stop": 0.3},
    ),
    "a repeat is held": (
        repeats.judge_repeat, "else Step.HOLD", "else Step.RUN", "no second effect",
    ),
    "a keyed repeat is held": (
        repeats.judge_keyed_repeat, "return Step.HOLD", "return Step.RUN", "no second effect",
    ),
    "an answer not handed over is replayed": (
        repeats._judge_answered, "not earlier.handed_over", "False", "no second effect",
    ),
    "a crossed answer is not handed over": (
        transitions._missed, "operation.told = operation.handed_over = False", "pass",
        "no second effect",
    ),
    "a twin shares the answer": (
        repeats.shares_answer, "return", "return False and", "no second effect",
        PLAIN | {"kind": "write, fence", "network": 0.1},
    ),
    "fingerprints are claimed": (
        rows.change_for, '"" if operation.exclusive else', "", "no second effect",
    ),
    "keys are claimed": (
        rows.change_for, "operation.key_passed_on", "True", "no second effect",
    ),
    "a pending write is joined": (
        repeats.judge_repeat, "return Step.JOIN", "return Step.RUN", "no second effect",
    ),
    "an empty lookup is no proof": (
        lookups.read_answer, "Fact.FENCED if final else Fact.NOT_FOUND", "Fact.FENCED",
        "no false outcome",
    ),
    "a lost attempt may have run": (
        transitions._give_up, "UNCONFIRMED if operation.exposed else", "", "no false outcome",
    ),
    "an error after Stop is no failure": (
        transitions._errored, "_move(operation, UNCONFIRMED, evidence)",
        "_set_outcome(operation, FAILED, evidence)", "no false outcome",
    ),
    "wanted work is not fenced": (
        lookups.may_look_up, "policy.lookup.final is None or", "True or",
        "no fence on wanted work",
    ),
    "dead owners are recovered": (
        recovery.may_be_orphaned, "not owner_is_alive or", "", "all settles",
    ),
    "a failed commit is tried again": (
        journal.Journal._fail, "self.save_soon(record, _RETRY_S)", "record.unsaved.clear()",
        "no acknowledged record lost",
    ),
    "a round is sent once": (
        repeats.may_continue, 'operation.awaiting == "input"', "True", "no second effect",
        PLAIN | {"kind": "write", "talk": "question"},
    ),
    "a task's id may be another's": (
        tasks.describe, "is_newer or", "", "no false outcome",
        PLAIN | {"talk": "task", "list change": 0.2, "crash": 0.02},
    ),
    "a failed task is an error": (
        guides.server_reply, "said.error = reply.is_error", "pass", "no false outcome",
        PLAIN | {"talk": "task"},
    ),
    "an approval covers the key argument": (
        repeats.has_same_arguments, "identity.given_key == earlier.destination_key", "True",
        "only what was approved", PLAIN | {"kind": "write, lookup", "approve": True},
    ),
    "a released call keeps its key": (
        repeats.inherits_key, 'effect == "keyed"', "False", "no second effect",
        PLAIN | {"kind": "keyed", "approve": True, "on_stop": "cancel"},
    ),
    "only a keyed tool is resent for a repeat": (
        repeats.may_resend_for_repeat, 'earlier.effect == effect == "keyed"', "True",
        "no second effect", PLAIN | {"kind": "write, lookup"},
    ),
    "former destinations are searched": (
        destinations._may_be_former, "return", "return False and", "no second effect",
        PLAIN | {"change": "version"},
    ),
    "former policies are searched": (
        identity.other_identities, "in comparison.former", "in ()", "no second effect",
        PLAIN | {"change": "policy"},
    ),
    "another destination's record is not given": (
        destinations.KnownDestinations._sameness, "other_id == here.id", "True",
        "no false outcome", PLAIN | {"change": "place"},
    ),
    "a jump of the clock ends no hold": (
        clocks.now_by_clock_of, "min(readings, default=wall)", "wall", "no second effect",
        PLAIN | {"kind": "write", "clock": 0.3},
    ),
    "a jump of the clock makes no lookup final": (
        clocks.now_by_clock_of, "min(readings, default=wall)", "wall", "no false outcome",
        PLAIN | {"kind": "write, settle", "clock": 0.3, "timeout": 0.002, "on_stop": "cancel",
                 "network": 0.3, "stop": 0, "ledger": 0, "list change": 0, "error after effect": 0},
    ),
    "a listed tool's error is no refusal": (
        replies.says_no_such_tool, "(INVALID_PARAMS,) if listed else", "", "no false outcome",
        PLAIN | {"error after effect": 0.3},
    ),
    "a change extends only what it has seen": (
        batches._setup, " AND sequence = new.expected", "", "no false outcome",
    ),
    "an error may leave the effect open": (
        transitions._errored, "evidence.doubtful and", "False and", "no second effect",
        PLAIN | {"kind": "write", "error after effect": 0.3},
    ),
}  # fmt: skip


@pytest.mark.parametrize("first", range(0, SCHEDULES, 300))
def test_no_schedule_breaks_an_invariant(first):
    failures = failures_among(range(first, min(first + 300, SCHEDULES)))
    assert not failures, "replay one with: python -m tests.simulation --replay SEED"


def test_a_seed_replays_the_same_schedule():
    for seed in range(30):
        worlds = [World(seed, Storage()) for _ in range(2)]
        for world in worlds:
            world.run()
        assert worlds[0].trace == worlds[1].trace


def finds(invariant, focus=()):
    storage = Storage()
    return any(invariant in World(seed, storage, **dict(focus)).run() for seed in range(SCHEDULES))


@pytest.mark.parametrize("name", GATES)
def test_removing_a_gate_is_found(name, monkeypatch):
    function, gate, replacement, invariant, *focus = GATES[name]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(gate) == 1
    namespace = dict(vars(sys.modules[function.__module__]))
    exec(source.replace(gate, replacement), namespace)
    monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)
    assert finds(invariant, *focus)
