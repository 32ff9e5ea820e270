"""One contract for `Keys` on both databases and `AsyncKeys` on PostgreSQL."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
from psycopg.rows import dict_row

from counterfoil.destination import (
    AsyncKeys,
    DestinationError,
    KeyFencedError,
    KeyReusedError,
    Keys,
)
from counterfoil.operations.ids import operation_id_at
from counterfoil.operations.policy_reader import read_advertised_policy
from counterfoil.testing.journal import wait_until

KEYS = Keys("place_order")
ABSENT = {"found": False, "fenced": False, "result": None}
FENCED = {"found": False, "fenced": True, "result": None}


class Shop:
    """A database with a table of orders."""

    def __init__(self, url, path, stack):
        self.url, self._path, self._stack = url, path, stack
        self._watcher = self.connect(autocommit=True)
        self._watcher.execute("CREATE TABLE orders (item TEXT)")
        KEYS.create_table(self._watcher)

    def connect(self, autocommit=False):
        if self.url:
            db = psycopg.connect(self.url, autocommit=autocommit)
        else:
            mode = None if autocommit else ""
            db = sqlite3.connect(self._path, 60, isolation_level=mode, check_same_thread=False)
        return self._stack.enter_context(closing(db))

    def orders(self):
        return self._watcher.execute("SELECT count(*) FROM orders").fetchone()[0]

    def a_rival_waits(self):
        sql = (
            "SELECT 1 FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        return self._watcher.execute(sql).fetchall()

    def start_rival(self, action):
        """Run `action` on another connection. Return once it has met the open transaction."""
        db, began = self.connect(autocommit=True), threading.Event()
        if not self.url:
            db.set_trace_callback(lambda _: began.set())
        future = self._stack.enter_context(ThreadPoolExecutor(1)).submit(action, db)
        wait_until(self.a_rival_waits if self.url else began.is_set, "the rival to wait")
        assert not future.done()
        return future


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    with ExitStack() as stack:
        yield Shop(url, tmp_path / "shop.db", stack)


def order(db, key="k", content="tea", result=None):
    def write():
        db.execute("INSERT INTO orders VALUES ('tea')")
        return result or {"order": 1}

    return KEYS.once(db, key, content, write)


def test_a_repeated_key_gets_the_stored_result(shop):
    db = shop.connect(autocommit=True)
    first = order(db, content={"item": "tea", "n": 1}, result={"id": 2**64 + 1, "at": (1, "\0é")})
    again = order(db, content={"n": 1.0, "item": "tea"}, result={"id": 0})
    assert shop.orders() == 1
    assert first == again == {"id": 2**64 + 1, "at": [1, "\0é"]}
    assert (
        KEYS.look_up(db, "k") == KEYS.fence(db, "k") == {**ABSENT, "found": True, "result": first}
    )


def test_a_key_is_refused_for_other_content(shop):
    db = shop.connect(autocommit=True)
    order(db, content=2**53)
    with pytest.raises(KeyReusedError):
        order(db, content=2**53 + 1)
    assert shop.orders() == 1


def test_a_lookup_leaves_the_key_free_and_a_fence_does_not(shop):
    db, other = shop.connect(), shop.connect(autocommit=True)
    assert KEYS.look_up(db, "free") == ABSENT
    assert KEYS.fence(db, "k") == FENCED
    assert KEYS.look_up(other, "k") == FENCED
    order(other, "free")
    with pytest.raises(KeyFencedError):
        order(other)
    assert shop.orders() == 1


def test_calls_without_a_key_all_run(shop):
    db = shop.connect(autocommit=True)
    order(db, None)
    order(db, None)
    assert shop.orders() == 2


def test_tools_do_not_share_keys(shop):
    db = shop.connect(autocommit=True)
    order(db)
    assert Keys("refund").look_up(db, "k") == ABSENT


def test_the_key_is_rolled_back_with_the_authors_transaction(shop):
    db = shop.connect()
    order(db)
    db.rollback()
    assert (shop.orders(), KEYS.look_up(db, "k")) == (0, ABSENT)


def test_a_failed_write_frees_its_key_and_spares_the_rest_of_the_transaction(shop):
    db = shop.connect()
    order(db, "earlier")
    with pytest.raises(DestinationError, match="JSON"):
        order(db, result=object())
    db.commit()
    assert (shop.orders(), KEYS.look_up(db, "k")) == (1, ABSENT)


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_fence_waits_for_a_write_in_progress(shop, end):
    db = shop.connect()
    order(db)
    fence = shop.start_rival(lambda other: KEYS.fence(other, "k"))
    getattr(db, end)()
    finding = fence.result()
    expected = (1, True, False) if end == "commit" else (0, False, True)
    assert (shop.orders(), finding["found"], finding["fenced"]) == expected


def test_a_write_waits_for_a_fence_in_progress(shop):
    db = shop.connect()
    db.execute("DELETE FROM orders")
    KEYS.fence(db, "k")
    write = shop.start_rival(order)
    db.commit()
    assert isinstance(write.exception(), KeyFencedError)
    assert shop.orders() == 0


@pytest.mark.parametrize(("end", "winner"), [("commit", "first"), ("rollback", "second")])
def test_of_two_writes_with_one_key_one_takes_effect(shop, end, winner):
    db = shop.connect()
    order(db, result="first")
    second = shop.start_rival(lambda other: order(other, result="second"))
    getattr(db, end)()
    assert (second.result(), shop.orders()) == (winner, 1)


def test_racing_writes_and_fences_always_agree(shop):
    keys, start = [f"k{n}" for n in range(40)], threading.Barrier(3)

    def write(db, key):
        try:
            return bool(order(db, key))
        except KeyFencedError:
            return False

    def each_key(action):
        db = shop.connect(autocommit=True)
        return [(start.wait(), action(db, key))[1] for key in keys]

    with ThreadPoolExecutor(3) as pool:
        one, two, found = pool.map(each_key, [write, write, lambda *a: KEYS.fence(*a)["found"]])
    assert one == two == found
    assert shop.orders() == sum(found)


def test_pruning_forgets_only_old_keys(shop):
    db = shop.connect(autocommit=True)
    order(db, "old")
    KEYS.fence(db, "old fence")
    db.execute("UPDATE counterfoil_keys SET created_at = created_at - 91 * 86400")
    order(db, "new")
    with pytest.raises(ValueError, match="would allow duplicates"):
        KEYS.prune(db, "1h")
    assert KEYS.prune(db) == 2
    assert [KEYS.look_up(db, key)["found"] for key in ("old", "new")] == [False, True]


def test_a_pruned_operation_is_never_taken_for_a_new_one(shop):
    db = shop.connect(autocommit=True)
    old = operation_id_at(time.time() - 91 * 86400)
    order(db, old)
    db.execute("UPDATE counterfoil_keys SET created_at = created_at - 91 * 86400")
    assert (KEYS.prune(db), KEYS.prune(db, "365d")) == (1, 0)
    for action in (KEYS.fence, KEYS.look_up, order):
        with pytest.raises(DestinationError, match="may have been used before"):
            action(db, old)
    order(db, operation_id_at(time.time()))
    assert shop.orders() == 2


def test_bad_keys_and_newer_rows_are_refused(shop):
    db = shop.connect(autocommit=True)
    for key in ("", "a\0", "x" * 256, 7):
        with pytest.raises(DestinationError, match="printable characters"):
            order(db, key)
    order(db, "'; DROP TABLE orders; -- %s ?")
    db.execute("UPDATE counterfoil_keys SET format = 2")
    with pytest.raises(DestinationError, match="Upgrade"):
        order(db, "'; DROP TABLE orders; -- %s ?")
    assert shop.orders() == 1


def test_the_authors_row_factory_is_no_obstacle(shop):
    db = shop.connect(autocommit=True)
    db.row_factory = dict_row if shop.url else lambda _, row: {"row": row}
    assert order(db) == order(db) == {"order": 1}


def test_a_table_name_cannot_carry_sql():
    with pytest.raises(ValueError, match="plain SQL name"):
        Keys("place_order", table="keys; DROP TABLE orders")


def test_the_advertised_policy_is_one_that_the_engine_reads():
    keys = Keys("place_order", lifetime="2h")
    fields = read_advertised_policy(keys.advertise("find", key_argument="id")["counterfoil/policy"])
    assert (fields["effect"], fields["key_argument"], fields["key_lifetime"]) == (
        "keyed",
        "id",
        7200,
    )
    assert (fields["lookup"].tool, fields["lookup"].final) == ("find", "structuredContent.fenced")
    assert "final" not in keys.advertise("peek", fences=False)["counterfoil/policy"]["lookup"]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
@pytest.mark.parametrize("end", ["commit", "rollback"])
async def test_async_keys_race_in_the_same_way(shop, end):
    keys, connect = AsyncKeys("place_order"), psycopg.AsyncConnection.connect
    async with await connect(shop.url) as db, await connect(shop.url, autocommit=True) as other:

        async def write():
            await db.execute("INSERT INTO orders VALUES ('tea')")
            return {"order": 1}

        await keys.create_table(db)
        await keys.once(db, "k", "tea", write)
        fence = asyncio.create_task(keys.fence(other, "k"))
        await asyncio.to_thread(wait_until, shop.a_rival_waits, "the fence to wait")
        await getattr(db, end)()
        assert await fence == await keys.look_up(other, "k")
        if end == "commit":
            assert await keys.once(db, "k", "tea", write) == fence.result()["result"]
        else:
            with pytest.raises(KeyFencedError):
                await keys.once(db, "k", "tea", write)
        await db.commit()
        assert shop.orders() == (end == "commit")
        assert await keys.prune(db) == 0


async def test_a_connection_or_write_of_the_wrong_kind_is_named():
    async def write(): ...

    with closing(sqlite3.connect(":memory:")) as db:
        with pytest.raises(DestinationError, match=r"this is a sqlite3\.Cursor"):
            KEYS.create_table(db.cursor())
        with pytest.raises(DestinationError, match="AsyncKeys takes"):
            await AsyncKeys("place_order").create_table(db)
        with pytest.raises(DestinationError, match="write is async"):
            KEYS.once(db, None, {}, write)
