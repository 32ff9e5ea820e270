"""The ledger in one SQLite file, shared by the processes of one machine."""

from counterfoil.ledger.sqlite.operations import SqliteLedger

__all__ = ["SqliteLedger"]
