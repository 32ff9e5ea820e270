import asyncio
import subprocess
import sys
import time
from pathlib import Path

import apsw
import pytest

from counterfoil.ledger.opening import open_ledger
from tests.support.stored_operations import DONE, LOST, extend, started


def counterfoil(*arguments, status=0, **options):
    command = [sys.executable, "-m", "counterfoil", "ledger", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def fill(location):
    async def run():
        ledger = await open_ledger(location)
        for facts in (DONE, LOST):
            change = started(at=time.time() - 10 * 86400, payload='{"t":"é"}'.encode())
            await ledger.commit([change])
            await ledger.commit([extend(change.operation, *facts)])
        await ledger.close()

    asyncio.run(run())


def test_a_backup_keeps_what_pruning_takes(ledger_location, tmp_path):
    fill(ledger_location)
    copy = tmp_path / "copy.db"
    counterfoil("backup", copy, "--ledger", ledger_location)
    assert copy.stat().st_mode & 0o077 == 0
    assert "exists" in counterfoil("backup", copy, "--ledger", ledger_location, status=1)
    pruned = counterfoil("prune", "--older-than", "7d", "--ledger", ledger_location)
    assert pruned == "Deleted 1 operation. The ledger holds 1.\n"
    assert counterfoil("verify", "--ledger", copy) == "Checked 2 operations: no faults.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_export_moves_to_postgres_however_it_was_saved(tmp_path, postgres_url, encoding):
    fill(tmp_path / "ledger.db")
    text = counterfoil("export", "--ledger", tmp_path / "ledger.db")
    (tmp_path / "export.jsonl").write_text(text, encoding=encoding, newline="\r\n")
    counterfoil("import", tmp_path / "export.jsonl", "--ledger", postgres_url)
    counterfoil("export", tmp_path / "again.jsonl", "--ledger", postgres_url)
    assert (tmp_path / "again.jsonl").read_text(encoding="utf-8") == text


def test_a_cut_export_stores_nothing(tmp_path):
    fill(tmp_path / "ledger.db")
    lines = counterfoil("export", "--ledger", tmp_path / "ledger.db").splitlines(keepends=True)
    (tmp_path / "cut.jsonl").write_text("".join(lines[:-1]), encoding="utf-8")
    said = counterfoil("import", tmp_path / "cut.jsonl", "--ledger", tmp_path / "new.db", status=1)
    assert "cut short" in said
    assert not (tmp_path / "new.db").exists()


def test_verify_names_a_changed_outcome(tmp_path):
    fill(tmp_path / "ledger.db")
    connection = apsw.Connection(str(tmp_path / "ledger.db"))
    forged = "CAST(replace(state, 'unconfirmed', 'executed') AS BLOB)"
    connection.execute(f"UPDATE operations SET state = {forged}")
    connection.close()
    said = counterfoil("verify", "--ledger", tmp_path / "ledger.db", status=1)
    assert "stored as executed, but its evidence makes it unconfirmed" in said


def test_verify_shows_its_faults_before_a_record_that_cannot_be_read(tmp_path):
    fill(tmp_path / "ledger.db")
    connection = apsw.Connection(str(tmp_path / "ledger.db"))
    connection.execute(
        "UPDATE operations SET evidence = x'7b2c'; PRAGMA writable_schema = ON;"
        "UPDATE sqlite_schema SET sql = replace(sql, '(id)', '(tool)') WHERE name = 'with_payloads'"
    )
    connection.close()
    said = counterfoil("verify", "--ledger", tmp_path / "ledger.db", status=1)
    assert "missing from index with_payloads" in said
    assert "cannot be read" in said


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_an_import_reads_a_pipe(tmp_path, name):
    fill(tmp_path / "ledger.db")
    text = counterfoil("export", "--ledger", tmp_path / "ledger.db")
    into = ("import", name, "--ledger", tmp_path / "new.db")
    assert counterfoil(*into, input=text) == "Imported 2 of 2. The ledger had 0 already.\n"
    assert counterfoil("export", "--ledger", tmp_path / "new.db") == text
    said = counterfoil(*into, input=text.replace('"kind":"lost"', '"kind":"found"'), status=1)
    assert "differs from the ledger's" in said


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("group", ["ledger", "ops"])
def test_an_export_to_a_full_disk_says_so(tmp_path, group):
    fill(tmp_path / "ledger.db")
    command = [sys.executable, "-m", "counterfoil", group, "export", "--ledger", "ledger.db"]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "incomplete" in done.stderr


def test_an_empty_option_does_not_mean_the_default_ledger(tmp_path, monkeypatch):
    fill(tmp_path / "ledger.db")
    monkeypatch.setenv("COUNTERFOIL_LEDGER", str(tmp_path / "ledger.db"))
    assert "it is empty" in counterfoil("prune", "--older-than", "1d", "--ledger", "", status=2)
    assert "Checked 2 " in counterfoil("verify")


INTERRUPTED_CHECK = """
import signal
from counterfoil.cli import main
from counterfoil.ledger.sqlite import SqliteLedger

async def check_storage(ledger):
    endless = "WITH n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
    checking = ledger._reader.run(lambda connection: connection.execute(endless))
    signal.raise_signal(signal.SIGINT)
    await checking

SqliteLedger.check_storage = check_storage
main()
"""


def test_an_interrupt_does_not_wait_for_a_long_statement(tmp_path):
    fill(tmp_path / "ledger.db")
    command = [sys.executable, "-c", INTERRUPTED_CHECK, "ledger", "verify", "--ledger", "ledger.db"]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == 130
