"""What happens to a ledger's files: moved while in use, inherited by a fork, searched for text."""

import asyncio
import os
import random
import subprocess
import sys
import time

import apsw
import pytest

from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.sqlite import erasing
from tests.support.engine_rig import Rig
from tests.support.gateway import COUNTERFOIL, running_gateway, text_of, write_config
from tests.support.postgres import sql
from tests.support.stored_operations import DONE, extend, started

CANARY = b"canary-in-a-long-argument "


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "ledger.db"


@pytest.fixture
async def rig(path):
    rig = Rig(str(path))
    yield rig
    await rig.close()


async def test_a_gateway_refuses_writes_once_its_ledger_is_deleted(desk, path, tmp_path):
    config = write_config(tmp_path / "mcp.json", {"desk": desk.entry})
    call = "create_ticket", {"title": "deleted"}
    async with running_gateway(config, path) as gateway:
        for file in path.parent.glob("ledger.db*"):
            file.rename(tmp_path / file.name) if file.is_dir() else file.unlink()
        assert "was deleted, moved or replaced" in text_of(await gateway.call(*call, key="k"))
    async with running_gateway(config, path) as gateway:
        await gateway.call(*call, key="k")
    assert len(desk.tickets("deleted")) == 1


@pytest.mark.parametrize("name", ["ledger.db", "ledger.db-wal", "ledger.db-shm", ""])
async def test_nothing_is_sent_until_a_moved_file_is_back(rig, path, tmp_path, name):
    node = await rig.node()
    os.utime(path.parent, (0, 0))  # Only in a directory that is long at rest are checks skipped.
    await node.engine.ledger.count()
    moved = (path.parent / name).rename(tmp_path / "moved")
    assert (await node.call(key="k")).verdict == "refused"
    assert rig.desk.received == []
    moved.rename(path.parent / name)
    assert (await rig.finished(node.call(key="k"))).operation.outcome == "executed"
    assert len(rig.desk.tickets) == 1


async def test_a_commit_fails_if_the_file_is_replaced_while_it_is_under_way(path):
    ledger, other = await open_ledger(path), apsw.Connection(str(path))
    other.execute("BEGIN IMMEDIATE")
    commit = asyncio.create_task(ledger.commit([started()]))
    await asyncio.sleep(0)
    path.unlink()
    path.touch()
    other.close()
    with pytest.raises(LedgerError, match="replaced"):
        await commit
    await ledger.close()


async def test_a_renamed_ledger_keeps_its_calls_and_no_new_one_shares_its_log(path):
    ledger, change = await open_ledger(path), started()
    await ledger.commit([change])
    renamed = path.rename(path.with_name("renamed.db"))
    with pytest.raises(LedgerError, match="another counterfoil still has it open"):
        await open_ledger(path)
    await ledger.close()
    for location, count in ((path, 0), (renamed, 1)):
        ledger = await open_ledger(location)
        assert (await ledger.count(), await ledger.check_storage()) == (count, [])
        await ledger.close()


async def test_nothing_is_sent_once_the_schema_is_dropped(postgres_url):
    rig = Rig(postgres_url)
    node = await rig.node()
    sql(postgres_url, "DROP SCHEMA counterfoil CASCADE")
    assert (await node.call(key="k")).verdict == "refused"
    assert rig.desk.received == []
    await rig.close()


FORKS_AND_DIES = """
import multiprocessing, os, sys, counterfoil

def work(started):
    started.set()
    os.read(0, 1)

def send() -> str:
    print("sent", flush=True)
    context = multiprocessing.get_context("fork")
    started = context.Event()
    context.Process(target=work, args=[started]).start()
    started.wait()
    os._exit(1)

with counterfoil.open_blocking(ledger=sys.argv[1], functions=[send]) as tools:
    try:
        tools.call("send")
    except counterfoil.HeldError as error:
        print(error.operation.outcome)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_does_not_keep_a_dead_owner_alive(path, tmp_path):
    (tmp_path / "program.py").write_text(FORKS_AND_DIES)
    command = [sys.executable, tmp_path / "program.py", path]
    # The worker lives until this pipe closes.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert (first.wait(), first.stdout.readline()) == (1, b"sent\n")
        assert subprocess.check_output(command, timeout=60) == b"unconfirmed\n"


async def store_a_long_text(ledger):
    noise = random.Random(0).randbytes(5000).hex().encode()  # PostgreSQL compresses what it can.
    text = b'"%b"' % CANARY.join([noise, noise[::-1], noise[:2000]])
    first = started(at=time.time() - 10 * 86400, payload=text)
    await ledger.commit([first])
    await ledger.commit([extend(first.operation, *DONE, payload=text)])


def has_the_text(directory):
    """Another process looks, since closing a file here would drop SQLite's locks on it."""
    return subprocess.run(["grep", "-rq", CANARY, directory]).returncode == 0


def prune(location, *options):
    words = ["ledger", "prune", "--older-than", "0s", "--ledger", location, *options]
    return subprocess.run([*COUNTERFOIL, *words], capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("options", [[], ["--payloads-only"]])
async def test_pruned_text_is_gone_from_a_ledger_in_use(path, options):
    ledger = await open_ledger(path)
    await ledger._writer.rows("PRAGMA secure_delete = FAST")  # As the release wrote it.
    await store_a_long_text(ledger)
    assert has_the_text(path.parent)
    assert prune(path, *options) == ""
    assert not has_the_text(path.parent)
    assert await ledger.commit([started()]) == [True]
    await ledger.close()


@pytest.mark.parametrize("step", ["prune", "expire_payloads"])
async def test_text_past_its_retention_is_gone_without_a_rewrite(path, step):
    ledger = await open_ledger(path)
    await store_a_long_text(ledger)
    assert await getattr(ledger, step)(time.time(), 10) == 1
    assert not has_the_text(path.parent)
    await ledger.close()


async def test_a_large_ledger_is_rewritten_only_when_nobody_else_uses_it(path, monkeypatch):
    monkeypatch.setattr(erasing, "MAX_BYTES_REWRITTEN_IN_USE", 0)
    ledger, gateway = await open_ledger(path), await open_ledger(path)
    assert "End the processes" in await ledger.erase_deleted()
    await gateway.close()
    assert await ledger.erase_deleted() is None
    await ledger.close()


async def test_pruned_text_is_gone_from_the_tables_files(postgres_server):
    postgres_url = postgres_server.new_database()

    def files_with_the_text():
        sql(postgres_url, "CHECKPOINT")
        return sql(postgres_url, FILES_WITH, CANARY)[0][0]

    ledger = await open_ledger(postgres_url)
    await store_a_long_text(ledger)
    await ledger.close()
    assert files_with_the_text() > 0
    assert prune(postgres_url, "--payloads-only") == ""
    assert files_with_the_text() == 0


FILES_WITH = """
    SELECT count(*) FROM pg_database, concat('base/', oid) AS directory, pg_ls_dir(directory) name
    WHERE datname = current_database()
    AND position(%s IN pg_read_binary_file(directory || '/' || name)) > 0
"""
