"""SQLite's format 2 stores less, and gives back the same JSON."""

import shutil
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from counterfoil.ledger.abbreviations import spelled_out
from counterfoil.ledger.interface import Query
from counterfoil.ledger.opening import open_ledger
from tests.released.project import DATA
from tests.support.gateway import running_gateway, write_config
from tests.support.stored_operations import DONE, extend, started

AS_JSON = f"{spelled_out('state')}, {spelled_out('evidence')}"
CONTROL_CHARACTERS = "".join(map(chr, range(1, 32)))


def row(path, columns):
    with closing(apsw.Connection(str(path))) as connection:
        return connection.execute(f"SELECT {columns} FROM operations").get


@pytest.mark.parametrize("owner", ["owner", None])
@pytest.mark.parametrize(
    "text", ["desk", "", "Grüße 🧾", "it's $id", ',"outcome_at":', "\\u0001", CONTROL_CHARACTERS]
)
async def test_any_text_reads_back_byte_for_byte(tmp_path, text, owner):
    names = dict.fromkeys(("server", "tool", "principal", "scope", "destination_key"), text)
    first = started(fingerprint="digest", **names)
    first.operation.owner = owner
    second = extend(first.operation, *DONE, payload=b"{}")
    ledger = await open_ledger(tmp_path / "ledger.db")
    try:
        assert [await ledger.commit([change]) for change in (first, second)] == [[True]] * 2
    finally:
        await ledger.close()
    assert row(tmp_path / "ledger.db", AS_JSON) == (second.state, first.evidence + second.evidence)


async def test_what_filters_look_for_is_not_abbreviated(ledger_location):
    first, second = (
        started(fingerprint=name, destination_key=f"key {name}", follows=name, destination=name)
        for name in ("one", "two")
    )
    ledger = await open_ledger(ledger_location)
    try:
        for change in (first, second):
            change.operation.key_digest = change.operation.fingerprint
            await ledger.commit([change])
            await ledger.commit([extend(change.operation, *DONE)])
        for query in (Query(text="key one"), Query(follows="one")):
            assert [each.id for each in await ledger.select(query)] == [first.id]
        assert len(await ledger.keyed_samples(Query())) == 2
    finally:
        await ledger.close()


async def test_format_1_stays_while_any_other_connection_is_open(tmp_path):
    """The release reads the format before it becomes an owner, so owners would not show it."""
    path = Path(shutil.copy(DATA / "ledger.db", tmp_path))

    async def format_once_opened():
        ledger = await open_ledger(path)
        try:
            with closing(apsw.Connection(str(path))) as connection:
                version = connection.pragma("user_version")
            assert await ledger.commit([started()]) == [True]
            return version
        finally:
            await ledger.close()

    with closing(apsw.Connection(str(path))) as other:
        other.pragma("journal_mode", "wal")
        assert other.pragma("user_version") == 1
        assert await format_once_opened() == 1
        assert {state[:1] for (state,) in other.execute("SELECT state FROM operations")} == {b"{"}
    assert await format_once_opened() == 2


async def test_a_call_that_went_well_shrinks_to_a_third(desk, tmp_path):
    """A change to the fields of every call would make the phrases miss, and nothing else fail."""
    config = write_config(tmp_path / "mcp.json", {"desk": desk.entry})
    async with running_gateway(config, tmp_path / "ledger.db") as gateway:
        await gateway.call("create_ticket", {"title": "small"})
    stored, whole = (row(tmp_path / "ledger.db", each) for each in ("state, evidence", AS_JSON))
    assert len(b"".join(stored)) < len(b"".join(whole)) / 3


def test_a_stored_row_still_reads_the_same():
    state = b'\x01\x051.5\x04digest","sequence":4\x062.5\x02}\x03'
    evidence = b"\x051\x08" + b'"a"\x02\x042\x03\x0bme"},\x063},\x074\x01'
    columns = "'i' AS id, 's' AS server, 't' AS tool, 'p' AS principal, 'c' AS scope, 'o' AS owner"
    sql = f"SELECT {AS_JSON} FROM (SELECT {columns}, ? AS state, ? AS evidence) AS operations"
    with closing(apsw.Connection(":memory:")) as connection:
        assert connection.execute(sql, (state, evidence)).get == (
            b'{"id":"i","server":"s","tool":"t","principal":"p","scope":"c","effect":"write",'
            b'"created_at":1.5,"outcome":"executed","fingerprint":"digest",'
            b'"sequence":4,"outcome_at":2.5,"owner":"o","attempts":1,"exposed":1,"reply":"result",'
            b'"reply_sequence":3,"handed_over":true,"told":true},"owner":"o","exclusive":true,'
            b'"attempts":1,"exposed":1,"waiting":1,"reply":"result","reply_sequence":3',
            b'{"kind":"requested","at":1,"request_id":"a","protocol_version":"2025-11-25"},'
            b'{"kind":"dispatched","at":2,"protocol_version":"2026-07-28","owner":"me"},'
            b'{"kind":"replied","at":3},'
            b'{"kind":"told","at":4,"outcome":"executed","ends_wait":true,"with_reply":true},',
        )
