"""The PostgreSQL format. It lives in the schema `counterfoil`, with its count of migrations."""

from collections.abc import Sequence
from typing import Any, LiteralString

from psycopg import AsyncConnection

from counterfoil.ledger.interface import LedgerError, newer_format

_MIGRATION_LOCK = int.from_bytes(b"CFOL")

# A released migration is never edited: add the next one.
MIGRATIONS: Sequence[LiteralString] = (
    """
    CREATE TABLE counterfoil.format (version integer NOT NULL);
    INSERT INTO counterfoil.format VALUES (0);

    -- A process is a new owner, with a new epoch, each time that it takes a lease.
    CREATE SEQUENCE counterfoil.epochs;
    CREATE TABLE counterfoil.owners (id text PRIMARY KEY, lease_ends timestamptz NOT NULL);

    CREATE TABLE counterfoil.operations (
        id          text COLLATE "C" PRIMARY KEY,
        server      text NOT NULL,
        tool        text NOT NULL,
        principal   text NOT NULL,
        scope       text NOT NULL,
        sequence    integer NOT NULL,
        outcome     text NOT NULL,
        outcome_at  double precision NOT NULL,
        owner       text,
        attention   boolean NOT NULL,
        interrupted boolean NOT NULL,
        guard       text COLLATE "C",
        guard_slot  text COLLATE "C",
        key         text COLLATE "C",
        state       bytea NOT NULL,
        evidence    bytea NOT NULL,
        payloads    bytea
    );
    CREATE UNIQUE INDEX by_guard ON counterfoil.operations (guard, guard_slot)
        WHERE guard IS NOT NULL;
    CREATE UNIQUE INDEX by_key ON counterfoil.operations (key) WHERE key IS NOT NULL;
    CREATE INDEX by_outcome ON counterfoil.operations (outcome, id) WHERE outcome <> 'executed';
    CREATE INDEX needing_attention ON counterfoil.operations (id) WHERE attention;
    CREATE INDEX interrupted_by_principal ON counterfoil.operations (principal, id)
        WHERE interrupted;
    CREATE INDEX with_payloads ON counterfoil.operations (id) WHERE payloads IS NOT NULL;

    CREATE TYPE counterfoil.change AS (
        id text, expected_sequence integer, sequence integer, outcome text,
        outcome_at double precision, owner text, attention boolean, interrupted boolean,
        guard text, guard_slot text, key text, state text, evidence text, payloads text,
        server text, tool text, principal text, scope text
    );

    -- One call is one transaction and one round trip, so a frozen node never holds a lock.
    -- A plan made while the table was empty would go on scanning it, hence enable_seqscan.
    CREATE FUNCTION counterfoil.apply(changes json) RETURNS boolean[]
    LANGUAGE plpgsql SET enable_seqscan = off AS $$
    DECLARE
        c counterfoil.change;
        applied boolean[] := '{}';
    BEGIN
        FOR c IN SELECT * FROM json_populate_recordset(NULL::counterfoil.change, changes) LOOP
            IF c.expected_sequence = 0 THEN
                INSERT INTO counterfoil.operations
                SELECT c.id, c.server, c.tool, c.principal, c.scope, c.sequence, c.outcome,
                       c.outcome_at, c.owner, c.attention, c.interrupted, c.guard, c.guard_slot,
                       c.key, decode(c.state, 'base64'), decode(c.evidence, 'base64'),
                       decode(nullif(c.payloads, ''), 'base64')
                WHERE c.guard_slot IS DISTINCT FROM '' OR NOT EXISTS (
                    SELECT FROM counterfoil.operations o WHERE o.guard = c.guard COLLATE "C"
                )
                ON CONFLICT DO NOTHING;
            ELSE
                UPDATE counterfoil.operations o
                SET sequence = c.sequence, outcome = c.outcome, outcome_at = c.outcome_at,
                    owner = c.owner, attention = c.attention, interrupted = c.interrupted,
                    guard = c.guard, guard_slot = c.guard_slot, key = c.key,
                    state = decode(c.state, 'base64'),
                    evidence = o.evidence || decode(c.evidence, 'base64'),
                    payloads = CASE WHEN c.payloads = '' THEN o.payloads
                               ELSE coalesce(o.payloads, '') || decode(c.payloads, 'base64') END
                WHERE o.id = c.id COLLATE "C" AND o.sequence = c.expected_sequence;
            END IF;
            applied := applied || FOUND;
        END LOOP;
        RETURN applied;
    END $$;

    CREATE TABLE counterfoil.notes (name text PRIMARY KEY, text text NOT NULL);

    CREATE TABLE counterfoil.sessions (
        id          bytea PRIMARY KEY,  -- clients choose it, and text cannot hold a NUL
        created_at  double precision NOT NULL,
        modified_at double precision NOT NULL,
        owner       text,
        summary     bytea,
        settings    bytea NOT NULL
    );
    CREATE TABLE counterfoil.session_events (
        session_id  bytea NOT NULL REFERENCES counterfoil.sessions ON DELETE CASCADE,
        position    bigint GENERATED ALWAYS AS IDENTITY,
        event       bytea NOT NULL,
        PRIMARY KEY (session_id, position)
    );
    """,
)


async def migrate(connection: AsyncConnection[Any], location: str, *, create: bool) -> None:
    """Bring the schema up to date in one transaction. Nodes that start together take turns."""
    version = await _format_version(connection, location)
    if version is None and not create:
        raise LedgerError(f"There is no ledger in {location}. `serve` makes one; or name another.")
    if version == len(MIGRATIONS):
        return
    async with connection.transaction():
        await connection.execute("SET LOCAL statement_timeout = 0")
        # A missing standby would hang this commit. The lease waits for it next, with a time limit.
        await connection.execute("SET LOCAL synchronous_commit = local")
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '15s'")
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        version = await _format_version(connection, location)
        exists = await connection.execute("SELECT FROM pg_namespace WHERE nspname = 'counterfoil'")
        # IF NOT EXISTS would need the right to create it even when it does.
        if not exists.rowcount:
            await connection.execute("CREATE SCHEMA counterfoil")
        for migration in MIGRATIONS[version or 0 :]:
            await connection.execute(migration)
        await connection.execute("UPDATE counterfoil.format SET version = %s", [len(MIGRATIONS)])


async def _format_version(connection: AsyncConnection[Any], location: str) -> int | None:
    cursor = await connection.execute(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'counterfoil'"
    )
    tables = {name for (name,) in await cursor.fetchall()}
    if not tables:
        return None
    if "format" not in tables:
        raise LedgerError(
            f"The schema 'counterfoil' in {location} holds other tables, and is not a ledger."
            " It was left as it is. Name another database."
        )
    cursor = await connection.execute("SELECT version FROM counterfoil.format")
    version = int((await cursor.fetchall())[0][0])
    if version > len(MIGRATIONS):
        raise newer_format(location, version, len(MIGRATIONS))
    return version
