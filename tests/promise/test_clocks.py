"""Setting the wall clock ahead ends no hold, makes no lookup final and prunes nothing."""

import time

import pytest

from counterfoil.engine import Engine, recovery
from counterfoil.ledger.opening import open_ledger
from counterfoil.operations.clocks import after_reading, now_by_clock_of
from tests.support.engine_rig import LOOKED_UP, Rig, until

HOUR, DAY = 3600, 86400


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(str(tmp_path / "ledger.db"))
    yield rig
    await rig.close()


async def restarted(rig, node, **policy):
    await until(lambda: has_clock_note(node))
    await node.engine.close()
    return await rig.node(**policy)


async def has_clock_note(node):
    return any(name.startswith("clock:") for name in await node.ledger.notes())


@pytest.mark.parametrize("restart", [False, True])
async def test_an_empty_lookup_is_final_only_once_the_time_has_passed(rig, restart):
    policy = {**LOOKED_UP, "settle_after": "1h", "hold": "30m"}
    node = await rig.node(**policy)
    first = node.call()
    slow = await rig.arrival()
    first.stop()
    await node.outcome_is("unconfirmed")
    assert (await node.call()).verdict == "held"
    rig.jumped_s = 2 * HOUR
    if restart:
        node = await restarted(rig, node, **policy)
    assert (await node.call()).verdict == "held"
    assert (rig.desk.received, (await node.operations())[0].outcome) == ([slow], "unconfirmed")
    rig.skipped_s = HOUR + 1
    assert (await rig.finished(node.call())).verdict == "reply"
    assert (await node.operations())[0].outcome == "not_executed"


async def test_an_answer_that_did_not_arrive_is_kept_through_a_jump(rig):
    node = await rig.node()
    first = node.call()
    await rig.finished(first)
    first.stop()
    rig.jumped_s = 2 * DAY
    assert (await node.call()).verdict == "replayed"


@pytest.mark.parametrize(("clock", "kept"), [("jumped_s", 1), ("skipped_s", 0)])
async def test_only_real_time_prunes(rig, monkeypatch, clock, kept):
    node = await rig.node()
    await rig.finished(node.call(key="K"))
    await node.operations()
    setattr(rig, clock, 100 * DAY)
    tidied = []
    tidy = recovery.Recovery._tidy

    async def tidy_and_tell(self):
        await tidy(self)
        tidied.append(True)

    monkeypatch.setattr(recovery, "_FIRST_TIDY_S", 0)
    monkeypatch.setattr(recovery.Recovery, "_tidy", tidy_and_tell)
    node = await restarted(rig, node)
    await until(lambda: tidied)
    assert len(await node.operations()) == kept


def test_a_stamp_is_aged_by_the_clock_that_made_it():
    settings = []
    for wall, uptime in ((1000, 0), (1010 + DAY, 10), (1020, 20)):  # ahead by a day, and back
        settings = after_reading(settings, wall, uptime)
    ages = [now_by_clock_of(at, settings, 1030, 30) - at for at in (1005, 1015 + DAY, 1025)]
    assert ages == [25, 15, 5]


async def test_an_ordinary_clock_is_the_wall_clock(tmp_path):
    engine = await Engine.start(await open_ledger(tmp_path / "ledger.db"))
    try:
        before = time.time()
        assert before <= engine._core.clock.now_for(before - DAY) <= time.time()
    finally:
        await engine.close()
