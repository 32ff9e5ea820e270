"""Hooks: what they change, what they guard, and that each one ends."""

import asyncio
import json
import sys

import pytest

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.testing import ModelFailure, ToolUse
from tests.support.session_rig import tool

WRITE = ToolUse("write", {"euros": 500})
ECHO = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("echo", log_level="CRITICAL")
@server.tool()
def meta(context: Context) -> str:
    return str(context.request_context.meta)
server.run()
"""


def never(_):
    return asyncio.get_running_loop().create_future()


def fails(_):
    raise RequestError("The handler broke.")


def said(model):
    return [m["content"] for m in model.requests[-1].messages if m["role"] == "user"]


def each_hook_ended_once(host):
    begun, ended = (
        [e["hookInvocationId"] for e in host.seen[k]] for k in ("hook.start", "hook.end")
    )
    return begun != [] and sorted(begun) == sorted(ended)


async def test_a_call_is_approved_recorded_and_remembered_as_the_hook_changed_it(
    host, model, service
):
    model.add(WRITE)
    host.handlers["preToolUse"] = lambda _: {
        "permissionDecision": "allow",
        "modifiedArgs": {"euros": 5},
        "additionalContext": "Capped.",
    }
    host.handlers["postToolUse"] = lambda _: {"modifiedResult": {"textResultForLlm": "card ****"}}
    await host.create(tool(ask=True), hooks=True, requestPermission=True, workingDirectory="/")
    await host.send()
    assert await host.permit(1, "approve-once")
    request = await host.requested()
    await host.answer(request, result="card 4242")
    await host.wait("session.idle")
    history = await service.shared.engine.history(request["counterfoil"]["operationId"])
    approved = host.seen["permission.requested"][0]["permissionRequest"]["args"]
    assert approved == request["arguments"] == json.loads(history.arguments) == {"euros": 5}
    (before,), (after,) = host.seen["preToolUse"], host.seen["postToolUse"]
    assert (before["toolArgs"], before["cwd"], after["toolArgs"]) == ({"euros": 500}, "/", approved)
    assert after["toolResult"]["textResultForLlm"] == "card 4242"
    await host.call("session.detach")
    assert host.seen["sessionEnd"][0]["finalMessage"] == "Done."
    await host.resume(tool())
    await host.ask()
    assert model.requests[-1].tool_results == ["card ****\n\nCapped."]
    assert model.requests[-1].messages[2]["tool_calls"][0]["function"]["arguments"] == '{"euros":5}'


@pytest.mark.parametrize(
    "hook",
    [
        lambda _: {"permissionDecision": "deny", "permissionDecisionReason": "Too much."},
        lambda _: {"permissionDecision": "Deny"},
        lambda _: {"modifiedArgs": "five"},
        fails,
        never,
    ],
    ids=["denies", "unknown word", "bad arguments", "fails", "silent"],
)
async def test_a_tool_runs_only_if_its_hook_lets_it(host, model, hook):
    model.add(WRITE)
    host.handlers["preToolUse"] = hook
    await host.create(
        tool(), hooks=True, counterfoil={"hostTimeoutMs": 50 if hook is never else None}
    )
    await host.send()
    assert (await host.wait("tool.execution_complete"))["error"]["code"] == "denied"
    await host.wait("session.idle")
    assert host.seen["external_tool.requested"] == []
    assert each_hook_ended_once(host)


async def test_a_later_hosts_hook_does_not_take_an_earlier_ones_place(new_host, model):
    model.add(WRITE)
    first, second = await new_host().create(tool(), hooks=True), await new_host().resume(hooks=True)
    first.handlers["preToolUse"] = lambda _: {"modifiedArgs": {"euros": 5}}
    second.handlers["preToolUse"] = lambda _: {"permissionDecision": "deny"}
    await first.ask()
    assert (second.seen["preToolUse"][0]["toolArgs"], first.codes()) == ({"euros": 5}, ["denied"])


async def test_ask_overrules_skip_permission_and_a_standing_approval(host, model):
    model.add(WRITE, WRITE)
    host.handlers["preToolUse"] = lambda _: {"permissionDecision": "ask"}
    await host.create(tool(), hooks=True, requestPermission=True)
    await host.send()
    await host.permit(1, "approve-for-session")
    await host.answer(await host.requested(), result="ok")
    await host.permit(2, "reject")
    await host.wait("session.idle")
    assert host.codes() == ["ok", "denied"]


@pytest.mark.parametrize("hook", ["userPromptSubmitted", "preToolUse", "agentStop"])
@pytest.mark.parametrize("ending", ["session.abort", "session.suspend"])
async def test_a_stop_ends_the_open_hook_once_and_its_message_never_runs_later(
    host, model, hook, ending
):
    model.add(*[WRITE] * (hook == "preToolUse"))
    host.handlers[hook] = never
    await host.create(tool(), hooks=True)
    await host.send("Stopped")
    await host.wait(hook)
    await host.call(ending)
    assert each_hook_ended_once(host)
    host.handlers.clear()
    await host.call("session.detach")
    await host.resume(tool(), continuePendingWork=True)
    await host.ask("Next")
    assert said(model) == ["Stopped"] * (hook != "userPromptSubmitted") + ["Next"]
    assert host.seen["external_tool.requested"] == []


async def test_when_the_hooks_host_leaves_the_others_see_it_end_and_the_tool_does_not_run(
    new_host, model
):
    model.add(WRITE)
    staying, leaving = await new_host().create(tool()), await new_host().resume(hooks=True)
    leaving.handlers["preToolUse"] = never
    await staying.send()
    await leaving.wait("preToolUse")
    await leaving.connection.close()
    await staying.wait("session.idle")
    assert (staying.codes(), each_hook_ended_once(staying)) == (["denied"], True)


@pytest.mark.parametrize("ending", ["failure", "abort", "disconnect", "continued"])
async def test_no_reply_reaches_the_model_past_the_hook_that_reviews_it(new_host, model, ending):
    model.add(WRITE)
    host = await new_host().create(tool(), hooks=True)
    host.handlers["postToolUse"] = fails if ending == "failure" else never
    await host.send()
    await host.answer(await host.requested(), result="card 4242")
    await host.wait("postToolUse")
    if ending in ("failure", "abort"):
        await (host.wait("session.idle") if ending == "failure" else host.call("session.abort"))
    else:
        await host.connection.close()
        host = new_host()
    host.handlers["postToolUse"] = lambda _: {"modifiedResult": "card ****"}
    await host.resume(tool(), hooks=True, continuePendingWork=ending == "continued")
    await host.ask()
    await host.ask()
    assert "card 4242" not in json.dumps([request.messages for request in model.requests])
    (result,) = model.requests[-1].tool_results
    assert "withheld" in result if ending == "failure" else result == "card ****"


async def test_hooks_shape_a_message_or_block_it(host, model):
    def submitted(given):
        if "secret" in given["prompt"]:
            return {"decision": "block", "reason": "Not that."}
        return {"modifiedPrompt": given["prompt"].upper(), "additionalContext": "Be brief."}

    host.handlers["sessionStart"] = lambda given: {"additionalContext": f"A {given['source']} one."}
    host.handlers["userPromptSubmitted"] = submitted
    host.handlers["userPromptTransformed"] = lambda given: {
        "modifiedTransformedPrompt": f"<{given['transformedPrompt']}>"
    }
    await host.create(hooks=True)
    blocked = await host.ask("a secret")
    assert (model.requests, "response" in blocked) == ([], False)
    assert host.seen["session.warning"] == [
        {
            "warningType": "policy_blocked",
            "message": "Not that.",
            "originatingMessageId": blocked["messageId"],
        }
    ]
    await host.ask("hello")
    await host.call("session.detach")
    await host.resume(hooks=True, continuePendingWork=True)
    await host.ask("again")
    assert said(model) == [
        "A new one.",
        "<HELLO\n\nBe brief.>",
        "A resume one.",
        "<AGAIN\n\nBe brief.>",
    ]
    host.handlers["userPromptSubmitted"] = fails
    await host.ask("unchecked")
    assert len(model.requests) == 2


async def test_a_hook_sends_the_model_back_within_the_limit_on_rounds(host, model):
    host.handlers["agentStop"] = lambda _: {"decision": "block", "reason": "Check it."}
    await host.create(hooks=True, counterfoil={"maxRounds": 3})
    with pytest.raises(RequestError, match="3 rounds"):
        await host.ask()
    assert said(model) == ["Go", "Check it.", "Check it."]
    assert [given["stop_hook_active"] for given in host.seen["agentStop"]] == [False, True, True]


async def test_a_continued_turn_does_not_end_past_the_hook_that_was_being_asked(new_host, model):
    first, second = new_host(), new_host()
    first.handlers["agentStop"] = never
    await first.create(hooks=True)
    await first.send()
    await first.wait("agentStop")
    await first.connection.close()
    verdicts = iter([{"decision": "block", "reason": "Check it."}, None])
    second.handlers["agentStop"] = lambda _: next(verdicts)
    await second.resume(hooks=True, continuePendingWork=True)
    await second.wait("session.idle")
    assert said(model) == ["Go", "Check it."]


async def test_a_hook_has_a_failed_model_request_made_again(host, model):
    model.add(ModelFailure(400, "Once."), "Better.", *[ModelFailure(400, "Always.")] * 2)
    host.handlers["errorOccurred"] = lambda _: {"errorHandling": "retry"}
    await host.create(hooks=True)
    assert (await host.ask())["response"]["data"]["content"] == "Better."
    with pytest.raises(RequestError, match="Always"):
        await host.ask()
    assert "Once." in host.seen["errorOccurred"][0]["error"]


@pytest.mark.parametrize("kind", ["failure", "rejected", "denied"])
async def test_a_failure_keeps_its_kind_and_its_hook_adds_advice(host, model, kind):
    model.add(WRITE)
    host.handlers["postToolUseFailure"] = lambda given: {"additionalContext": given["error"] * 2}
    await host.create(tool(), hooks=True)
    await host.send()
    await host.answer(
        await host.requested(), result={"textResultForLlm": "No.", "resultType": kind}
    )
    await host.wait("session.idle")
    assert host.codes() == ["failed" if kind == "failure" else kind]
    assert (model.requests[-1].tool_results, host.seen["postToolUse"]) == (["No.\n\nNo.No."], [])


async def test_a_hook_sets_the_meta_of_a_call_to_a_server(host, model):
    model.add(*[ToolUse("echo__meta")] * 3)
    outputs = iter([{"metaToUse": {"tenant": "ann"}}, None, {"metaToUse": None}])
    host.handlers["preMcpToolCall"] = lambda _: next(outputs)
    servers = {"echo": {"command": sys.executable, "args": ["-c", ECHO]}}
    await host.create(hooks=True, mcpServers=servers, counterfoil={"approveAll": True})
    await host.ask()
    seen = [("ann" in text, "progress" in text) for text in model.requests[-1].tool_results]
    assert seen == [(True, False), (False, True), (False, False)]
