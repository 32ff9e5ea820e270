"""What every process of a test saw, in one order.

The journal is a SQLite file, so it outlives any process that a test kills. An event's sequence
number is its logical time: no clock is compared across processes.
"""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from counterfoil.errors import CounterfoilError

T = TypeVar("T")

# Only a broken test waits this long, so it is set for a machine under heavy load.
DEADLINE_S = 60.0
POLL_S = 0.01

_SCHEMA = """
CREATE TABLE IF NOT EXISTS events (
    sequence INTEGER PRIMARY KEY, place TEXT NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS barriers (
    id INTEGER PRIMARY KEY, point TEXT NOT NULL, subject TEXT, ignores_cancel INTEGER NOT NULL,
    taken INTEGER NOT NULL DEFAULT 0, reached INTEGER NOT NULL DEFAULT 0, action TEXT
);
"""


class KitError(CounterfoilError):
    """The kit was misused, or something that a test waited for did not happen."""


@dataclass(frozen=True)
class KitEvent:
    sequence: int
    place: str
    """Who saw it: `caller`, `proxy` or `server`."""
    kind: str
    data: dict[str, Any]


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = DEADLINE_S) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise KitError(f"Waited {timeout:g} s for {what}.")
        time.sleep(POLL_S)
    return value


def open_database(path: Path, schema: str) -> sqlite3.Connection:
    """Open a file that many processes share. It survives their death, not a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=DEADLINE_S, isolation_level=None, check_same_thread=False)

    def set_up() -> bool:
        # SQLite does not wait for a rival while it changes the journal mode.
        try:
            db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {schema}")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        return True

    wait_until(set_up, f"{path} to be free")
    return db


class KitJournal:
    """The events and barriers under one directory. Any thread may use it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._db = open_database(self.directory / "journal.db", _SCHEMA)
        self._lock = threading.Lock()

    def execute(self, sql: str, *values: object) -> list[Sequence[Any]]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    def add(self, place: str, kind: str, **data: Any) -> int:
        sql = "INSERT INTO events (place, kind, data) VALUES (?, ?, ?) RETURNING sequence"
        return int(self.execute(sql, place, kind, json.dumps(data))[0][0])

    def events(self, after: int = 0) -> list[KitEvent]:
        rows = self.execute("SELECT * FROM events WHERE sequence > ? ORDER BY sequence", after)
        return [
            KitEvent(number, place, kind, json.loads(data)) for number, place, kind, data in rows
        ]

    def close(self) -> None:
        with self._lock:
            self._db.close()


def trace_id_of(meta: object) -> str | None:
    """The W3C trace id in a request's `_meta`."""
    parent = meta.get("traceparent") if isinstance(meta, dict) else None
    parts = parent.split("-") if isinstance(parent, str) else []
    return parts[1] if len(parts) >= 4 else None
