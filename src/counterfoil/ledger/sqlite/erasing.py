"""Removes the last traces of deleted text from a ledger's files.

SQLite zeroes what we delete, but the write-ahead log still holds the pages as they were. The
release did not zero long texts, so a ledger that it has used needs a rewrite too.
"""

import apsw

from counterfoil.ledger.pruning import MAX_BYTES_REWRITTEN_IN_USE
from counterfoil.ledger.sqlite.database import LOCK_TIMEOUT_S, wait_for_locks

_BYTES_IN_USE = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


def empty_log(connection: apsw.Connection, patience_s: float) -> bool:
    """False if another process was reading. Nobody can write while this waits for it."""
    wait_for_locks(connection, patience_s)
    try:
        is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").get
    finally:
        wait_for_locks(connection, LOCK_TIMEOUT_S)
    return not is_busy


def rewrite(connection: apsw.Connection, *, alone: bool) -> bool:
    """False if it would keep other processes from writing for too long."""
    may_rewrite = alone or connection.execute(_BYTES_IN_USE).get <= MAX_BYTES_REWRITTEN_IN_USE
    if may_rewrite:
        connection.execute("VACUUM")
    return empty_log(connection, LOCK_TIMEOUT_S / 4) and may_rewrite
