"""`ops` for many operations at once, its summary, and who may decide."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from counterfoil.clients import PROFILES
from counterfoil.testing import TicketDesk
from tests.cli.test_ops import PLAIN, leave_unconfirmed
from tests.support.console import LOST, TO_APPROVE, crashed_under, damage, store
from tests.support.gateway import COUNTERFOIL, operation_of, running_gateway, write_config

FINDING = ("--as", "not_executed", "--why", "The desk was down")
AGENTS = [profile for profile in PROFILES if profile.shell_variable]


async def test_filters_choose_what_is_decided_and_a_count_confirms_it(ops, ledger):
    async def waiting():
        return {each["id"] for each in await ops("list", "--attention", "--json")}

    outage = await store(ledger, LOST, [f"outage {n}" for n in range(70)], age_s=7200)
    (asking,) = await store(ledger, TO_APPROVE, ["to approve"], age_s=7200)
    others = [
        *await store(ledger, LOST, ["older"], age_s=86400),
        *await store(ledger, LOST, ["newer"]),
        *await store(ledger, LOST, ["bob's"], age_s=7200, principal="bob"),
    ]
    chosen = ("--principal", "local", "--since", "3h", "--until", "1h")
    assert "Give IDs, or filters" in await ops("resolve", *FINDING, code=2)
    listed = await ops("resolve", *chosen, *FINDING, code=1, stdin=subprocess.DEVNULL)
    assert (listed.count('"outage'), "add --count 70" in listed) == (70, True)
    # A release of many approves nothing: that is a decision of its own.
    assert "70 of them, not 71" in await ops("release", *chosen, "--count", "71", code=1)
    assert "cannot deny" in await ops("deny", asking, others[0], "--count", "2", code=1)
    assert await waiting() == {*outage, asking, *others}

    assert "Done for 70 of 70" in await ops("resolve", *chosen, *FINDING, "--count", "70")
    (approved,) = await ops("approve", "--attention", "--count", "1", "--json")
    assert (approved["id"], approved["released"]) == (asking, True)
    assert await waiting() == set(others)

    correction = ("--as", "executed", "--why", "It was up")
    await ops("resolve", "--outcome", "not_executed", *correction, "--count", "70")
    assert "Both are kept" in await ops("resolve", outage[0], *FINDING)
    evidence = (await ops("show", outage[0], "--json"))["evidence"]
    findings = [each["outcome"] for each in evidence if each["kind"] == "resolved"]
    assert findings == ["not_executed", "executed", "not_executed"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
async def test_at_a_terminal_the_count_is_typed(ops, ledger):
    await store(ledger, TO_APPROVE, ["one", "two"])
    for typed, code, left in ((b"3\n", 1, 2), (b"2\n", 0, 0)):
        keyboard, terminal = os.openpty()
        os.write(keyboard, typed)
        assert "type their number" in await ops("deny", "--attention", code=code, stdin=terminal)
        os.close(keyboard), os.close(terminal)
        assert len(await ops("list", "--attention", "--json")) == left


async def test_a_slow_server_is_started_once_and_waited_for(ops, tmp_path, ledger):
    starts = tmp_path / "starts"
    with TicketDesk(tmp_path / "desk") as desk:
        # Once the file is there, it takes longer to start than a lookup has to answer.
        script = 'if [ -e "$0" ]; then echo start >> "$0"; sleep 10.5; fi; exec "$@"'
        entry = {"command": "sh", "args": ["-c", script, str(starts), *desk.command]}
        entries = {"desk": entry | {"startup_timeout_sec": 120}}
        config = write_config(tmp_path / "mcp.json", entries, servers={"desk": desk.policy})
        async with running_gateway(config, ledger) as running:
            await crashed_under(desk, running, "create_ticket", ["a", "b", "c"])
        starts.touch()
        found = await ops("lookup", "--server", "desk", "--count", "3", "--json")
        assert [each["outcome"] for each in found] == ["executed"] * 3
        assert (starts.read_text(), len(desk.arrivals())) == ("start\n", 3)


async def test_an_agent_cannot_release_its_own_hold(ops, run, gateway, desk, ledger):
    async with gateway() as running:
        held = await leave_unconfirmed(running, desk, "eager")
        decisions = [
            ("release", held),
            ("release", "--attention", "--count", "1"),
            ("resolve", held, *FINDING),
            ("destination", held, "--as", "new"),
            *((name, held) for name in ("approve", "deny", "stop")),
        ]
        for number, decision in enumerate(decisions):
            agent = AGENTS[number % len(AGENTS)]
            shell = os.environ | {agent.shell_variable: "1"}
            said = await ops(*decision, code=1, env=shell)
            assert f"{agent.title}'s shell" in said
            assert agent.shell_variable not in said
        console = run("console", "--ledger", ledger, code=1, env=shell, timeout=60)
        assert console.stdout == ""
        assert "ops release" not in await ops("show", held, env=shell)
        evidence = (await ops("show", held, "--json", env=shell))["evidence"]
        assert [each for each in evidence if each["by"]] == []
        await running.call(PLAIN, {"title": "eager"})
        assert len(desk.tickets("eager")) == 1

        await ops("release", held, stdin=subprocess.DEVNULL)  # A person's script has no terminal.
        await running.call(PLAIN, {"title": "eager"})
        assert len(desk.tickets("eager")) == 2


async def test_the_summary_counts_what_happened_at_the_desk(ops, gateway, desk, ledger):
    await store(ledger, LOST, ["days ago"], age_s=3 * 86400)
    before = len(desk.arrivals())
    async with gateway() as running:
        for _ in range(2):  # Both run: the second is wanted.
            await running.call(PLAIN, {"title": "twice"})
        for _ in range(3):
            await running.call(PLAIN, {"title": "keyed"}, key="k")
        await running.call(PLAIN, {"title": "other content"}, key="k")
        await leave_unconfirmed(running, desk, "held")
        resolved = await leave_unconfirmed(running, desk, "resolved")
        await ops("resolve", resolved, "--as", "executed", "--why", "Seen")

        barrier = desk.hold("after_commit", "found")
        request = running.send_call("create_ticket", {"title": "found"})
        await barrier.wait_async()
        running.cancel(request)
        while not any(each["answer"] == "found" for each in desk.lookups()):
            await asyncio.sleep(0.01)
        repeat = await running.call("create_ticket", {"title": "found"})
        assert operation_of(repeat)["outcome"] == "executed"

        barrier = desk.hold("before_commit", "joined")
        requests = [running.send_call(PLAIN, {"title": "joined"}) for _ in range(2)]
        await barrier.wait_async()
        barrier.release()
        await asyncio.gather(*map(running.reply, requests))
    day = await ops("summary", "--json")
    assert day["calls"] == len(desk.arrivals()) - before == 7
    assert (day["duplicates_prevented"], day["duplicates_in_doubt"]) == (6, 1)
    assert (day["settled_themselves"], day["settled_by_people"]) == (1, 1)
    assert (day["need_a_person"], day["attention"]["unconfirmed"]) == (2, 2)
    week = " ".join((await ops("summary", "--since", "7d")).split())
    assert "Calls 8 6 executed, 2 unconfirmed Duplicates prevented 6" in week


async def test_a_damaged_record_is_not_called_missing(ops, ledger):
    (damaged,) = await store(ledger, LOST, ["damaged"])
    damage(ledger, damaged)
    assert "There is no operation" not in await ops("show", damaged[:18], code=1)


async def test_watch_outlasts_an_outage_of_the_database(postgres_server, postgres_url):
    await store(postgres_url, LOST, ["before"])
    command, pipe = [*COUNTERFOIL, "ops", "watch", "--json"], asyncio.subprocess.PIPE
    watch = await asyncio.create_subprocess_exec(
        *command, "--ledger", postgres_url, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(120):
            await watch.stderr.readuntil(b"Watching")
            postgres_server.stop()
            try:
                await watch.stderr.readuntil(b"Waiting for the ledger")
            finally:
                postgres_server.start()
            (later,) = await store(postgres_url, LOST, ["later"])
            assert json.loads(await watch.stdout.readline())["id"] == later
    finally:
        watch.kill()
        await watch.wait()
