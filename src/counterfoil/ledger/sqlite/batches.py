"""Applies a batch of changes as one SQL statement.

A statement runs without the GIL. One for each change would have the writer thread win the GIL back
from the busy event loop each time, so the batch goes to a view whose triggers do the work.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import apsw
from msgspec.structs import astuple

from counterfoil.ledger.abbreviations import abbreviated
from counterfoil.ledger.interface import Change

# Each size is a prepared statement, and they must all fit the connection's cache.
_MAX_CHANGES_A_STATEMENT = 64

# A `Change`'s fields in their order, with four of its operation's in place of the last.
_COLUMNS = (
    "id, expected, sequence, outcome, outcome_at, owner, attention, interrupted, guard, guard_slot,"
    " key, state, evidence, payloads, server, tool, principal, scope"
)
_WIDTH = _COLUMNS.count(",") + 1


def _setup(state: str, evidence: str) -> str:
    """The view and its triggers, given SQL for what is stored in those two columns."""
    # An UPDATE rewrites the index of each column that it sets, changed or not, so there are two.
    update = f"""
    UPDATE OR IGNORE operations
    SET sequence = new.sequence, outcome = new.outcome, outcome_at = new.outcome_at,
        owner = new.owner, attention = new.attention, interrupted = new.interrupted,
        guard = new.guard, guard_slot = new.guard_slot, key = new.key, state = {state},
        evidence = CAST(evidence || {evidence} AS BLOB)"""
    if_unchanged = """
    WHERE id = new.id AND sequence = new.expected;
    SELECT skipped(new.id) WHERE changes() = 0;"""
    return f"""
CREATE TEMP VIEW batch ({_COLUMNS}) AS VALUES ({", ".join(["NULL"] * _WIDTH)});

CREATE TEMP TRIGGER create_operation INSTEAD OF INSERT ON batch WHEN new.expected = 0 BEGIN
    -- A null id makes it skip the row. INSERT ... SELECT would go through a temporary table.
    INSERT OR IGNORE INTO operations VALUES (
        iif(new.guard_slot = '' AND EXISTS (SELECT 1 FROM operations WHERE guard = new.guard),
            NULL, new.id),
        new.server, new.tool, new.principal, new.scope, new.sequence, new.outcome,
        new.outcome_at, new.owner, new.attention, new.interrupted, new.guard, new.guard_slot,
        new.key, {state}, {evidence}, nullif(new.payloads, x'')
    );
    SELECT skipped(new.id) WHERE changes() = 0;
END;

CREATE TEMP TRIGGER add_evidence INSTEAD OF INSERT ON batch
WHEN new.expected > 0 AND new.payloads = x'' BEGIN {update} {if_unchanged} END;

CREATE TEMP TRIGGER add_evidence_and_payloads INSTEAD OF INSERT ON batch
WHEN new.expected > 0 AND new.payloads <> x'' BEGIN
    {update}, payloads = CAST(coalesce(payloads, x'') || new.payloads AS BLOB) {if_unchanged}
END;
"""


class BatchWriter:
    """Belongs to the writing connection and its thread."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._skipped: set[Any] = set()
        connection.create_scalar_function("skipped", lambda *ids: self._skipped.update(ids), 1)
        if connection.pragma("user_version") == 1:  # The release may be reading it.
            connection.execute(_setup("new.state", "new.evidence"))
        else:
            connection.execute(_setup(abbreviated("state"), abbreviated("evidence")))

    def write(self, changes: Sequence[Change]) -> list[bool]:
        self._skipped.clear()
        if len(changes) <= _MAX_CHANGES_A_STATEMENT:
            self._execute(changes)
        else:
            with self._connection:
                for start in range(0, len(changes), _MAX_CHANGES_A_STATEMENT):
                    self._execute(changes[start : start + _MAX_CHANGES_A_STATEMENT])
        return [change.id not in self._skipped for change in changes]

    def _execute(self, changes: Sequence[Change]) -> None:
        values: list[Any] = []
        for change in changes:
            operation = change.operation
            values += astuple(change)[:-1]
            values += operation.server, operation.tool, operation.principal, operation.scope
        if values:
            self._connection.execute(_statement(len(changes)), values)


@cache
def _statement(rows: int) -> str:
    return "INSERT INTO batch VALUES " + ",".join([f"({','.join('?' * _WIDTH)})"] * rows)
