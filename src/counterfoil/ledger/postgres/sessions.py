"""Sessions in PostgreSQL."""

from collections.abc import Sequence

from counterfoil.ledger.postgres.database import Database
from counterfoil.ledger.sessions import SessionStore

_APPEND = """
    WITH owned AS (
        UPDATE counterfoil.sessions SET modified_at = %s WHERE id = %s AND owner = %s RETURNING id
    ), added AS (
        INSERT INTO counterfoil.session_events (session_id, event)
        SELECT id, event FROM owned, unnest(%s::bytea[]) WITH ORDINALITY AS given (event, place)
        ORDER BY place
    )
    SELECT 1 FROM owned
"""


class PostgresSessions(SessionStore):
    def __init__(self, database: Database) -> None:
        # Text is kept as bytes, since PostgreSQL's own text cannot hold a NUL.
        super().__init__(
            lambda sql, *values: database.read(sql.replace("?", "%s"), *values),
            lambda sql, *values: database.write(sql.replace("?", "%s"), *values),
            str.encode,
        )

    async def append(self, session_id: str, owner: str, events: Sequence[bytes], at: float) -> bool:
        return bool(await self._write(_APPEND, at, session_id.encode(), owner, [*events]))
