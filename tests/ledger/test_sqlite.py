"""Files that a ledger must refuse, and what only SQLite has to get right."""

import asyncio
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import apsw
import pytest

from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.sqlite import schema
from tests.support.stored_operations import started


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.db"


def sql(path, statement):
    connection = apsw.Connection(str(path))
    try:
        return connection.execute(statement).fetchall()
    finally:
        connection.close()


async def with_one_operation(path):
    ledger, change = await open_ledger(path), started()
    await ledger.commit([change])
    await ledger.close()
    return change.id


async def test_files_are_private_and_commits_are_synced(tmp_path):
    ledger = await open_ledger(tmp_path / "new" / "ledger.db")
    await ledger.commit([started()])
    files = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert len(files) == 6
    assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in files} == {0}
    settings = "SELECT * FROM pragma_synchronous, pragma_journal_mode"
    assert await ledger._writer.rows(settings) == [(2, "wal")]
    await ledger.close()


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
async def test_a_file_that_is_not_ours_is_refused_untouched(path, kind):
    if kind == "text":
        path.write_text("my notes\n" * 200)
    elif kind == "foreign":
        sql(path, "CREATE TABLE invoices (total)")
    else:
        await with_one_operation(path)
        sql(path, "PRAGMA user_version = 999")
    before = path.read_bytes(), sorted(path.parent.iterdir())
    with pytest.raises(LedgerError, match="left as it is"):
        await open_ledger(path)
    assert (path.read_bytes(), sorted(path.parent.iterdir())) == before


async def test_a_directory_or_an_unknown_address_is_refused(tmp_path):
    with pytest.raises(LedgerError, match="must be a writable file"):
        await open_ledger(tmp_path)
    with pytest.raises(LedgerError, match="cannot be a mysql:// address"):
        await open_ledger("mysql://user:secret@localhost/db")


IN_A_READ_ONLY_DIRECTORY = """
import asyncio, concurrent.futures.thread, os, sys
import counterfoil.ledger.sqlite
from counterfoil.ledger.opening import LedgerError, open_ledger
if os.geteuid() == 0:
    os.setuid(65534)  # No permission stops root.
try:
    asyncio.run(open_ledger(sys.argv[1]))
except LedgerError as error:
    print(error)
"""


@pytest.mark.parametrize("exists", [False, True])
async def test_a_read_only_directory_is_refused(exists):
    directory = Path(tempfile.mkdtemp())
    path = directory / "ledger.db"
    try:
        if exists:
            await with_one_operation(path)
            path.chmod(0o444)
        directory.chmod(0o555)
        command = [sys.executable, "-c", IN_A_READ_ONLY_DIRECTORY, path]
        said = subprocess.check_output(command, text=True)
        assert str(path) in said
        assert "Permission denied" in said or "writable" in said
    finally:
        directory.chmod(0o700)
        shutil.rmtree(directory)


async def test_a_full_disk_refuses_the_batch_and_damages_nothing(path):
    first = await with_one_operation(path)
    ledger = await open_ledger(path)
    await ledger._writer.rows("PRAGMA max_page_count = 40")
    changes = [started(payload=b'"%b"' % (b"x" * 4000)) for _ in range(100)]
    with pytest.raises(LedgerError, match="disk is full"):
        await ledger.commit(changes)
    assert [each.operation.id for each in await ledger.histories("", 10)] == [first]
    await ledger._writer.rows("PRAGMA max_page_count = 100000")
    assert all(await ledger.commit(changes))
    assert await ledger.check_storage() == []
    await ledger.close()


async def test_another_writers_lock_stalls_neither_the_loop_nor_reads(path):
    first = await with_one_operation(path)
    ledger, other = await open_ledger(path), apsw.Connection(str(path))
    other.execute("BEGIN IMMEDIATE")
    commit = asyncio.create_task(ledger.commit([started()]))
    assert await ledger.get(first) is not None
    assert not commit.done()
    other.close()
    assert await commit == [True]
    await ledger.close()


@pytest.mark.parametrize("works", [True, False])
async def test_a_migration_applies_whole_or_not_at_all(path, monkeypatch, works):
    first = await with_one_operation(path)
    step = "CREATE TABLE later (x);" + ("" if works else "SELECT * FROM missing")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, step))
        opened = await asyncio.gather(
            *(open_ledger(path) for _ in range(3)), return_exceptions=True
        )
        for ledger in opened:
            if works:
                assert await ledger.get(first) is not None
                await ledger.close()
            else:
                assert isinstance(ledger, LedgerError)
    assert sql(path, "PRAGMA user_version") == [(len(schema.MIGRATIONS) + works,)]
    assert len(sql(path, "SELECT 1 FROM sqlite_schema WHERE name = 'later'")) == works


HOLD_THE_LEDGER = """
import asyncio, sys
from counterfoil.ledger.opening import open_ledger
async def main():
    print((await open_ledger(sys.argv[1])).owner, flush=True)
    sys.stdin.read()
asyncio.run(main())
"""


async def test_a_killed_owner_is_dead_by_any_path_to_the_file(path, tmp_path):
    ledger = await open_ledger(path)
    (tmp_path / "link.db").symlink_to(path)
    command = [sys.executable, "-c", HOLD_THE_LEDGER, tmp_path / "link.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        owner = process.stdout.readline().decode().strip()
        assert await ledger.is_alive(owner)
        process.kill()
    assert not await ledger.is_alive(owner)
    await ledger.close()
