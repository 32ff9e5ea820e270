"""Questions for the user, and how each of them ends."""

import asyncio
import sys

import pytest

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.testing import ToolUse
from tests.support import asking_server
from tests.support.oauth import ProtectedDesk
from tests.support.session_rig import tool

ASK = ToolUse("ask_user", {"question": "Which?", "choices": ["Red", "Blue"]})
WRITE = ToolUse("write", {"euros": 5})
ANYONE = {"approveAll": True}

each_ending = pytest.mark.parametrize("ending", ["abort", "disconnect", "timeout"])


async def watcher_and_asked(new_host, ending, **settings):
    """One host stays to watch. The other has the handler."""
    own = {**ANYONE, "hostTimeoutMs": 200 if ending == "timeout" else None}
    asked = await new_host().create(counterfoil=own, **settings)
    return await new_host().resume(counterfoil=ANYONE), asked


async def end(asked, ending):
    if ending != "timeout":
        await (asked.call("session.abort") if ending == "abort" else asked.connection.close())


def asking(era):
    return {"rooms": {"command": sys.executable, "args": [asking_server.__file__, era]}}


async def fill_in(host, count, action="accept", **content):
    request = await host.wait("elicitation.requested", count)
    result = {"action": action, "content": content}
    method = "session.ui.handlePendingElicitation"
    return (await host.call(method, requestId=request["requestId"], result=result))["success"]


@each_ending
async def test_the_models_question_gets_one_result(new_host, model, ending):
    model.add(ASK)
    watcher, asked = await watcher_and_asked(new_host, ending, requestUserInput=True)
    answer = asyncio.get_running_loop().create_future()
    asked.handlers["userInput.request"] = lambda _: answer
    await watcher.send()
    await asked.wait("userInput.request")
    await end(asked, ending)
    await watcher.wait("session.idle")
    await watcher.ask()
    assert answer.cancelled()
    assert [result["success"] for result in watcher.seen["tool.execution_complete"]] == [False]


async def test_ask_user_is_offered_only_with_a_handler_and_can_be_excluded(host, model):
    await host.create()
    await host.ask()
    await host.resume(requestUserInput=True)
    await host.ask()
    await host.resume(requestUserInput=True, excludedTools=["builtin:ask_user"])
    await host.ask()
    assert [request.tool_names for request in model.requests] == [[], ["ask_user"], []]


@each_ending
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_servers_question_gets_one_completion(new_host, model, era, ending):
    model.add(ToolUse("rooms__book"))
    settings = {"requestElicitation": True, "mcpServers": asking(era)}
    watcher, asked = await watcher_and_asked(new_host, ending, **settings)
    await watcher.send()
    request = await watcher.wait("elicitation.requested")
    assert (request["elicitationSource"], request["message"]) == ("rooms", "Which floor?")
    await end(asked, ending)
    await watcher.wait("session.idle")
    assert not await fill_in(watcher, 1, floor=3)
    assert watcher.seen["elicitation.completed"] == [
        {"requestId": request["requestId"], "action": "cancel"}
    ]
    assert [result["success"] for result in watcher.seen["tool.execution_complete"]] == [False]
    assert (await watcher.ask())["response"]["data"]["content"] == "Done."


async def test_clients_learn_whether_anybody_answers_forms(new_host):
    first, form = new_host(), {"message": "Sure?", "requestedSchema": {}}
    await first.create()
    with pytest.raises(RequestError, match="no client of the session has a handler"):
        await first.call("session.ui.elicitation", **form)
    second = await new_host().resume(requestElicitation=True)
    asking_twice = [asyncio.create_task(first.call("session.ui.elicitation", **form)) for _ in "ab"]
    await second.wait("elicitation.requested", 2)
    assert await fill_in(second, 1, sure=True)
    await second.call("session.detach")
    answers = await asyncio.gather(*asking_twice)
    assert answers == [{"action": "accept", "content": {"sure": True}}, {"action": "cancel"}]
    assert [e["ui"]["elicitation"] for e in first.seen["capabilities.changed"]] == [True, False]


@pytest.mark.parametrize(
    ("action", "content", "runs"),
    [
        ("accept", {"allow": "run it again"}, True),
        ("accept", {}, False),
        ("decline", {"allow": "once"}, False),
    ],
)
async def test_after_a_handler_threw_only_the_users_choice_lets_the_repeat_run(
    host, model, action, content, runs
):
    model.add(WRITE, WRITE)
    await host.create(tool(), requestElicitation=True)
    await host.send()
    await host.answer(await host.requested(), error="The bank timed out.")
    question = await host.wait("elicitation.requested")
    assert (question["elicitationSource"], len(host.seen["external_tool.requested"])) == (
        "counterfoil",
        1,
    )
    await fill_in(host, 1, action, **content)
    if runs:
        await host.answer(await host.requested(2), result="Paid.")
    await host.wait("session.idle")
    assert host.codes() == ["unconfirmed", "ok" if runs else "held"]


@each_ending
async def test_a_sign_in_gets_one_completion_and_the_server_then_needs_one(new_host, ending):
    servers = {"desk": {"type": "http", "url": ProtectedDesk().url}}
    watcher, asked = await watcher_and_asked(new_host, ending, mcpServers=servers)
    await asked.call("session.eventLog.registerInterest", eventType="mcp.oauth_required")
    request = await watcher.wait("mcp.oauth_required")
    await end(asked, ending)
    await watcher.wait("mcp.oauth_completed")
    late = {"requestId": request["requestId"], "result": {"kind": "token", "accessToken": "late"}}
    assert await watcher.call("session.mcp.oauth.handlePendingRequest", **late) == {
        "success": False
    }
    (server,) = (await watcher.call("session.mcp.list"))["servers"]
    assert server["status"] == "needs-auth"
    assert watcher.seen["mcp.oauth_completed"] == [
        {"requestId": request["requestId"], "outcome": "cancelled"}
    ]


async def test_a_hosts_own_lines_are_events_and_stay_out_of_the_conversation(host, model):
    await host.create()
    await host.call("session.log", message="Kept")
    await host.call("session.log", message="Passing", ephemeral=True)
    await host.ask()
    assert [line["message"] for line in host.seen["session.info"]] == ["Kept", "Passing"]
    assert [line["message"] for line in await host.history("session.info")] == ["Kept"]
    assert "Kept" not in str(model.requests[0].messages)
