"""The part of a `Ledger` that is the same SQL on SQLite and PostgreSQL."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, TypeVar

from msgspec.structs import replace

from counterfoil.ledger.abbreviations import spelled_out
from counterfoil.ledger.filters import DESTINATION, where_clause
from counterfoil.ledger.interface import DamagedError, History, Query, UnreadableError
from counterfoil.ledger.rows import read_evidence_after, read_history, read_operation
from counterfoil.ledger.sessions import Run
from counterfoil.operations.evidence import Evidence
from counterfoil.operations.operation import Operation

log = logging.getLogger(__name__)

Found = TypeVar("Found")

_STATE = {"?": spelled_out("state"), "%s": "state"}
_EVIDENCE = {"?": spelled_out("evidence"), "%s": "evidence"}
_SET_NOTES = "INSERT INTO notes VALUES {} ON CONFLICT (name) DO UPDATE SET text = excluded.text"


class SqlLedger:
    """Each statement here may safely run twice. `placeholder` tells the dialect."""

    def __init__(self, read: Run, write: Run, placeholder: str) -> None:
        self._read, self._write, self._placeholder = read, write, placeholder
        self._state = f"id, sequence, {_STATE[placeholder]}"
        self._evidence = f"{self._state}, {_EVIDENCE[placeholder]}"
        self._whole = f"{self._evidence}, payloads"
        self.unreadable: dict[str, str] = {}

    async def get(self, operation_id: str) -> Operation | None:
        return await self._one("id = ?", operation_id)

    async def by_key(self, key_digest: str) -> Operation | None:
        return await self._one("key = ?", key_digest)

    async def by_guard(self, fingerprint: str) -> Operation | None:
        # Ordering by the bare id would invite a walk of all the ids.
        return await self._one("guard = ? ORDER BY id || '' DESC LIMIT 1", fingerprint)

    async def claiming(self, digests: Sequence[str]) -> list[Operation]:
        # All that one outline veils lies between these two bounds.
        outlines = {digest.partition(".")[0] for digest in digests if "." in digest}
        bounds = [outline + end for outline in outlines for end in "./"]
        listed = ", ".join("?" * len(digests))
        tests = [f"key IN ({listed})", f"guard IN ({listed})"]
        tests += ["guard > ? AND guard < ?"] * len(outlines)
        selects = (f"SELECT {self._state} FROM operations WHERE {test}" for test in tests)
        rows = await self._read(" UNION ".join(selects), *digests, *digests, *bounds)
        return [self._operation(*row) for row in sorted(rows, key=itemgetter(0), reverse=True)]

    async def secret(self, *, create: bool) -> bytes | None:
        return None  # Processes on several machines have nothing in common but the database.

    async def history(self, operation_id: str) -> History | None:
        rows = await self._read(f"SELECT {self._whole} FROM operations WHERE id = ?", operation_id)
        return self._history(*rows[0]) if rows else None

    async def since(
        self, operation_id: str, sequence: int
    ) -> tuple[Operation, list[Evidence | None]] | None:
        sql = f"SELECT {self._evidence} FROM operations WHERE id = ?"
        for *row, evidence in await self._read(sql, operation_id):
            with self._reading(operation_id):
                return self._operation(*row), read_evidence_after(evidence, sequence)
        return None

    async def histories(self, after_id: str, limit: int) -> list[History]:
        def page(last_id: str | None, count: int) -> Awaitable[list[Any]]:
            return self._rows(self._whole, "id > ? ORDER BY id LIMIT ?", last_id or after_id, count)

        return await _readable(page, self._history, limit)

    async def count(self) -> int:
        return int((await self._read("SELECT count(*) FROM operations"))[0][0])

    async def select(self, query: Query) -> list[Operation]:
        return await self._select(self._state, self._operation, query)

    async def select_histories(self, query: Query, *, payloads: bool = True) -> list[History]:
        columns = self._whole if payloads else f"{self._evidence}, NULL"
        return await self._select(columns, self._history, query)

    async def keyed_samples(self, query: Query) -> list[Operation]:
        where, values = where_clause(query, self._placeholder)
        # With a bare `key`, the store may walk the index of all keys, although the ids are bounded.
        sql = f"SELECT max(id) FROM operations WHERE key || '' <> '' AND {where}"
        sql += f" GROUP BY scope, {DESTINATION[self._placeholder]}"
        ids = tuple(operation_id for (operation_id,) in await self._read(sql, *values))
        return await self.select(Query(ids=ids, limit=len(ids)))

    async def pending(self) -> list[tuple[str, str, int]]:
        # SQLite uses a partial index only when its own condition is spelled out.
        return await self._read(
            "SELECT id, owner, sequence FROM operations"
            " WHERE outcome = 'pending' AND outcome <> 'executed'"
        )

    async def note(self, name: str) -> str | None:
        rows = await self._read("SELECT text FROM notes WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    async def notes(self) -> dict[str, str]:
        return dict(await self._read("SELECT name, text FROM notes ORDER BY name"))

    async def set_note(self, name: str, text: str | None) -> None:
        if text is None:
            await self._write("DELETE FROM notes WHERE name = ?", name)
        else:
            await self.set_notes({name: text})

    async def set_notes(self, notes: dict[str, str]) -> None:
        # In one order, so that two writers cannot deadlock.
        values = [value for note in sorted(notes.items()) for value in note]
        await self._write(_SET_NOTES.format(", ".join(["(?, ?)"] * len(notes))), *values)

    async def delete_notes(self, prefix: str, *, below: str) -> None:
        await self._write("DELETE FROM notes WHERE name LIKE ? AND text < ?", f"{prefix}%", below)

    async def _one(self, condition: str, value: str) -> Operation | None:
        rows = await self._read(f"SELECT {self._state} FROM operations WHERE {condition}", value)
        return self._operation(*rows[0]) if rows else None

    async def _select(self, columns: str, read: Callable[..., Found], query: Query) -> list[Found]:
        def page(last_id: str | None, count: int) -> Awaitable[list[Any]]:
            rest = query if last_id is None else replace(query, before_id=last_id, skip=0)
            where, values = where_clause(rest, self._placeholder)
            where += " ORDER BY id DESC LIMIT ? OFFSET ?"
            return self._rows(columns, where, *values, count, rest.skip)

        return await _readable(page, read, query.limit)

    async def _rows(self, columns: str, where: str, *values: object) -> list[Any]:
        """A row on a damaged page is given as its id alone, which an index still has."""
        with suppress(DamagedError):
            return await self._read(f"SELECT {columns} FROM operations WHERE {where}", *values)
        rows, one = [], f"SELECT {columns} FROM operations WHERE id = ?"
        for row in await self._read(f"SELECT id FROM operations WHERE {where}", *values):
            try:
                rows += await self._read(one, *row)
            except DamagedError:
                self._note_unreadable(row[0], "its page of the file is damaged")
                rows.append(row)
        return rows

    def _operation(self, operation_id: str, sequence: int, state: bytes) -> Operation:
        with self._reading(operation_id):
            operation = read_operation(state)
            _check_row(operation, operation_id, sequence)
        return operation

    def _history(self, operation_id: str, sequence: int, *stored: bytes) -> History:
        with self._reading(operation_id):
            history = read_history(*stored)
            _check_row(history.operation, operation_id, sequence)
        return history

    @contextmanager
    def _reading(self, operation_id: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError) as cause:
            raise self._note_unreadable(operation_id, cause) from cause

    def _note_unreadable(self, operation_id: str, cause: object) -> UnreadableError:
        error = UnreadableError(operation_id, cause)
        if operation_id not in self.unreadable:
            log.warning("%s", error)
        self.unreadable[operation_id] = str(error)
        return error


def _check_row(operation: Operation, operation_id: str, sequence: int) -> None:
    # A change to such a row would lose its compare-and-set, and be tried again for ever.
    if (operation.id, operation.sequence) != (operation_id, sequence):
        raise ValueError("its state has another id or sequence than its row")


async def _readable(
    page: Callable[[str | None, int], Awaitable[list[Any]]], read: Callable[..., Found], limit: int
) -> list[Found]:
    """Reads on past the rows that it leaves out, since a short list tells a caller of the end."""
    found: list[Found] = []
    last_id = None
    while wanted := limit - len(found):
        rows = await page(last_id, wanted)
        for operation_id, *stored in rows:
            with suppress(UnreadableError):
                found += [read(operation_id, *stored)] if stored else []
        if len(rows) < wanted:
            break
        last_id = rows[-1][0]
    return found
