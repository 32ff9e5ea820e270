"""The stock Python SDK's handlers: hooks, questions, sign-ins and tokens."""

import json
import sys

from counterfoil.testing import ToolUse
from tests.support import asking_server
from tests.support.oauth import ProtectedDesk
from tests.support.stock_python import Seen, Writer, settings


async def test_hooks_a_question_and_a_token_callback(client, model):
    writer, seen, ended = Writer(), Seen(), []

    def check(call, _):
        if call["toolName"] == "write" and call["toolArgs"]["euros"] > 100:
            return {"permissionDecision": "deny", "permissionDecisionReason": "Too much."}
        return None

    question = ToolUse("ask_user", {"question": "How much?", "choices": ["5"]})
    model.add(ToolUse("write", {"euros": 500}), question, ToolUse("write", {"euros": 5}), "Paid.")
    options = settings(
        model,
        tools=[writer.tool],
        on_event=seen,
        hooks={"on_pre_tool_use": check, "on_session_end": lambda given, _: ended.append(given)},
        on_user_input_request=lambda asked, _: {
            "answer": asked["choices"][0],
            "wasFreeform": False,
        },
        provider={"base_url": model.url, "bearer_token_provider": lambda _: "the-fresh-token"},
    )
    session = await client.create_session(**options)
    await session.set_model("another", reasoning_effort="low")
    assert (await session.send_and_wait("Pay")).data.content == "Paid."
    await session.disconnect()
    last = model.requests[-1]
    assert last.tool_results[:2] == [
        "Not executed: a hook denied it. Too much.",
        "User selected: 5",
    ]
    assert (last.headers["authorization"], last.body["model"]) == (
        "Bearer the-fresh-token",
        "another",
    )
    assert (writer.effects, len(ended)) == ([{"euros": 5}], 1)
    assert len(seen.of("hook.start")) == len(seen.of("hook.end")) > 0
    assert seen.of("session.warning") == []


async def test_forms_and_a_sign_in(client, model):
    desk, asked = ProtectedDesk(), []
    await desk.control("set", keys={"the-token": "ann"})

    def sign_in(request, _):
        asked.append(request)
        return {"kind": "token", "accessToken": "the-token"}

    servers = {
        "rooms": {"command": sys.executable, "args": [asking_server.__file__, "modern"]},
        "desk": {"type": "http", "url": desk.url},
    }
    filled = {"action": "accept", "content": {"floor": 3, "confirmed": True}}
    model.add([ToolUse("rooms__book"), ToolUse("desk__create_ticket", {"title": "a"})], "Done.")
    handlers = {"on_elicitation_request": lambda _: filled, "on_mcp_auth_request": sign_in}
    session = await client.create_session(**settings(model, mcp_servers=servers, **handlers))
    assert await session.ui.confirm("Sure?")
    await session.send_and_wait("Go")
    assert model.requests[-1].tool_results[0].startswith("booking 1: floor 3")
    assert await desk.titles() == ["a"]
    assert [json.loads(each["resourceMetadata"])["resource"] for each in asked] == [desk.url]


async def test_options_that_are_not_served_are_named(client, model):
    seen = Seen()
    unserved = {"skill_directories": ["skills"], "on_exit_plan_mode_request": print}
    await client.create_session(**settings(model, on_event=seen, enable_skills=False, **unserved))
    warning = await seen.wait("session.warning")
    assert warning.message.endswith("no effect: requestExitPlanMode, skillDirectories.")
