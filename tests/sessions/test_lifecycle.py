import asyncio
import subprocess
import sys
import time

import pytest

from counterfoil.app.session_servers import open_session_service
from counterfoil.engine import Engine, Settings, recovery
from counterfoil.engine.clock import Clock, uptime
from counterfoil.ledger.interface import LedgerError
from counterfoil.ledger.opening import open_ledger
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.table import METHODS
from counterfoil.sessions.connection import HANDLERS, ClientLine
from counterfoil.testing.scripted_model import ToolUse
from tests.support.engine_rig import until
from tests.support.session_rig import Host, tool


async def stored_ids(host):
    return [each["sessionId"] for each in (await host.call("session.list"))["sessions"]]


def test_the_table_and_the_handlers_name_the_same_methods():
    assert HANDLERS.keys() == METHODS.keys()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"enableFileHooks": True}, "'enableFileHooks' is not supported"),
        ({"sandboxConfig": {"enabled": True}}, "'sandboxConfig' is not supported"),
        ({"sessionLimits": {"maxAiCredits": 1}}, "'sessionLimits' is not supported"),
        ({"sessionId": ""}, "printable characters"),
        ({"sessionId": "a\0b"}, "printable characters"),
        ({"streaming": "yes"}, r"Expected `bool \| null`, got `str` - at `\$.streaming`"),
        ({"counterfoil": {"maxRounds": 0}}, "maxRounds must be from 1"),
        ({"counterfoil": {"servers": {"desk": {"tols": {}}}}}, "did you mean 'tools'"),
        (
            {"provider": {"baseUrl": "http://localhost", "apiKeyCommand": "get-key"}},
            "not supported",
        ),
        ({"provider": {"baseUrl": "localhost:11434"}}, "http or https URL"),
    ],
)
async def test_a_refused_create_leaves_nothing(host, service, settings, problem):
    with pytest.raises(RequestError, match=problem):
        await host.create(**settings)
    assert (await stored_ids(host), service.sessions) == ([], {})


async def test_guards_are_refused_on_every_route(host):
    guard = {"sandboxConfig": {"enabled": True}}
    await host.create(sandboxConfig={"enabled": False}, hooks=False, availableTools=None, new=1)
    for method, params in [
        ("session.resume", guard),
        ("session.options.update", guard),
        ("sessions.open", {"kind": "create", "options": guard}),
        ("session.send", {"prompt": "Go", "agentMode": "plan"}),
    ]:
        with pytest.raises(RequestError, match="not supported"):
            await host.call(method, **params)


async def test_a_cancelled_create_leaves_nothing(host, service):
    creating = asyncio.create_task(host.create())
    await host.wait("session.start")
    creating.cancel()
    await service.shared.background.wait()
    assert (await stored_ids(host), service.sessions) == ([], {})


async def test_a_failed_create_or_resume_leaves_the_session_as_it_was(host, new_host, model):
    await host.create(tool(), counterfoil={"principal": "alice"})
    other = new_host()
    with pytest.raises(RequestError, match="already exists"):
        await other.create()
    with pytest.raises(RequestError, match="principal cannot change"):
        await other.resume(tool("other"), model="another", counterfoil={"principal": "bob"})
    with pytest.raises(RequestError, match="not open on this connection"):
        await other.send()
    with pytest.raises(RequestError, match="Session not found"):
        await new_host("never").resume()
    await host.ask()
    assert (model.requests[0].body["model"], model.requests[0].tool_names[:-1]) == (
        "scripted",
        ["write"],
    )
    assert other.order == []


async def test_a_suspended_session_moves_between_processes(host, model, ledger_location):
    await host.create(systemMessage={"mode": "replace", "content": "Be brief."})
    await host.ask("here")
    async with open_session_service(ledger=ledger_location) as elsewhere:
        other = Host(elsewhere, model)
        for method in ("session.resume", "session.delete"):
            with pytest.raises(RequestError, match="open in another process"):
                await other.call(method)
        await host.call("session.suspend")
        await other.resume()
        await other.ask("there")
        with pytest.raises(RequestError, match="open in another process"):
            await host.send()
    await host.ask("back")
    contents = [message["content"] for message in model.requests[-1].messages]
    assert contents == ["Be brief.", "here", "Done.", "there", "Done.", "back"]


async def test_a_failed_detach_can_be_tried_again(host, service, monkeypatch):
    async def failing(*_, **__):
        raise LedgerError("The ledger is locked.")

    await host.create()
    with monkeypatch.context() as patch:
        patch.setattr(service.shared.ledger.sessions, "replace", failing)
        with pytest.raises(RequestError, match="locked"):
            await host.call("session.detach")
    answers = await asyncio.gather(host.call("session.detach"), host.call("session.destroy"))
    assert answers == [{"success": True}] * 2
    assert (await service.shared.ledger.sessions.get(host.session_id)).owner is None


async def test_delete_ends_a_running_call_and_keeps_its_operation(host, model):
    model.add(ToolUse("write"))
    await host.create(tool())
    await host.send()
    request = await host.requested()
    assert await host.call("session.delete") == {"success": True}
    assert len(host.seen["external_tool.completed"]) == 1
    assert (await host.operation(request))[0] == "unconfirmed"
    assert not (await host.call("session.delete"))["success"]


async def test_a_callback_that_raises_harms_no_other_client(service, host, caplog):
    await host.create()
    faulty = ClientLine(service, lambda _: 1 / 0)
    await faulty.request("session.resume", b'{"sessionId":"the-session"}')
    assert (await host.ask())["response"]["data"]["content"] == "Done."
    assert "event callback failed" in caplog.text
    caplog.clear()
    await faulty.close()


async def test_the_operators_policy_outranks_the_hosts(model, location):
    config = {"counterfoil": {"servers": {"host": {"tools": {"write": {"hide": True}}}}}}
    async with open_session_service(config=[config], ledger=location) as service:
        shown = {"servers": {"host": {"tools": {"write": {"hide": False}}}}}
        host = await Host(service, model).create(tool(hide=False), tool("b"), counterfoil=shown)
        await host.ask()
    assert model.requests[0].tool_names == ["b", "counterfoil_status"]


async def leave_a_call_unanswered(model, location):
    """Every task of the service is cancelled in mid-call, as `asyncio.run` does when it ends."""
    model.add(ToolUse("write"))
    async with open_session_service(ledger=location) as service:
        others = asyncio.all_tasks()
        host = await Host(service, model).create(tool())
        await host.send()
        request = await host.requested()
        for task in asyncio.all_tasks() - others:
            task.cancel()
    return host, request


async def test_the_service_closes_after_its_tasks_were_cancelled(model, location):
    host, _ = await leave_a_call_unanswered(model, location)
    assert len(host.seen["external_tool.completed"]) == 1
    async with open_session_service(ledger=location) as service:
        assert (await Host(service, model).resume()).codes() == ["unconfirmed"]


async def test_a_policys_secrets_are_not_stored_and_its_account_is(host, service, model):
    oauth = {"client_id": "app", "client_secret": "canary", "account": "ann"}
    policy = {"a": {"headers_command": "echo canary"}, "b": {"oauth": oauth}}

    def policy_in_force():
        return service.sessions[host.session_id].settings.counterfoil.servers

    await host.create(counterfoil={"servers": policy})
    assert b"canary" not in (await service.shared.ledger.sessions.get(host.session_id)).settings
    await host.call("session.suspend")
    await host.ask()
    assert policy_in_force() == policy
    await host.call("session.detach")
    await host.resume()
    assert policy_in_force() == {"a": {}, "b": {"oauth": {"client_id": "app", "account": "ann"}}}


async def test_a_call_whose_record_was_pruned_is_not_said_to_have_sent_nothing(
    model, location, monkeypatch
):
    _, request = await leave_a_call_unanswered(model, location)
    monkeypatch.setattr(recovery, "_FIRST_TIDY_S", 0)
    async with open_session_service(ledger=location) as service:
        host, ledger = Host(service, model), service.shared.ledger
        await host.operation(request, "resolve", outcome="executed", why="I saw it.")
        # Another process on the ledger, which keeps records for an hour, runs two days on.
        other = await Engine.start(
            await open_ledger(location),
            settings=Settings(retention=3600),
            clock=Clock(lambda: time.time() + 2 * 86_400, lambda: uptime() + 2 * 86_400),
        )

        async def is_empty():
            return not await ledger.count()

        await until(is_empty)
        await other.close()
        assert (await host.resume()).codes() == ["unconfirmed"]
        await host.ask()
    assert "no records that old" in model.requests[-1].tool_results[0]


async def test_nor_is_one_that_the_command_pruned_within_the_retention(model, location):
    _, request = await leave_a_call_unanswered(model, location)
    async with open_session_service(ledger=location) as service:
        await Host(service, model).operation(request, "resolve", outcome="executed", why="Seen.")

    # Two days on, when no repeat could match it. The milder prune must not undo the other's note.
    for age, deleted in (("1h", 1), ("30d", 0)):
        program = (
            "import time; now = time.time; time.time = lambda: now() + 2 * 86400\n"
            "import runpy; runpy.run_module('counterfoil', run_name='__main__')"
        )
        command = ["-c", program, "ledger", "prune", "--older-than", age, "--ledger", location]
        said = await asyncio.to_thread(subprocess.check_output, [sys.executable, *command])
        assert said.startswith(b"Deleted 1 operation" if deleted else b"Deleted no operations")

    async with open_session_service(ledger=location) as service:
        assert (await Host(service, model).resume()).codes() == ["unconfirmed"]
