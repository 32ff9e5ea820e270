"""What a key, an approval and a redaction stand for."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from counterfoil.operations.identity import identify
from counterfoil.operations.policy import Policy
from tests.promise.conftest import DIES
from tests.support.gateway import operation_of, text_of

KEYED_TOOL = {"effect": "keyed", "key_argument": "operation_id"}
HANGS = {"script": ["effect", ["wait", "go"], "reply"]}


def keys_sent(project):
    return [effect["arguments"]["operation_id"] for effect in project.desk.effects]


def stored(project, sql):
    with closing(sqlite3.connect(project.ledger, isolation_level=None)) as ledger:
        return ledger.execute(sql).fetchall()


async def test_a_call_with_two_keys_is_matched_by_its_argument_alone(project):
    arguments = {"operation_id": "order-17"}
    async with project.serve(tool={"key_argument": "operation_id"}) as gateway:
        first = operation_of(await gateway.call("write", arguments, key="K"))
        assert operation_of(await gateway.call("write", arguments))["id"] == first["id"]
        other = await gateway.call("write", {**arguments, "title": "other"})
    assert "already used for a different call" in text_of(other)
    assert project.effects == 1


@pytest.mark.parametrize("other", [{"operation_id": "order-99"}, {}])
async def test_an_approval_covers_the_key_argument(project, other):
    approved = {"operation_id": "order-17"}
    async with project.serve(tool={"approve": True, "key_argument": "operation_id"}) as gateway:
        for arguments in (other, approved):
            asked = operation_of(await gateway.call("write", approved, key="K"))
            await project.run("ops", "release", asked["id"])
            await gateway.call("write", arguments, key="K")
    assert keys_sent(project) == ["order-17"]


async def test_an_approval_covers_what_was_once_the_key_argument(project):
    async with project.serve(tool={"key_argument": "operation_id"}) as gateway:
        await gateway.call("write", {"script": ["reply"]})
    async with project.serve(tool={"approve": True}) as gateway:
        await project.run(
            "ops", "release", operation_of(await gateway.call("write", key="K"))["id"]
        )
        await gateway.call("write", {"operation_id": "order-99"}, key="K")
    assert project.effects == 0


@pytest.mark.parametrize("freed_by", ["release", "time", "release and approval"])
async def test_a_freed_repeat_of_a_keyed_tool_keeps_its_key(project, freed_by):
    tool = KEYED_TOOL | {"hold": 0 if freed_by == "time" else "1h"}
    async with project.serve(tool=tool | {"approve": "approval" in freed_by}) as gateway:

        async def approve():
            if "approval" in freed_by:
                asked = operation_of(await gateway.call("write", HANGS))
                await project.run("ops", "release", asked["id"])

        await approve()
        stopped = gateway.send_call("write", HANGS)
        await project.desk.reaches("go")
        gateway.cancel(stopped)
        held = operation_of(await gateway.call("write", HANGS))
        assert (held["outcome"], project.effects) == ("unconfirmed", 1)
        if freed_by != "time":
            await project.run("ops", "release", held["id"])
        await approve()
        repeat = gateway.send_call("write", HANGS)
        await project.desk.reaches("go", times=2)
        project.desk.open("go")
        assert operation_of(await gateway.reply(repeat))["outcome"] == "executed"
    first, second = keys_sent(project)
    assert first == second


@pytest.mark.parametrize(("lifetime", "outcome"), [("1h", "executed"), ("1ms", "unconfirmed")])
async def test_after_a_crash_a_keyed_repeat_is_sent_with_the_same_key(project, lifetime, outcome):
    tool = KEYED_TOOL | {"key_lifetime": lifetime}
    async with project.serve(tool=tool) as gateway:
        gateway.send_call("write", HANGS, key="K")
        await project.desk.reaches("go")
        await gateway.kill()
    project.desk.open("go")
    async with project.serve(tool=tool) as gateway:
        repeat = operation_of(await gateway.call("write", HANGS, key="K"))
    assert repeat["outcome"] == outcome
    assert keys_sent(project) == [repeat["id"]] * (2 if outcome == "executed" else 1)
    await project.run("ledger", "verify")


async def test_a_locked_ledger_still_gives_the_recorded_reply(project):
    async with project.serve() as gateway:
        first = operation_of(await gateway.call("write", key="K"))
        with closing(sqlite3.connect(project.ledger, isolation_level=None)) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            sent = [gateway.send_call("write", key=key) for key in ("K", "new")]
            repeat, new = [operation_of(await gateway.reply(each)) for each in sent]
    assert (repeat["id"], repeat["outcome"]) == (first["id"], "executed")
    assert (new["outcome"], project.effects) == ("not_executed", 1)


async def test_the_repeat_of_a_damaged_record_claims_no_outcome(project):
    async with project.serve() as gateway:
        await gateway.call("write", key="K")
    stored(project, "UPDATE operations SET state = substr(state, 1, 60)")
    async with project.serve() as gateway:
        repeat = await gateway.call("write", key="K")
    assert (operation_of(repeat)["outcome"], project.effects) == (None, 1)
    assert "Not executed" not in text_of(repeat)


async def test_a_replay_says_that_values_were_redacted(project):
    async with project.serve(tool={"redact": ["token"]}) as gateway:
        first, repeat = [await gateway.call("write", {"token": "hunter2"}, key="K") for _ in "12"]
        plain = [await gateway.call("write", {"title": "a"}, key="L") for _ in "12"]
    assert "hunter2" in json.dumps(first)
    assert "hunter2" not in json.dumps(repeat)
    assert "were redacted" in text_of(repeat)
    assert "redacted" not in text_of(plain[1])


async def test_the_ledger_cannot_confirm_a_guess_at_a_redacted_value(project):
    async with project.serve(tool={"redact": ["pin"]}) as gateway:
        await gateway.call("write", {"pin": "4821", **DIES})
    ((scope, guard, state),) = stored(project, "SELECT scope, guard, state FROM operations")
    guess = identify(scope, "write", json.dumps({"pin": "4821", **DIES}).encode(), None, Policy())
    assert guess.fingerprint not in f"{guard} {state}"


@pytest.mark.parametrize("with_its_secret", [True, False])
async def test_a_moved_ledger_still_matches_redacted_calls(project, tmp_path, with_its_secret):
    tool = {"redact": ["pin"]}
    async with project.serve(tool=tool) as gateway:
        await gateway.call("write", {"pin": "4821", **DIES})
        await gateway.call("write", {"pin": "4821"}, key="K")
    (tmp_path / "moved").mkdir()
    for file in tmp_path.glob("ledger.db*" if with_its_secret else "ledger.db"):
        if file.is_file():
            shutil.copy(file, tmp_path / "moved")
    project.ledger = tmp_path / "moved" / "ledger.db"
    async with project.serve(tool=tool) as gateway:
        assert "was held" in text_of(await gateway.call("write", {"pin": "4821", **DIES}))
        assert operation_of(await gateway.call("write", {"pin": "4821"}, key="K"))["replayed"]
    assert project.effects == 2


async def test_calls_that_differ_only_in_a_redacted_value_are_two_calls(project):
    async with project.serve(tool={"redact": ["pin"]}) as gateway:
        sent = [gateway.send_call("write", {"pin": pin, **HANGS}) for pin in ("1111", "2222")]
        await project.desk.reaches("go", times=2)
        project.desk.open("go")
        for pin, request in zip(("1111", "2222"), sent, strict=True):
            assert pin in json.dumps(await gateway.reply(request))
