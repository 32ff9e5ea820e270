"""The release and today's code on one ledger at once, as when a user upgrades with windows open."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack

from tests.support.gateway import COUNTERFOIL, operation_of, running_gateway, write_config

STORED_WORDS = """
import json, typing
from counterfoil.operations.evidence import Fact, Outcome
from counterfoil.operations.operation import Operation

def words(hint):
    return [hint] if isinstance(hint, str) else [w for h in typing.get_args(hint) for w in words(h)]

hints = typing.get_type_hints(Operation)
closed = {name: sorted(words(hints[name])) for name in ("effect", "awaiting", "reply")}
print(json.dumps({"kind": sorted(Fact), "outcome": sorted(Outcome), **closed}))
"""


def test_nothing_is_stored_that_the_release_cannot_read(released):
    """A new kind of evidence makes a running gateway of the release refuse all later writes.

    Record a new fact as the nearest released kind, with a new field of `Evidence`.
    """
    old, new = (
        json.loads(subprocess.check_output([sys.executable, "-c", STORED_WORDS], env=env))
        for env in (os.environ | released, os.environ)
    )
    assert new == old


async def test_each_sees_the_others_calls(released, ledger_location, desk, tmp_path):
    config = write_config(tmp_path / "mcp.json", {"desk": desk.entry})
    async with AsyncExitStack() as stack:
        old, new = [
            await stack.enter_async_context(running_gateway(config, ledger_location, env=env))
            for env in (released, {})
        ]
        desk.empty()
        for name, first, second in (("old", old, new), ("new", new, old)):
            await share_a_key(desk, f"{name}: keyed", first, second)
            await share_a_running_call(desk, f"{name}: running", first, second)
            await share_a_hold(desk, f"{name}: stopped", first, second)
        await race(desk, old, new)
    for env in (released, {}):
        for command in (["ledger", "verify"], ["ops", "export", "--format", "jsonl"]):
            words = [*COUNTERFOIL, *command, "--ledger", ledger_location]
            printed = subprocess.check_output(words, env=os.environ | env, text=True)
        outcomes = [json.loads(line)["outcome"] for line in printed.splitlines()]
        assert (outcomes.count("executed"), outcomes.count("unconfirmed")) == (24, 2)


async def test_sqlite_is_migrated_once_the_release_has_gone(released, desk, tmp_path):
    config, path = write_config(tmp_path / "mcp.json", {"desk": desk.entry}), tmp_path / "ledger.db"

    def ledger(*words, env=(), at=path):
        command = [*COUNTERFOIL, "ledger", *words, "--ledger", at]
        return subprocess.run(command, env=os.environ | dict(env), capture_output=True, text=True)

    desk.empty()
    async with running_gateway(config, path, env=released) as old:
        await old.call("create_ticket", {"title": "before"}, key="before")
    assert ledger("verify").returncode == 0
    assert ledger("verify", env=released).returncode == 0, "a look at it changes no format"

    async with running_gateway(config, path) as new:
        for title in ("before", "after", "after"):
            await new.call("create_ticket", {"title": title}, key=title)
    assert [len(desk.tickets(title)) for title in ("before", "after")] == [1, 1]
    refusal = ledger("verify", env=released).stderr
    assert "format 2" in refusal
    assert "Upgrade counterfoil" in refusal

    # The way back.
    export, former = tmp_path / "calls.jsonl", tmp_path / "former.db"
    assert ledger("export", export).returncode == 0
    assert ledger("import", export, env=released, at=former).returncode == 0
    async with running_gateway(config, former, env=released) as old:
        again = await old.call("create_ticket", {"title": "after"}, key="after")
    assert (operation_of(again)["replayed"], len(desk.tickets("after"))) == (True, 1)


async def share_a_key(desk, title, first, second):
    made = operation_of(await first.call("create_ticket", {"title": title}, key=title))
    again = operation_of(await second.call("create_ticket", {"title": title}, key=title))
    assert (again["id"], again["outcome"], again["replayed"]) == (made["id"], "executed", True)
    assert len(desk.tickets(title)) == 1


async def share_a_running_call(desk, title, first, second):
    barrier = desk.hold("after_commit", title)
    running = first.send_call("create_ticket", {"title": title}, key=title)
    await barrier.wait_async()
    joining = second.send_call("create_ticket", {"title": title}, key=title)
    await second.request("ping")
    barrier.release()
    for gateway, request in ((first, running), (second, joining)):
        assert operation_of(await gateway.reply(request))["outcome"] == "executed"
    assert len(desk.tickets(title)) == 1


async def share_a_hold(desk, title, first, second):
    barrier = desk.hold("after_commit", title)
    running = first.send_call("create_ticket", {"title": title})
    await barrier.wait_async()
    first.cancel(running)
    async with asyncio.timeout(60):
        while not desk.arrivals(title)[0].cancelled_at:
            await asyncio.sleep(0.02)
    for gateway in (second, first):
        repeat = await gateway.call("create_ticket", {"title": title})
        assert operation_of(repeat)["outcome"] == "unconfirmed"
    assert len(desk.tickets(title)) == 1


async def race(desk, *gateways):
    titles = [f"race {number}" for number in range(20)]
    replies = await asyncio.gather(
        *(
            g.call("create_ticket", {"title": title}, key=title)
            for title in titles
            for g in gateways
        )
    )
    assert {operation_of(reply)["outcome"] for reply in replies} == {"executed"}
    assert [len(desk.tickets(title)) for title in titles] == [1] * len(titles)
