"""`counterfoil ops` beside a running gateway, with effects counted at the desk."""

import asyncio
import csv
import io
import json
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from counterfoil.cli.inert import inert, inert_cell
from counterfoil.testing.journal import wait_until
from tests.support.gateway import operation_of

PLAIN = "create_plain_ticket"


async def leave_unconfirmed(gateway, desk, title, tool=PLAIN):
    """Stop a call after its commit, and give the id that a repeat is told."""
    barrier = desk.hold("after_commit", title)
    request = gateway.send_call(tool, {"title": title})
    await barrier.wait_async()
    gateway.cancel(request)
    await asyncio.to_thread(wait_until, lambda: desk.arrivals(title)[-1].ended, "the worker's end")
    held = operation_of(await gateway.call(tool, {"title": title}))
    assert held["outcome"] == "unconfirmed"
    return held["id"]


@pytest.mark.parametrize("command", [["list"], ["export"], ["show", "0"], ["release", "0"]])
async def test_no_command_creates_a_ledger(ops, tmp_path, command):
    assert "ledger.db" in await ops(*command, code=1)
    assert list(tmp_path.iterdir()) == []


async def test_list_show_and_export(ops, gateway):
    name, title = "=cmd|[red]\x1b[2J", "[/b]\x1b]0;x\x07\x9b\u202e"
    async with gateway(name) as running:
        first = operation_of(await running.call(PLAIN, {"title": title, "n": 2**64 + 1}))["id"]
        second = operation_of(await running.call(PLAIN, {"title": "second"}))["id"]
        listed = await ops("list", "--json")
    assert [(each["id"], each["server"], each["outcome"]) for each in listed] == [
        (second, name, "executed"),
        (first, name, "executed"),
    ]
    assert await ops("list", "--outcome", "unconfirmed", "--since", "1h", "--json") == []
    shown = await ops("show", first[:18].upper(), "--json")
    assert shown["arguments"] == {"title": title, "n": 2**64 + 1}
    assert "replied" in [entry["kind"] for entry in shown["evidence"]]
    assert "Several operations" in await ops("show", first[:4], code=1)

    for text in (await ops("list"), await ops("show", first)):
        assert "[red]\\u001b[2J" in text
        assert '"title":' in text
        assert text.replace("\n", "").isprintable()
    assert json.loads((await ops("export")).split("\n")[1]) == shown
    rows = list(csv.DictReader(io.StringIO(await ops("export", "--format", "csv"))))
    assert list(rows[0]) == list(listed[0])
    assert rows[0]["server"] == "'=cmd|[red]\\u001b[2J"

    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")
    assert [field for field in (*shown, *shown["evidence"][0]) if f"`{field}`" not in manual] == []


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", " =1", "\t=1", "\r=1", "\uff1d1"])
def test_no_cell_is_a_formula(text):
    assert inert_cell(text).startswith("'")


def test_no_text_is_hidden():
    assert inert("a\u200b\U000e0041é😀") == "a\\u200b\\udb40\\udc41é😀"


async def test_resolve_and_release(ops, gateway, desk, ledger):
    count = partial(desk.tickets, "release")
    async with gateway() as running:
        settled = await leave_unconfirmed(running, desk, "resolve")
        shown = await ops("show", settled)
        assert f"ops release {settled[:18]} --ledger {ledger} " in shown
        assert "was held: unconfirmed\n" in shown
        await ops("resolve", settled, "--as", "executed", "--why", "saw it", "--by", "ann")
        assert operation_of(await running.call(PLAIN, {"title": "resolve"}))["id"] == settled
        assert len(desk.tickets("resolve")) == 1
        assert "saw it, by ann" in await ops("show", settled)
        again = await ops("resolve", settled, "--as", "executed", "--why", "x", code=1)
        assert "already settled" in again

        held = await leave_unconfirmed(running, desk, "release")
        assert [each["id"] for each in await ops("list", "--attention", "--json")] == [held]
        assert len(count()) == 1
        await ops("release", held)
        assert "Nothing was undone" in await ops("release", held, "--undo", code=1)
        assert "no longer held" in await ops("release", held, "--always", "--by", "ann")
        assert "ann released them for always" in await ops("show", held)
        await running.call(PLAIN, {"title": "release"})
        assert len(count()) == 2

        await ops("release", held, "--undo")
        await leave_unconfirmed(running, desk, "held again")
        assert len(desk.tickets("held again")) == 1


async def test_deny_approve_and_stop(ops, gateway, desk):
    async with gateway(**{PLAIN: {"approve": True}}) as running:
        denied = operation_of(await running.call(PLAIN, {"title": "approve"}))["id"]
        assert (await ops("deny", denied, "--json"))["attention"] is None
        waiting = operation_of(await running.call(PLAIN, {"title": "approve"}))["id"]
        assert desk.tickets("approve") == []
        assert "Approved" in await ops("release", waiting)
        await running.call(PLAIN, {"title": "approve"})
        assert len(desk.tickets("approve")) == 1

        barrier = desk.hold("before_commit", "stop")
        request = running.send_call("create_ticket", {"title": "stop"})
        await barrier.wait_async()
        (pending,) = await ops("list", "--outcome", "pending", "--json")
        await ops("stop", pending["id"])
        assert operation_of(await running.reply(request))["outcome"] != "executed"
        assert desk.tickets("stop") == []


async def test_lookup_needs_only_the_ledger_after_a_crash(ops, gateway, desk):
    async with gateway() as running:
        barrier = desk.hold("after_commit", "crash")
        running.send_call("create_ticket", {"title": "crash"})
        await barrier.wait_async()
        await running.kill()
    (lost,) = await ops("list", "--json")
    assert lost["attention"] == "unconfirmed"
    desk.switch_lookup(on=False)
    assert "A lookup failed" in await ops("lookup", lost["id"], code=3, cwd="/")
    desk.switch_lookup(on=True)
    assert (await ops("lookup", lost["id"], "--json", cwd="/"))["outcome"] == "executed"
    assert len(desk.arrivals("crash")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
async def test_watch_prints_each_change_once(gateway, desk, ledger):
    async def next_line(stream):
        return await asyncio.wait_for(stream.readline(), 60)

    async with gateway() as running:
        await running.call(PLAIN, {"title": "before the watch"})
        await running.call("counterfoil_status")
        command = [
            sys.executable,
            "-m",
            "counterfoil",
            "ops",
            "watch",
            "--json",
            "--ledger",
            ledger,
        ]
        pipe = asyncio.subprocess.PIPE
        watch = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        try:
            assert b"Watching" in await next_line(watch.stderr)
            barrier = desk.hold("before_commit", "watched")
            running.send_call(PLAIN, {"title": "watched"})
            started = json.loads(await next_line(watch.stdout))
            barrier.release()
            ended = json.loads(await next_line(watch.stdout))
            watch.send_signal(signal.SIGINT)
            assert await asyncio.wait_for(watch.communicate(), 60) == (b"", b"")
        finally:
            if watch.returncode is None:
                watch.kill()
    assert (started["outcome"], ended["outcome"]) == ("pending", "executed")
    assert (ended["id"], watch.returncode) == (started["id"], 130)
