"""Hooks, questions and tokens through our own API, on every transport."""

import asyncio
import contextvars
import sys

import pytest

from counterfoil import Model, Servers, SessionError, SessionOptions, UsageError
from counterfoil.testing import ToolUse
from tests.support import asking_server
from tests.support.oauth import ProtectedDesk
from tests.support.sessions import options, until
from tests.support.vendors import Vendor, answer

in_process = pytest.mark.parametrize("transport", ["in_process"])
USER = contextvars.ContextVar("user")


async def test_hooks_and_the_models_question(runtime, model):
    paid = []

    def pay(euros: int):
        paid.append(euros)

    async def check(call):
        if call["toolName"] == "pay":
            return {"modifiedArgs": {"euros": 500 // call["toolArgs"]["euros"]}}
        return None

    def ask_user(question, choices):
        return f"{USER.get()} says {choices[0]}"

    question = ToolUse("ask_user", {"question": "Pay?", "choices": ["yes"]})
    model.add(question, ToolUse("pay", {"euros": 100}), ToolUse("pay", {"euros": 0}), "Paid.")
    USER.set("ann")
    ended = []
    hooks = {"preToolUse": check, "sessionEnd": ended.append}
    async with await runtime.create_session(
        options(model, pay, hooks=hooks, ask_user=ask_user)
    ) as session:
        assert await session.send_and_wait("Pay.") == "Paid."
    answered, _, unchecked = model.requests[-1].tool_results
    assert (answered, paid) == ("User responded: ann says yes", [5])
    assert unchecked.startswith("Not executed")
    assert [each["finalMessage"] for each in ended] == ["Paid."]


@pytest.mark.parametrize("ending", ["abort", "disconnect"])
async def test_a_handler_is_cancelled_when_its_question_ends(runtime, model, ending):
    steps = []

    async def ask_user(question, choices):
        steps.append("asked")
        try:
            await asyncio.Future()
        finally:
            steps.append("ended")

    model.add(ToolUse("ask_user", {"question": "Well?"}))
    session = await runtime.create_session(options(model, ask_user=ask_user))
    await session.send("Ask.")
    await until(lambda: steps)
    await getattr(session, ending)()
    await until(lambda: steps == ["asked", "ended"])


@in_process
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_servers_question_is_answered(runtime, model, era):
    asked = []

    def elicit(question):
        asked.append((question.tool, question.message, list(question.schema["properties"])))
        return {"floor": 3}

    rooms = {"command": sys.executable, "args": [asking_server.__file__, era]}
    model.add(ToolUse("rooms__book"), "Booked.")
    given = options(model, servers=Servers(mcp={"rooms": rooms}), elicit=elicit)
    await (await runtime.create_session(given)).send_and_wait("Book.")
    assert model.requests[-1].tool_results[0].startswith("booking 1: floor 3")
    assert asked == [("rooms__book", "Which floor?", ["floor"])]


@in_process
async def test_a_server_gets_the_hosts_token_and_a_new_one_when_it_refuses_that(
    runtime, model, ledger
):
    desk, reasons, seen = ProtectedDesk(), [], []

    async def sign_in(request):
        reasons.append((request.reason, request.scope))
        if request.reason == "refresh":
            return None
        await desk.control("set", keys={f"canary-{len(reasons)}": "ann"}, failCalls=0)
        return f"canary-{len(reasons)}"

    servers = Servers(mcp={"desk": {"url": desk.url}}, sign_in=sign_in)
    session = await runtime.create_session(options(model, servers=servers, on_event=seen.append))
    for title, change in [("a", {}), ("b", {"keys": {}}), ("c", {"failCalls": 403})]:
        await desk.control("set", **change)
        model.add(ToolUse("desk__create_ticket", {"title": title}), "Filed.")
        await session.send_and_wait("File it.")
    assert reasons == [
        ("initial", None),
        ("refresh", None),
        ("reauth", None),
        ("upscope", "openid"),
    ]
    assert await desk.titles() == ["a", "b", "c"]
    await runtime.stop()
    await desk.assert_no_secret_in(ledger.parent, seen)


@in_process
async def test_two_users_tokens_never_share_a_call(runtime, model):
    desk, turns = ProtectedDesk(), []
    await desk.control("set", keys={"ann": "ann", "bob": "bob"})
    for count, user in enumerate(["ann", "bob"], 1):
        servers = Servers(mcp={"desk": {"url": desk.url}}, sign_in=lambda _, user=user: user)
        model.add(ToolUse("desk__create_ticket", {"title": "slow"}))
        session = await runtime.create_session(options(model, servers=servers))
        turns.append(asyncio.create_task(session.send_and_wait("File it.")))

        async def filed(count=count):
            return len(await desk.titles()) == count

        await until(filed)
    model.add("Filed.", "Filed.")
    await desk.control("release")
    assert await asyncio.gather(*turns) == ["Filed.", "Filed."]


@pytest.mark.parametrize(("api", "wire"), [("anthropic", "messages"), ("responses", "responses")])
@pytest.mark.parametrize("transport", ["in_process", "tcp"])
async def test_each_request_gets_a_fresh_token_and_the_model_can_change(runtime, api, wire):
    tokens = iter(["first-token", "second-token"])
    async with Vendor() as vendor:
        vendor.add(answer(wire, True, "One."), answer(wire, True, "Two."))
        model = Model("small", base_url=vendor.url, api=api, token=lambda: next(tokens, None))
        session = await runtime.create_session(SessionOptions(model=model))
        assert await session.send_and_wait("Hi") == "One."
        await session.set_model("large")
        assert await session.send_and_wait("Hi") == "Two."
        with pytest.raises(SessionError, match="no token for the model provider"):
            await session.send_and_wait("Hi")
    assert [body["model"] for body in vendor.bodies] == ["small", "large"]
    sent = [request.headers["Authorization"] for request in vendor.requests]
    assert sent == ["Bearer first-token", "Bearer second-token"]


@in_process
async def test_a_mistyped_hook_is_refused(runtime, model):
    with pytest.raises(UsageError, match="did you mean 'preToolUse'"):
        await runtime.create_session(options(model, hooks={"preTooluse": print}))
