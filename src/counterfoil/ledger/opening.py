"""Finds and opens the ledger that a location names."""

import os
import re
from contextlib import suppress
from pathlib import Path

from counterfoil.ledger.interface import Ledger, LedgerError
from counterfoil.ledger.variables import note_credentials

_POSTGRES = ("postgresql://", "postgres://")
_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_MEANT_AS_ADDRESS = re.compile(
    r"\w\w://|postgres(ql)?:/|(^|\s)(host|hostaddr|dbname|password)\s*=", re.IGNORECASE
)


def default_location() -> str:
    from platformdirs import user_data_dir

    return str(Path(user_data_dir("counterfoil", appauthor=False)) / "ledger.db")


def resolve_location(location: str | os.PathLike[str] | None) -> str:
    """The given location, else `COUNTERFOIL_LEDGER`, else a file in the user's data directory."""
    chosen = os.fspath(location) if location else os.environ.get("COUNTERFOIL_LEDGER")
    return chosen or default_location()


def is_postgres(location: str) -> bool:
    return location.startswith(_POSTGRES)


def file_of(location: str) -> Path:
    """The file of a location that is no PostgreSQL URL.

    A mistyped URL is refused, and not quoted. As a path it would give each node a ledger of its
    own, with the password in its name.
    """
    if scheme := _SCHEME.match(location):
        raise LedgerError(
            f"A ledger cannot be a {scheme[1]}:// address. Give a file path or a postgresql:// URL."
        )
    if _MEANT_AS_ADDRESS.search(location):
        raise LedgerError(
            "The ledger looks like a database's address, but does not begin with postgresql://."
            " Write postgresql://user@host:port/database, with no quote or space before it."
        )
    return Path(os.path.expanduser(location))  # noqa: PTH111 (Path's raises for an unknown ~user)


async def open_ledger(location: str | os.PathLike[str] | None, *, create: bool = True) -> Ledger:
    """With `create=False` the ledger must exist, and an older format that still works is kept."""
    resolved = resolve_location(location)
    if is_postgres(resolved):
        try:
            from counterfoil.ledger.postgres import PostgresLedger
        except ImportError as error:
            raise LedgerError(
                "A PostgreSQL ledger needs psycopg. Install counterfoil with its 'postgres' extra."
            ) from error
        ledger = await PostgresLedger.open(resolved, create=create)
        note_credentials(resolved)
        return ledger
    from counterfoil.ledger.sqlite import SqliteLedger

    path = file_of(resolved)
    with suppress(OSError):
        # SQLite takes it for a new database, so a copy that failed would pass for a sound ledger.
        if not create and path.is_file() and path.stat().st_size == 0:
            raise LedgerError(f"{path} is an empty file, not a ledger. Name another with --ledger.")
    return await SqliteLedger.open(path, create=create)
