"""What every ledger must do. Each test runs on SQLite and on PostgreSQL."""

import asyncio
import itertools
import re
import time

import pytest
from msgspec.structs import replace

from counterfoil.ledger import transfer
from counterfoil.ledger.interface import LedgerError, Query
from counterfoil.ledger.opening import open_ledger
from counterfoil.ledger.pruning import note_pruning, pruned_before
from counterfoil.ledger.sessions import StoredSession
from counterfoil.ledger.verification import fault_in
from counterfoil.operations.evidence import Fact, Outcome
from tests.support.stored_operations import DONE, LOST, extend, started

DAY = 86400


@pytest.fixture
async def opened(ledger_location):
    ledgers = []

    async def open_another(location=ledger_location):
        ledgers.append(await open_ledger(location))
        return ledgers[-1]

    yield open_another
    for ledger in ledgers:
        await ledger.close()


@pytest.fixture
async def ledger(opened):
    return await opened()


async def stored(ledger, facts=(), **fields):
    first = started(**fields)
    assert await ledger.commit([first]) == [True]
    if facts:
        assert await ledger.commit([extend(first.operation, *facts)]) == [True]
    return first.operation


async def test_evidence_and_payloads_come_back_byte_for_byte(ledger, opened):
    arguments, reply = b'{"n": 18446744073709551617,\n"t":"\\ud83d \\u0000"}', b'{"raw":"\xff"}'
    first = started(payload=arguments, tool="'; DROP TABLE operations; --")
    await ledger.commit([first])
    await ledger.commit([extend(first.operation, Fact.REPLIED, payload=reply)])
    history = await (await opened()).history(first.id)
    assert history.operation == first.operation
    assert [entry.kind for entry in history.evidence] == ["requested", "dispatched", "replied"]
    assert (history.arguments, history.reply) == (arguments, reply)


async def test_a_change_applies_only_to_the_state_that_it_expects(ledger):
    operation = await stored(ledger)
    stale = replace(operation)
    assert await ledger.commit([extend(operation, Fact.REPLIED)]) == [True]
    assert await ledger.commit([extend(stale, Fact.OWNER_DIED), started()]) == [False, True]
    assert (await ledger.get(operation.id)).outcome == "executed"


@pytest.mark.parametrize("claim", [{"key_digest": "k"}, {"fingerprint": "f", "exclusive": True}])
async def test_one_of_many_racing_claims_wins(opened, claim):
    ledgers = await asyncio.gather(*(opened() for _ in range(4)))
    results = await asyncio.gather(*(each.commit([started(**claim)]) for each in ledgers * 3))
    assert sorted(results) == [[False]] * 11 + [[True]]


async def test_a_guard_blocks_only_exclusive_creations_and_is_freed_within_a_batch(ledger):
    shared = [await stored(ledger, fingerprint="f") for _ in range(2)]
    assert (await ledger.by_guard("f")).id == shared[1].id
    assert await ledger.commit([started(fingerprint="f", exclusive=True)]) == [False]
    batch = [*(extend(each, *DONE) for each in shared), started(fingerprint="f", exclusive=True)]
    assert await ledger.commit(batch) == [True] * 3


async def test_a_large_batch_reports_each_change(ledger):
    changes = [started(key_digest=str(n % 150)) for n in range(200)]
    assert await ledger.commit(changes) == [True] * 150 + [False] * 50
    assert (await ledger.by_key("149")).id == changes[149].id
    assert await ledger.count() == 150


async def test_listing(ledger):
    done = await stored(ledger, DONE, tool="mail")
    lost = await stored(ledger, LOST, principal="b")
    await stored(ledger, LOST, effect="read")
    pending = await stored(ledger)

    async def ids(**filters):
        return [operation.id for operation in await ledger.select(Query(**filters))]

    assert await ids(limit=1) == await ids(outcome=Outcome.PENDING) == [pending.id]
    assert (
        await ids(needs_attention=True) == await ids(interrupted=True, principal="b") == [lost.id]
    )
    assert await ids(tool="mail") == await ids(before_id=lost.id) == [done.id]
    assert await ids(id_prefix=done.id[:30]) == [done.id]
    assert await ids(id_prefix="%") == await ids(after_id=pending.id) == []
    assert await ledger.pending() == [(pending.id, "owner", 2)]


async def test_an_owner_lives_until_it_closes(ledger, opened):
    other = await opened()
    assert (await ledger.is_alive(other.owner), other.holds(other.owner)) == (True, True)
    assert not ledger.holds(other.owner)
    await other.close()
    assert (await ledger.is_alive(other.owner), other.holds(other.owner)) == (False, False)
    assert not await ledger.is_alive("../nobody")
    with pytest.raises(LedgerError):
        await other.commit([started()])


async def test_only_resolved_operations_expire_and_are_pruned(ledger):
    now = time.time()
    old = {"at": now - 10 * DAY, "payload": b"{}"}
    done = await stored(ledger, DONE, **old)
    not_handed_over = await stored(ledger, [Fact.REPLIED], fingerprint="f", **old)
    kept = [
        await stored(ledger, LOST, **old),
        await stored(ledger, **old),
        await stored(ledger, [*DONE, Fact.FENCED], **old),
        await stored(ledger, DONE, payload=b"{}"),
    ]
    assert await ledger.expire_payloads(now - 7 * DAY, 100) == 2
    assert (await ledger.history(done.id)).payloads == {}
    assert await ledger.prune(now - 9.5 * DAY, 100) == 1
    assert await ledger.get(not_handed_over.id) is not None
    assert await ledger.prune(now - 7 * DAY, 100) == 1
    assert [(await ledger.history(each.id)).arguments for each in kept] == [b"{}"] * 4


async def test_notes_that_are_set_together_are_all_stored_or_none(ledger):
    await ledger.set_notes({"b": "old", "a": "old"})
    with pytest.raises(LedgerError):
        await ledger.set_notes({"a": "new", "b": None})
    assert [await ledger.note(name) for name in "ab"] == ["old", "old"]


async def test_notes(ledger):
    for text in ("one", "two", None):
        await ledger.set_note("name", text)
        assert await ledger.note("name") == text


async def test_only_its_owner_changes_a_session(ledger):
    sessions, session = ledger.sessions, StoredSession("../s\0", 1, 1, "a", "hi\0", b"{}")
    assert [await sessions.create(session) for _ in range(2)] == [True, False]
    assert await sessions.append(session.id, "a", [b"1", b"2"], 5)
    assert not await sessions.append(session.id, "b", [b"3"], 6)
    assert await sessions.all() == [replace(session, modified_at=5)]
    assert not await sessions.replace(replace(session, owner="b"), expected_owner=None)
    assert await sessions.replace(replace(session, owner="b"), expected_owner="a")
    assert await sessions.append(session.id, "b", [b"3"], 6)
    assert await sessions.events(session.id) == [b"1", b"2", b"3"]
    assert await sessions.delete(session.id)
    assert (await sessions.get(session.id), await sessions.events(session.id)) == (None, [])


async def test_a_ledger_that_does_not_exist_is_not_made_by_looking(ledger_location):
    with pytest.raises(LedgerError, match="There is no ledger"):
        await open_ledger(ledger_location, create=False)


async def exported(ledger):
    return [line.decode() async for line in transfer.as_lines(transfer.entries_of(ledger))]


async def imported(ledger, lines):
    async def entries():
        for entry in transfer.from_lines(lines, "export"):
            yield entry

    return await transfer.store(ledger, entries())


async def test_a_ledger_moves_there_and_back_unchanged(ledger, opened, tmp_path):
    source, back = await opened(tmp_path / "source.db"), await opened(tmp_path / "back.db")
    for facts, n in itertools.product([DONE, LOST, ()], range(80)):
        await stored(source, facts, payload=b'{"t":\n"\xff\\ud83d"}', fingerprint=str(n))
    await source.set_note("name", "text")
    await source.sessions.create(StoredSession("s", 1, 2, "a", None, b"{}"))
    await source.sessions.append("s", "a", [b"1", b"2"], 3)
    lines = await exported(source)
    assert await imported(ledger, lines) == transfer.Stored(added=242)
    assert await imported(ledger, lines) == transfer.Stored(present=242)
    await imported(back, await exported(ledger))
    assert await exported(back) == lines
    assert (await back.histories("", 1))[0].arguments == b'{"t":\n"\xff\\ud83d"}'


async def test_an_import_names_what_the_export_knows_more_of(ledger, opened, tmp_path):
    source = await opened(tmp_path / "source.db")
    operation = await stored(source, LOST)
    await source.sessions.create(StoredSession("s", 1, 2, "a", None, b"{}"))
    await source.sessions.append("s", "a", [b"1"], 3)
    earlier = await exported(source)
    await imported(ledger, earlier)
    await source.commit([extend(operation, Fact.FOUND)])
    await source.sessions.append("s", "a", [b"2"], 4)
    again = await imported(ledger, await exported(source))
    assert again == transfer.Stored(differing=["Session s", f"Operation {operation.id}"])
    assert await imported(source, earlier) == transfer.Stored(present=2)


@pytest.mark.parametrize(("ours", "theirs"), [(10.0, 20.0), (20.0, 10.0)])
async def test_an_import_keeps_the_later_pruning(ledger, opened, tmp_path, ours, theirs):
    source = await opened(tmp_path / "source.db")
    await note_pruning(source, theirs)
    await note_pruning(ledger, ours)
    await imported(ledger, await exported(source))
    assert await pruned_before(ledger) == 20.0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: [lines[0], lines[-1]], "0 of 1 entries"),
        (lambda lines: lines[1:], "line 1, is out of place"),
        (lambda lines: [lines[0], "{"], "line 2, is not part of a ledger export"),
        (lambda lines: [lines[0], re.sub(r'"at":[\d.]+', '"at":NaN', lines[1])], "line 2, is not"),
        (lambda lines: [lines[0].replace("1", "2")], "newer than"),
    ],
)
async def test_a_damaged_export_is_refused(tmp_path, damage, message):
    ledger = await open_ledger(tmp_path / "ledger.db")
    await stored(ledger)
    lines = await exported(ledger)
    await ledger.close()
    with pytest.raises(LedgerError, match=message):
        list(transfer.from_lines(damage(lines), "export"))


async def test_verification_finds_an_outcome_without_its_evidence(ledger):
    history = await ledger.history((await stored(ledger, LOST)).id)
    assert (fault_in(history), await ledger.check_storage()) == (None, [])
    history.operation.outcome = Outcome.EXECUTED
    assert "its evidence makes it unconfirmed" in fault_in(history)
