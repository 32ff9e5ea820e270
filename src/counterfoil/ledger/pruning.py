"""How far pruning has gone. Before that time, a missing record proves nothing."""

from counterfoil.ledger.interface import Ledger
from counterfoil.operations.ids import first_id_at

PRUNING_NOTE = "pruned_before"
STEP_NOTES = "step:"
"""Begins the name of each note that holds an operation's id, and goes when that may have gone."""

# Gateways cannot write during a rewrite. This much takes a second or two, and they wait for ten.
MAX_BYTES_REWRITTEN_IN_USE = 128 * 1024 * 1024


async def pruned_before(ledger: Ledger) -> float:
    return float(await ledger.note(PRUNING_NOTE) or 0)


async def note_pruning(ledger: Ledger, before: float) -> None:
    """Call it before deleting, so that no reader finds the gap without the note."""
    if before > await pruned_before(ledger):
        await ledger.set_note(PRUNING_NOTE, repr(before))
        await ledger.delete_notes(STEP_NOTES, below=first_id_at(before))
