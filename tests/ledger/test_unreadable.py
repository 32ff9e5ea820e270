"""One record that is damaged, or that a newer release wrote, affects no other."""

import json
import subprocess
from contextlib import closing

import apsw
import pytest

from counterfoil.ledger.abbreviations import spelled_out
from counterfoil.ledger.interface import Query, UnreadableError
from counterfoil.ledger.opening import is_postgres, open_ledger
from tests.support import postgres
from tests.support.engine_rig import Rig
from tests.support.gateway import COUNTERFOIL
from tests.support.stored_operations import LOST, extend, started


def sql(location, statement, *values):
    if is_postgres(location):
        statement = statement.replace("?", "%s").replace("operations", "counterfoil.operations")
        return postgres.sql(location, statement, *values)
    with closing(apsw.Connection(location)) as connection:
        connection.set_busy_timeout(60_000)
        return connection.execute(statement, values).fetchall()


def stored(location, operation_id, column):
    if column in ("state", "evidence") and not is_postgres(location):
        column = spelled_out(column)
    return sql(location, f"SELECT {column} FROM operations WHERE id = ?", operation_id)[0][0]


def rewrite(location, operation_id, **changes):
    """Change columns of one row, each by a function of its value, in one statement."""
    values = [change(stored(location, operation_id, column)) for column, change in changes.items()]
    columns = ", ".join(f"{column} = ?" for column in changes)
    sql(location, f"UPDATE operations SET {columns} WHERE id = ?", *values, operation_id)


def cut(data):
    return data[:-9]


def one_more(sequence):
    return sequence + 1


def with_fields(**fields):
    def change(state):
        old = json.loads(state)
        new = {name: new(old[name]) if callable(new) else new for name, new in fields.items()}
        return json.dumps(old | new).encode()

    return change


NEWER_KIND = {
    "evidence": lambda evidence: evidence + b'{"kind": "added_later", "at": 0},',
    "sequence": one_more,
    "state": with_fields(sequence=one_more),
}
FAULTS = {
    "a cut state": {"state": cut},
    "cut evidence": {"evidence": cut},
    "cut payloads": {"payloads": cut},
    "a sequence out of step": {"sequence": one_more},
    "a newer value": {"state": with_fields(awaiting="payment")},
    "a newer kind": NEWER_KIND,
}


@pytest.fixture
async def rig(ledger_location):
    rig = Rig(ledger_location)
    yield rig
    await rig.close()


@pytest.fixture
async def ids(ledger_location):
    """Five unconfirmed operations, oldest first."""
    ledger = await open_ledger(ledger_location)
    changes = [started(payload=b'{"title":"a ticket"}') for _ in range(5)]
    await ledger.commit(changes)
    await ledger.commit([extend(change.operation, *LOST) for change in changes])
    await ledger.close()
    return sorted(change.id for change in changes)


def run(location, *words, status=0):
    command = [*COUNTERFOIL, *map(str, words), "--ledger", str(location)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_running_calls_record_stops_no_other_call(rig, fault):
    node = await rig.node()
    first, first_arrival = node.call("first", key="first"), await rig.arrival()
    second, second_arrival = node.call("second", key="second"), await rig.arrival()
    operation = (await node.operations())[0]
    # Another process has added to it, so our next change loses its race and reads the record.
    rewrite(rig.location, operation.id, **NEWER_KIND)
    rewrite(rig.location, operation.id, **FAULTS[fault])
    first_arrival.finish()
    second_arrival.finish()
    assert (await first).recorded is (fault in ("cut payloads", "a newer kind"))
    assert (await second).recorded
    assert (await rig.finished(node.call("third"))).recorded
    await node.call("first", key="first")
    assert [ticket["title"] for ticket in rig.desk.tickets] == ["first", "second", "third"]


async def test_a_dead_owners_other_calls_are_recovered(rig):
    node = await rig.node()
    for title in ("first", "second"):
        node.call(title)
        await rig.arrival()
    damaged, sound = await node.operations()
    await node.crash()
    rewrite(rig.location, damaged.id, state=cut)
    (recovered,) = await (await rig.node()).operations()
    assert (recovered.id, recovered.outcome) == (sound.id, "unconfirmed")


async def test_newer_fields_outlast_a_repeat_and_a_move(rig, tmp_path):
    node = await rig.node()
    operation = (await rig.lost_after_commit(node.call())).operation
    await node.operations()
    added = {"amount": 2**70, "tags": ["é"]}
    rewrite(
        rig.location,
        operation.id,
        state=with_fields(added_later=added),
        evidence=lambda evidence: evidence.replace(b"{", b'{"added_later":1,', 1),
    )
    assert (await node.call()).verdict == "held"
    await node.recorded("held")
    moved = str(tmp_path / "moved.db")
    run(rig.location, "ledger", "export", tmp_path / "export.jsonl")
    run(moved, "ledger", "import", tmp_path / "export.jsonl")
    for location in (rig.location, moved):
        assert json.loads(stored(location, operation.id, "state"))["added_later"] == added
        assert stored(location, operation.id, "evidence").startswith(b'{"added_later":1,')


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_listing_fills_its_page_past_unreadable_records(ledger_location, ids, fault):
    for operation_id in ids[1:4]:
        rewrite(ledger_location, operation_id, **FAULTS[fault])
    ledger = await open_ledger(ledger_location)
    assert [each.operation.id for each in await ledger.histories("", 2)] == [ids[0], ids[4]]
    assert list(ledger.unreadable) == ids[1:4]
    newest = await ledger.select_histories(Query(limit=2))
    assert [each.operation.id for each in newest] == [ids[4], ids[0]]
    with pytest.raises(UnreadableError, match=ids[1]):
        await ledger.history(ids[1])
    await ledger.close()


def test_commands_name_a_damaged_record_and_go_on(ledger_location, ids, tmp_path):
    damaged = ids.pop(2)
    rewrite(ledger_location, damaged, state=cut)
    rewrite(ledger_location, ids[3], state=with_fields(outcome="executed"))
    naming = f"Operation {damaged} cannot be read"

    listed = run(ledger_location, "ops", "list", "--json")
    assert [each["id"] for each in json.loads(listed.stdout)] == ids[::-1]
    assert listed.stderr.count(naming) == 1
    shown = run(ledger_location, "ops", "show", damaged, status=1)
    assert f"Error: {naming}" in shown.stderr

    verified = run(ledger_location, "ledger", "verify", status=1)
    assert (verified.stdout + verified.stderr).count(naming) == 1
    assert f"{ids[3]}: it is stored as executed" in verified.stdout
    assert verified.stdout.endswith("Checked 5 operations: 2 faults.\n")

    exported = run(ledger_location, "ledger", "export", tmp_path / "export.jsonl", status=1)
    assert exported.stderr.count(naming) == 1
    imported = run(tmp_path / "new.db", "ledger", "import", tmp_path / "export.jsonl")
    assert imported.stdout.startswith("Imported 4 of 4.")


async def test_commands_go_on_past_a_damaged_page(tmp_path):
    ledger = await open_ledger(path := tmp_path / "ledger.db")
    changes = [started(payload=b'"ticket %d%b"' % (n, b"." * 3000)) for n in range(5)]
    await ledger.commit(changes)
    await ledger.commit([extend(change.operation, *LOST) for change in changes])
    await ledger.close()
    ((page_size,),) = sql(str(path), "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek(file.read().index(b"ticket 2") // page_size * page_size)
        file.write(b"\xff" * page_size)
    naming = f"Operation {changes.pop(2).id} cannot be read"

    for only in ([], ["--outcome", "unconfirmed"]):
        listed = run(path, "ops", "list", "--json", *only)
        assert {each["id"] for each in json.loads(listed.stdout)} == {each.id for each in changes}
        assert naming in listed.stderr
    assert naming in run(path, "ledger", "verify", status=1).stdout
    run(path, "ledger", "export", tmp_path / "export.jsonl", status=1)
    imported = run(tmp_path / "new.db", "ledger", "import", tmp_path / "export.jsonl")
    assert imported.stdout.startswith("Imported 4 of 4.")
