"""Finds and opens the ledger that a location names."""

import os
from pathlib import Path

from counterfoil.ledger.interface import Ledger, LedgerError

_POSTGRES = ("postgresql://", "postgres://")


def resolve_location(location: str | os.PathLike[str] | None) -> str:
    """The given location, else `COUNTERFOIL_LEDGER`, else a file in the user's data directory."""
    chosen = os.fspath(location) if location else os.environ.get("COUNTERFOIL_LEDGER")
    if chosen:
        return chosen
    from platformdirs import user_data_dir

    return str(Path(user_data_dir("counterfoil", appauthor=False)) / "ledger.db")


def is_postgres(location: str) -> bool:
    return location.startswith(_POSTGRES)


async def open_ledger(location: str | os.PathLike[str] | None, *, create: bool = True) -> Ledger:
    """Open a ledger, migrating it if it is older. With `create=False` it must already exist."""
    resolved = resolve_location(location)
    if is_postgres(resolved):
        try:
            from counterfoil.ledger.postgres import PostgresLedger
        except ImportError as error:
            raise LedgerError(
                "A PostgreSQL ledger needs psycopg. Install counterfoil with its 'postgres' extra."
            ) from error
        return await PostgresLedger.open(resolved, create=create)
    scheme, separator, _ = resolved.partition("://")
    if separator and scheme.replace("+", "").isalnum():
        raise LedgerError(
            f"A ledger cannot be a {scheme}:// address. Give a file path or a postgresql:// URL."
        )
    from counterfoil.ledger.sqlite import SqliteLedger

    return await SqliteLedger.open(Path(resolved).expanduser(), create=create)
