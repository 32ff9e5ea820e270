"""How far pruning has gone. Before that time, a missing record proves nothing."""

from counterfoil.ledger.interface import Ledger

PRUNING_NOTE = "pruned_before"

# Gateways cannot write during a rewrite. This much takes a second or two, and they wait for ten.
MAX_BYTES_REWRITTEN_IN_USE = 128 * 1024 * 1024


async def pruned_before(ledger: Ledger) -> float:
    return float(await ledger.note(PRUNING_NOTE) or 0)


async def note_pruning(ledger: Ledger, before: float) -> None:
    """Call it before deleting, so that no reader finds the gap without the note."""
    if before > await pruned_before(ledger):
        await ledger.set_note(PRUNING_NOTE, repr(before))
