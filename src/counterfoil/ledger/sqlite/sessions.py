"""Sessions in SQLite."""

from collections.abc import Sequence

import apsw

from counterfoil.ledger.sessions import SessionStore
from counterfoil.ledger.sqlite.database import Worker


class SqliteSessions(SessionStore):
    def __init__(self, reader: Worker, writer: Worker) -> None:
        super().__init__(reader.rows, writer.rows, str)
        self._writer = writer

    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        rows = [(session_id, event) for event in events]

        def write(connection: apsw.Connection) -> bool:
            with connection:
                touch = "UPDATE sessions SET modified_at = ? WHERE id = ? AND owner = ?"
                connection.execute(touch, (at, session_id, owner))
                if not connection.changes():
                    return False
                insert = "INSERT INTO session_events (session_id, event) VALUES (?, ?)"
                connection.executemany(insert, rows)
            return True

        return await self._writer.run(write)
