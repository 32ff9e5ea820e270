"""SQLite's format 2 stores less, and gives back the same JSON."""

from contextlib import closing

import apsw
import pytest

from counterfoil.ledger.abbreviations import spelled_out
from counterfoil.ledger.opening import open_ledger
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


async def test_a_call_that_went_well_shrinks_to_a_third(desk, tmp_path):
    """A change to the fields of every call would make the phrases miss, and nothing else fail."""
    config = write_config(tmp_path / "mcp.json", {"desk": desk.entry})
    async with running_gateway(config, tmp_path / "ledger.db") as gateway:
        await gateway.call("create_ticket", {"title": "small"})
    stored, whole = (row(tmp_path / "ledger.db", each) for each in ("state, evidence", AS_JSON))
    assert len(b"".join(stored)) < len(b"".join(whole)) / 3


def test_a_stored_row_still_reads_the_same():
    state = b'\x01\x051.5\x04digest\x06there","sequence":4\x072.5\x02}\x03'
    evidence = b"\x051\x08" + b'"a"\x02\x042\x03\x0bme"},\x063},\x074\x01'
    columns = "'i' AS id, 's' AS server, 't' AS tool, 'p' AS principal, 'c' AS scope, 'o' AS owner"
    sql = f"SELECT {AS_JSON} FROM (SELECT {columns}, ? AS state, ? AS evidence) AS operations"
    with closing(apsw.Connection(":memory:")) as connection:
        assert connection.execute(sql, (state, evidence)).get == (
            b'{"id":"i","server":"s","tool":"t","principal":"p","scope":"c","effect":"write",'
            b'"created_at":1.5,"outcome":"executed","fingerprint":"digest","destination":"there",'
            b'"sequence":4,"outcome_at":2.5,"owner":"o","attempts":1,"exposed":1,"reply":"result",'
            b'"reply_sequence":3,"handed_over":true,"told":true},"owner":"o","exclusive":true,'
            b'"attempts":1,"exposed":1,"waiting":1,"reply":"result","reply_sequence":3',
            b'{"kind":"requested","at":1,"request_id":"a","protocol_version":"2025-11-25"},'
            b'{"kind":"dispatched","at":2,"protocol_version":"2026-07-28","owner":"me"},'
            b'{"kind":"replied","at":3},'
            b'{"kind":"told","at":4,"outcome":"executed","ends_wait":true,"with_reply":true},',
        )
