"""What the release stored opens whole, and still stops duplicates."""

import json

import pytest

import counterfoil
from counterfoil.testing import ScriptedModel
from tests.released import project as calls
from tests.released.project import DATA, SESSION_ID, make
from tests.support.gateway import operation_of, text_of

in_every_form = pytest.mark.parametrize("project", ["sqlite", "postgres", "export"], indirect=True)


def entries_of(export):
    return [json.loads(line) for line in export.splitlines()]


@in_every_form
def test_every_operation_is_there(project):
    assert project.run("ledger", "verify").endswith("no faults.\n")
    shown = {
        operation["arguments"]["title"]: operation["outcome"]
        for operation in entries_of(project.run("ops", "export", "--format", "jsonl"))
        if operation["tool"] not in ("note", "find")
    }
    assert shown == {call.title: call.outcome for call in calls.CALLS if call != calls.READ}


def test_the_ledger_exports_what_the_release_exported(project):
    released = entries_of((DATA / "export.jsonl").read_text())
    assert entries_of(project.run("ledger", "export"))[1:] == released[1:]


@in_every_form
async def test_keys_and_holds_stop_a_gateways_duplicates(project):
    async with project.gateway("desk") as desk, project.gateway("billing") as billing:
        gateways = {"desk": desk, "billing": billing}
        for call in calls.KEYED:
            reply = await make(gateways[call.server], call)
            assert f"{call.tool}: {call.title}" in text_of(reply)
            assert operation_of(reply)["outcome"] == call.outcome
            assert operation_of(reply)["replayed"]
        reworded = calls.HELD[2]._replace(arguments=calls.HELD[2].arguments | {"body": "again"})
        for call in (*calls.HELD, reworded, calls.CRASHED):
            assert operation_of(await make(gateways[call.server], call))["outcome"] == "unconfirmed"
        assert operation_of(await make(desk, calls.APPROVAL))["outcome"] == "not_executed"
        assert project.effects() == []

        await make(billing, calls.ANSWERED._replace(key="a new key"))
        await make(desk, calls.RESOLVED)
        assert project.effects() == [calls.ANSWERED.title, calls.RESOLVED.title]


@in_every_form
async def test_keys_and_holds_stop_a_functions_duplicates(project):
    async with project.program() as tools:
        result = await tools.call("send", calls.SENT.arguments, key=calls.SENT.key)
        assert (result.text, result.replayed) == ("send: sent", True)
        with pytest.raises(counterfoil.HeldError):
            await tools.call("send", calls.SENT_AND_LOST.arguments)
        assert project.effects() == []

        await tools.call("send", {"title": "a new one"}, key="a new key")
        assert project.effects() == ["a new one"]


@in_every_form
async def test_the_session_goes_on(project):
    with ScriptedModel("The milk.") as model:
        options = counterfoil.SessionOptions(
            model=counterfoil.Model("any-model", base_url=model.url, api_key="any-key")
        )
        async with counterfoil.Runtime.in_process(ledger=project.ledger) as runtime:
            session = await runtime.resume_session(SESSION_ID, options)
            await session.send_and_wait("What was it?")
        (request,) = model.requests
    said = [message.get("content") for message in request.messages if message["role"] != "system"]
    expected = ["Remember the milk.", "Noted: milk", "I made a note.", "What was it?"]
    assert [text for text in said if text] == expected


def test_the_sign_in_is_still_there(project):
    (row,) = json.loads(project.run("connectors", "list", "--json", "--config", "signed-in.json"))
    assert row.items() >= {"name": "wiki", "status": "connected", "source": "config"}.items()


def test_the_wrapped_config_is_checked_and_unwrapped(project):
    assert json.loads(project.run("check", "--json", "--config", project.config))["ok"]
    project.run("wrap", "--undo", project.config)
    unwrapped = json.loads((DATA / "unwrapped.json").read_text())
    assert json.loads(project.config.read_text()) == unwrapped
