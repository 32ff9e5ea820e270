"""What becomes of an operation that nobody works on any more, as after a crash.

Any process on the ledger may record this. A pending operation becomes `unconfirmed` if an attempt's
intent was committed, and `not_executed` if none was. It is looked up. Only a
repeat of a `keyed` call sends it again: see `repeats.py`.
"""

from counterfoil.operations.evidence import Evidence, Fact
from counterfoil.operations.operation import Operation
from counterfoil.operations.repeats import REPLAY_WITHIN_S

# A person may take a while over a tool's question, but not for ever.
_INPUT_PATIENCE_S = 3600.0


def may_be_orphaned(*, owner_is_alive: bool, owner_is_us: bool) -> bool:
    """A pending operation that nothing here works on. Another live process sees to its own."""
    return not owner_is_alive or owner_is_us


def is_adrift(operation: Operation, now: float) -> bool:
    """It is ours and nothing works on it, which is right only while the tool awaits input."""
    waited_s = now - operation.awaiting_since
    return operation.awaiting != "input" or operation.halted or waited_s > _INPUT_PATIENCE_S


def lapse_approval(operation: Operation, now: float) -> list[Evidence]:
    if operation.awaiting != "approval" or now - operation.awaiting_since < REPLAY_WITHIN_S:
        return []
    return [Evidence(Fact.UNSENT, now, detail="nobody approved it within a day")]
