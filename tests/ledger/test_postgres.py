"""Leases, restarts and refusals that only PostgreSQL has."""

import asyncio
from contextlib import closing

import psycopg
import pytest

from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.postgres import database, schema
from tests.support.engine_rig import Rig, until
from tests.support.postgres import PostgresServer, sql
from tests.support.programs import postgres_directory
from tests.support.stored_operations import started


async def test_nodes_that_start_together_migrate_once(postgres_url, monkeypatch):
    later = (*schema.MIGRATIONS, "CREATE TABLE counterfoil.later (x integer)")
    for migrations in (schema.MIGRATIONS, later):
        monkeypatch.setattr(schema, "MIGRATIONS", migrations)
        ledgers = await asyncio.gather(*(open_ledger(postgres_url) for _ in range(5)))
        assert len({ledger.owner for ledger in ledgers}) == 5
        await asyncio.gather(*(ledger.close() for ledger in ledgers))
        assert sql(postgres_url, "SELECT version FROM counterfoil.format") == [(len(migrations),)]


async def test_a_newer_format_and_a_foreign_schema_are_refused(postgres_url):
    await (await open_ledger(postgres_url)).close()
    sql(postgres_url, "UPDATE counterfoil.format SET version = 99")
    with pytest.raises(LedgerError, match="format 99, which is newer"):
        await open_ledger(postgres_url)
    sql(postgres_url, "DROP TABLE counterfoil.format")
    with pytest.raises(LedgerError, match="is not a ledger"):
        await open_ledger(postgres_url)


@pytest.mark.parametrize("password", ["canary", "a@canary", "canary%zz", "x/canary"])
async def test_no_error_shows_the_password(postgres_server, password):
    url = f"postgresql://nobody:{password}@127.0.0.1:{postgres_server.port}/missing"
    with pytest.raises(LedgerError) as raised:
        await open_ledger(url)
    assert "canary" not in str(raised.value)
    assert raised.value.__cause__ is None


def database_in(server, encoding):
    name = encoding.lower()
    options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
    sql(server.url("postgres"), f"CREATE DATABASE {name} {options}")
    return server.url(name)


async def test_a_database_without_an_encoding_holds_any_name(postgres_server):
    ledger = await open_ledger(database_in(postgres_server, "SQL_ASCII"))
    assert await ledger.commit([started(tool="買う")]) == [True]
    assert [each.tool for each in await ledger.select(Query(text="買"))] == ["買う"]
    await ledger.close()


async def test_a_database_that_cannot_hold_every_name_is_refused(postgres_server):
    with pytest.raises(LedgerError, match="has the encoding LATIN1"):
        await open_ledger(database_in(postgres_server, "LATIN1"))


async def test_a_node_whose_lease_has_ended_sends_nothing_under_it(postgres_url):
    rig = Rig(postgres_url)
    node = await rig.node()
    owner = node.ledger.owner
    node.ledger.open.clear()
    call = node.call()
    await node.ledger.reached.wait()
    sql(postgres_url, "UPDATE counterfoil.owners SET lease_ends = now()")
    node.ledger.open.set()
    assert (await call).operation.outcome == "not_executed"
    assert rig.desk.received == []

    await until(lambda: node.ledger.owner != owner)
    assert not await node.ledger.is_alive(owner)
    assert (await rig.finished(node.call())).operation.outcome == "executed"
    await rig.close()


async def test_a_database_crash_causes_no_duplicate_and_no_false_outcome():
    with PostgresServer(postgres_directory()) as server:
        rig = Rig(server.new_database())
        node = await rig.node()
        call = node.call(key="k")
        arrival = await rig.arrival()
        server.stop()
        arrival.finish()
        assert (await call).recorded is False
        server.start()

        async def stored():
            try:
                return (await node.operations())[0].outcome == "executed"
            except LedgerError:
                return False

        await until(stored)
        assert (await node.call(key="k")).verdict == "replayed"
        assert len(rig.desk.received) == 1
        await rig.close()


async def test_a_commit_that_waits_for_a_missing_standby_is_of_unknown_fate(monkeypatch):
    async def require_standby(name):
        sql(url, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        sql(url, "SELECT pg_reload_conf()")
        await until(lambda: commits_wait() == bool(name))

    def commits_wait():
        with closing(psycopg.connect(url)) as probe:
            probe.pgconn.send_query(b"INSERT INTO probes VALUES (1)")
            while probe.pgconn.is_busy():
                if sql(url, waiting + " AND pid = %s", probe.info.backend_pid):
                    probe.cancel()
                    return True
                probe.pgconn.consume_input()
        return False

    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with PostgresServer(postgres_directory()) as server:
        rig = Rig(url := server.new_database())
        sql(url, "CREATE TABLE probes (x integer)")
        node = await rig.node()
        call = node.call("sent", key="sent")
        arrival = await rig.arrival()
        await require_standby("missing")
        with monkeypatch.context() as patch:
            patch.setattr(database, "_ANSWER_TIMEOUT_S", 0.5)
            arrival.finish()
            assert (await call).recorded is False
            assert (await node.call("refused", key="refused")).verdict == "refused"
            with pytest.raises(LedgerError, match=r"not known what it stored.*standbys"):
                await open_ledger(url)
            assert len(rig.desk.received) == 1
        await require_standby("")
        assert (await node.call("sent", key="sent")).verdict == "replayed"
        assert (await rig.finished(node.call("refused", key="refused"))).recorded
        assert [ticket["title"] for ticket in rig.desk.tickets] == ["sent", "refused"]
        await rig.close()
