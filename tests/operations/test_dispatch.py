"""What holds of the table of phases, whatever its conditions answer."""

from counterfoil.engine.execution import _PERFORM
from counterfoil.operations.dispatch import ACTIVE, TABLE, Action, Event, Phase
from tests.operations.phases import diagram
from tests.support.programs import ROOT


def test_the_manual_has_todays_diagram():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert diagram() in page, "paste the output of: python -m tests.operations.phases"


def test_only_a_recorded_intent_sends():
    sending = {(move.phases, move.event) for move in TABLE if Action.SEND in move.actions}
    assert sending == {((Phase.RECORDING,), Event.INTENT_RECORDED)}


def test_every_event_has_a_row_and_every_action_is_used_and_performed():
    assert {move.event for move in TABLE} == set(Event)
    assert {action for move in TABLE for action in move.actions} == set(Action) == set(_PERFORM)


def test_whatever_ends_an_operation_retires_it():
    assert all(Action.RETIRE in move.actions for move in TABLE if move.to is Phase.DONE)
    closing = [move for move in TABLE if move.event is Event.SHUT_DOWN and not move.condition]
    assert {phase for move in closing for phase in move.phases} == set(ACTIVE)


def test_no_row_is_hidden_by_an_earlier_one():
    decided = set()
    for move in TABLE:
        cells = {(phase, move.event) for phase in move.phases}
        assert cells - decided, move
        if move.condition is None:
            decided |= cells
