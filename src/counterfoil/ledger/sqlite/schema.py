"""The SQLite format. A file's `user_version` counts the migrations that it has had."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import apsw

from counterfoil.ledger.interface import LedgerError, newer_format

APPLICATION_ID = int.from_bytes(b"CFOL")

# A released migration is never edited: add the next one.
MIGRATIONS: Sequence[str] = (
    """
    CREATE TABLE operations (
        id          TEXT NOT NULL UNIQUE,
        server      TEXT NOT NULL,
        tool        TEXT NOT NULL,
        principal   TEXT NOT NULL,
        scope       TEXT NOT NULL,
        sequence    INTEGER NOT NULL,
        outcome     TEXT NOT NULL,
        outcome_at  REAL NOT NULL,
        owner       TEXT,
        attention   INTEGER NOT NULL,
        interrupted INTEGER NOT NULL,
        guard       TEXT,
        guard_slot  TEXT,
        key         TEXT,
        state       BLOB NOT NULL,
        evidence    BLOB NOT NULL,
        payloads    BLOB  -- last, so that reading the rest never walks its overflow pages
    ) STRICT;

    -- A call that went well leaves all of these but the last, so they stay small.
    CREATE UNIQUE INDEX by_guard ON operations (guard, guard_slot) WHERE guard IS NOT NULL;
    CREATE UNIQUE INDEX by_key ON operations (key) WHERE key IS NOT NULL;
    CREATE INDEX by_outcome ON operations (outcome, id) WHERE outcome <> 'executed';
    CREATE INDEX needing_attention ON operations (id) WHERE attention;
    CREATE INDEX interrupted_by_principal ON operations (principal, id) WHERE interrupted;
    CREATE INDEX with_payloads ON operations (id) WHERE payloads IS NOT NULL;

    CREATE TABLE notes (name TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

    CREATE TABLE sessions (
        id          TEXT PRIMARY KEY,
        created_at  REAL NOT NULL,
        modified_at REAL NOT NULL,
        owner       TEXT,
        summary     TEXT,
        settings    BLOB NOT NULL
    ) STRICT;

    CREATE TABLE session_events (
        position    INTEGER PRIMARY KEY,
        session_id  TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        event       BLOB NOT NULL
    ) STRICT;
    CREATE INDEX events_by_session ON session_events (session_id);
    """,
    "-- From here on, a state and evidence may be abbreviated. Older rows stay as they are.",
)


def format_version(connection: apsw.Connection, path: Path) -> int:
    """0 for an empty database. Refuses, without writing, a file that we must not touch."""
    rows: list[Any] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    application, version, tables = rows[0]
    if application != APPLICATION_ID and (application or version or tables):
        raise LedgerError(
            f"{path} is another program's SQLite database, not a counterfoil ledger."
            " It was left as it is. Name another file with --ledger."
        )
    if version > len(MIGRATIONS):
        raise newer_format(path, version, len(MIGRATIONS))
    return int(version)


def migrate(connection: apsw.Connection, path: Path) -> None:
    """Bring the file up to date in one transaction. Processes that start together take turns.

    Format 1 still works, and a running gateway of the release would take later rows for damaged.
    So it stays unless this connection has the file to itself.
    """
    with connection:
        version = format_version(connection, path)
        if version == 1 and connection.pragma("locking_mode") != "exclusive":
            return
        for migration in MIGRATIONS[version:]:
            connection.execute(migration)
        connection.pragma("application_id", APPLICATION_ID)
        connection.pragma("user_version", len(MIGRATIONS))
