"""The key table and what may happen to a key, written once for every driver.

A key has at most one row, and that row never changes once committed: it holds a result or it is
a fence. A write and a fence both begin by inserting the row, so the primary key picks one winner.
Each procedure yields statements and is sent the rows that they return. It does no I/O itself.
"""

import hashlib
import json
import re
import time
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from typing_extensions import TypedDict

from counterfoil import rawjson
from counterfoil.errors import CounterfoilError

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]
Procedure = Generator[Statement, list[Sequence[Any]], T]

FORMAT = 1

# Far above a UUID, and well within what a PostgreSQL index entry holds.
MAX_KEY_LENGTH = 255

# The row under this key, which no caller can use, says how far pruning has come.
_HORIZON = ""

_UUID7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_TABLE_NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_]*\.)?[A-Za-z_][A-Za-z0-9_]*")


class DestinationError(CounterfoilError):
    """A key could not be used, and this call wrote nothing."""


class KeyReusedError(DestinationError):
    """The key already belongs to a call with other content."""


class KeyFencedError(DestinationError):
    """A lookup has promised that this key will never take effect."""


class Finding(TypedDict):
    """What a lookup answers. Return it from the lookup tool as its structured content."""

    found: bool
    fenced: bool
    result: Any


class KeyTable:
    """One tool's rows. Statements mark their parameters with `?`."""

    def __init__(self, table: str, tool: str) -> None:
        if not _TABLE_NAME.fullmatch(table):
            raise ValueError(f"table must be a plain SQL name such as tool_keys, not {table!r}")
        self._table = table
        self._tool = tool

    def create(self) -> Procedure[None]:
        yield (
            f"""CREATE TABLE IF NOT EXISTS {self._table} (
                tool TEXT NOT NULL,
                key TEXT NOT NULL,
                format INTEGER NOT NULL,
                content TEXT, -- a digest, or NULL for a fence
                result TEXT,
                created_at DOUBLE PRECISION NOT NULL,
                PRIMARY KEY (tool, key)
            )""",
            (),
        )

    def claim(self, key: str, content: object) -> Procedure[Finding | None]:
        """Take the key for a write and return None, or return what its first write left."""
        digest = hashlib.sha256(rawjson.canonical(rawjson.dumps(content))).hexdigest()
        row = yield from self._insert_or_read(key, digest)
        if row is None:
            return None
        if row[0] is None:
            raise KeyFencedError(
                "Nothing was written: this key was given up and fenced. Call again with a new key."
            )
        if row[0] != digest:
            raise KeyReusedError(
                "Nothing was written: this key was already used for other content. "
                "Use a new key for a new call."
            )
        return _finding(row)

    def store(self, key: str, result: object) -> Procedure[Any]:
        """Keep the result, and return it as a repeat will read it."""
        try:
            text = json.dumps(result, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise DestinationError(
                f"Nothing was written: the write must return JSON values ({error})."
            ) from error
        sql = f"UPDATE {self._table} SET result = ? WHERE tool = ? AND key = ?"
        yield sql, (text, self._tool, key)
        return json.loads(text)

    def look_up(self, key: str) -> Procedure[Finding]:
        _check_key(key)
        if row := (yield from self._read(key)):
            return _finding(row)
        yield from self._refuse_if_pruned(key)
        return Finding(found=False, fenced=False, result=None)

    def fence(self, key: str) -> Procedure[Finding]:
        row = yield from self._insert_or_read(key, None)
        return _finding(row or (None, None))

    def prune(self, older_than_s: float) -> Procedure[int]:
        horizon = time.time() - older_than_s
        yield (
            f"INSERT INTO {self._table} AS kept (tool, key, format, created_at) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (tool, key) DO UPDATE SET created_at = excluded.created_at"
            " WHERE kept.created_at < excluded.created_at",
            (self._tool, _HORIZON, FORMAT, horizon),
        )
        sql = f"DELETE FROM {self._table} WHERE tool = ? AND created_at < ? RETURNING 1"
        return len((yield sql, (self._tool, horizon)))

    def _refuse_if_pruned(self, key: str) -> Procedure[None]:
        """counterfoil's keys say when they were made, so a forgotten one is not taken for new."""
        if parts := _UUID7.fullmatch(key):
            made_at = int(parts[1] + parts[2], 16) / 1000
            sql = f"SELECT 1 FROM {self._table} WHERE tool = ? AND key = ? AND created_at > ?"
            if (yield sql, (self._tool, _HORIZON, made_at)):
                raise DestinationError(
                    "This key is older than the keys that are still kept, so it may have been "
                    "used before. Check by other means."
                )

    def _insert_or_read(self, key: str, digest: str | None) -> Procedure[Sequence[Any] | None]:
        """The insert waits for a rival's open transaction, and so learns how that one ended."""
        _check_key(key)
        sql = (
            f"INSERT INTO {self._table} (tool, key, format, content, created_at)"
            " VALUES (?, ?, ?, ?, ?) ON CONFLICT (tool, key) DO NOTHING RETURNING 1"
        )
        if (yield sql, (self._tool, key, FORMAT, digest, time.time())):
            yield from self._refuse_if_pruned(key)
            return None
        row = yield from self._read(key)
        if row is None:
            raise DestinationError("Nothing was written: the key was being pruned. Use a new key.")
        return row

    def _read(self, key: str) -> Procedure[Sequence[Any] | None]:
        sql = f"SELECT content, result, format FROM {self._table} WHERE tool = ? AND key = ?"
        rows = yield sql, (self._tool, key)
        if rows and rows[0][2] > FORMAT:
            raise DestinationError(
                f"{self._table} holds format {rows[0][2]}, and this version reads {FORMAT}. "
                "Upgrade counterfoil."
            )
        return rows[0] if rows else None


def _finding(row: Sequence[Any]) -> Finding:
    if row[0] is None:
        return Finding(found=False, fenced=True, result=None)
    if row[1] is None:
        raise DestinationError(
            "This key's write has not finished on this connection. Give each call its own "
            "connection, and do not commit inside the write."
        )
    return Finding(found=True, fenced=False, result=json.loads(row[1]))


def _check_key(key: object) -> None:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()):
        raise DestinationError(
            f"Nothing was written: a key is 1 to {MAX_KEY_LENGTH} printable characters, "
            "such as a UUID."
        )
