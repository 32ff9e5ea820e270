"""The ledger in PostgreSQL, shared by many machines."""

from counterfoil.ledger.postgres.operations import PostgresLedger

__all__ = ["PostgresLedger"]
