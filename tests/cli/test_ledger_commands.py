import asyncio
import subprocess
import sys
import time

import apsw
import pytest

from counterfoil.ledger.opening import open_ledger
from tests.support.stored_operations import DONE, LOST, extend, started


def counterfoil(*arguments, status=0):
    command = [sys.executable, "-m", "counterfoil", "ledger", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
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
    assert pruned == "Deleted 1 operations. The ledger holds 1.\n"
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
