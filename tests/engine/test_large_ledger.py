"""What the engine reads by itself must not grow with the calls that went well."""

from counterfoil.engine.status import recent_operations
from tests.support.engine_rig import Rig
from tests.support.stored_operations import DONE, extend, started

CALLS = 2000


async def test_no_read_walks_the_calls_that_went_well(tmp_path):
    rig = Rig(tmp_path / "ledger.db")
    node = await rig.node()
    await rig.finished(node.call("the first call notes the destination"))
    created = [started(scope=node.server.scope("local")) for _ in range(CALLS)]
    await node.ledger.commit(created)
    await node.ledger.commit([extend(change.operation, *DONE) for change in created])
    steps = []
    await node.ledger._reader.run(
        lambda connection: connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
    )

    await rig.lost_after_commit(node.call("Printer on floor 3 is on fire"))
    await node.engine._recovery.sweep()
    await node.engine._recovery._review()
    held = await node.call("Printer on floor 3 is on fire")
    warned = await node.call("The floor 3 printer is on fire")
    recent = await recent_operations(node.engine, "local", [node.server.scope("local")])
    taken = len(steps)
    await rig.close()

    assert held.operation.id == warned.operation.id == recent[0].id
    # Visiting one row takes SQLite at least three steps.
    assert 0 < taken < 3 * CALLS
