"""Who may call what, through a real gateway. What reaches a server is counted there."""

import asyncio
import json

import pytest

from counterfoil.engine import Engine, OperationError
from counterfoil.ledger.opening import open_ledger
from tests.support import programs
from tests.support.gateway import COUNTERFOIL, MODERN, operation_of, text_of
from tests.support.gateway_http import events_of

TOKENS = {name: f"{name}-0123456789abcdef" for name in ("ann", "bob", "eve")}
TASK = {"taskId": "t-1", "status": "working"}
EVERYTHING = {
    "capabilities": {name: {} for name in ("tools", "prompts", "resources", "tasks")},
    "scripts": {
        "prompts/list": [["result", {"prompts": [{"name": "greet"}]}]],
        "resources/list": [["result", {"resources": [{"uri": "desk:secret"}]}]],
        "tasks/list": [["result", {"tasks": [TASK]}]],
        "tasks/get": [["result", TASK]],
    },
}


def outcome_of(reply):
    return operation_of(reply)["outcome"]


async def listed(caller, kind, by="name"):
    return [each[by] for each in (await caller.request(f"{kind}/list"))["result"][kind]]


async def denials(bench):
    return [
        (each.operation.principal, each.operation.server, each.operation.tool)
        for each in await bench.histories()
        if any(entry.detail == "denied by the access policy" for entry in each.evidence)
        and (each.operation.outcome, each.operation.attempts) == ("not_executed", 0)
    ]


async def approve(bench, reply, by):
    engine = await Engine.start(await open_ledger(bench.ledger))
    try:
        await engine.release(operation_of(reply)["id"], by=by)
    finally:
        await engine.close()


async def test_a_principal_lists_and_reaches_only_what_it_is_given(bench):
    desk, mail = bench.server(**EVERYTHING), bench.server("mail")
    bench.entries["broken"] = {"command": "no-such-program"}
    grants = {"ann": {"allow": {"desk": ["*"]}}, "bob": {"allow": {"desk": ["re*"]}}}
    await bench.serve_http(http={"tokens": TOKENS}, access={"principals": grants})
    ann, bob, eve = [await bench.caller(token=token).greet() for token in TOKENS.values()]

    assert [await listed(each, "tools") for each in (ann, bob, eve)] == [
        ["desk__write", "desk__read", "counterfoil_status"],
        ["desk__read", "counterfoil_status"],
        ["counterfoil_status"],
    ]
    assert "broken" not in str(await ann.request("tools/list"))
    assert [await listed(each, "prompts") for each in (ann, bob)] == [["desk__greet"], []]
    assert [await listed(each, "resources", "uri") for each in (ann, bob)] == [["desk:secret"], []]
    for caller, tool in ((bob, "desk__write"), (ann, "mail__read"), (eve, "desk__read")):
        denied = await caller.call(tool, idempotencyKey="K")
        assert (outcome_of(denied), denied["result"]["isError"]) == ("not_executed", True)
    assert (await bob.request("prompts/get", {"name": "desk__greet"}))["error"]["code"] == -31004
    assert "error" in await bob.request("resources/read", {"uri": "desk:secret"})

    assert desk.effects == desk.received("prompts/get") == desk.received("resources/read") == []
    assert (len(desk.pids), mail.pids) == (2, [])
    assert await denials(bench) == [
        ("bob", "desk", "write"),
        ("ann", "mail", "read"),
        ("eve", "desk", "read"),
        ("bob", "desk", "prompts/get"),
        ("bob", "*", "resources/read"),
    ]
    assert outcome_of(await bob.call("desk__read", idempotencyKey="K")) == "executed"
    assert "result" in await ann.request("resources/read", {"uri": "desk:secret"})

    news = ["notifications/resources/updated", "notifications/tools/list_changed"]
    script = [*(["notify", method, {"uri": "desk:secret"}] for method in news), "reply"]
    for caller, first in zip((ann, bob), news, strict=True):
        standing = await caller.get()
        await caller.call("desk__read", {"script": script})
        assert (await anext(events_of(standing)))[1]["method"] == first


async def test_a_reload_withdraws_calls_results_tasks_and_resources_of_the_only_server(bench):
    desk = bench.server(**EVERYTHING)

    def policy(*tools):
        access = {"principals": {"*": {"allow": {"desk": tools}}}}
        return {"http": {"tokens": TOKENS}, "access": access}

    gateway = await bench.serve_http(**policy("*"))
    ann = await bench.caller(token=TOKENS["ann"]).greet()
    done = operation_of(await ann.call("write", {"title": "canary"}, idempotencyKey="K"))
    await ann.call("write", {"script": [["result", {"task": TASK}]]}, task={})
    await ann.request("resources/subscribe", {"uri": "desk:secret"})
    status = {"operation_id": done["id"]}
    assert "canary" in text_of(await ann.call("counterfoil_status", status))
    assert await listed(ann, "tasks", "taskId") == ["t-1"]

    bench.configure(**policy("read"))
    await gateway.logged("was reloaded")

    assert await listed(ann, "tools") == ["read", "counterfoil_status"]
    repeat = await ann.call("write", {"title": "canary"}, idempotencyKey="K")
    told = await ann.call("counterfoil_status", status)
    assert (outcome_of(told), "canary" in str([repeat, told])) == ("executed", False)
    assert [await listed(ann, kind) for kind in ("prompts", "resources", "tasks")] == [[]] * 3
    methods = ["tasks/result", "tasks/cancel", "prompts/get", "resources/read"]
    methods += ["completion/complete", "acme/export"]
    for method in methods:
        params = {"taskId": "t-1", "name": "greet", "uri": "desk:secret"}
        assert (await ann.request(method, params))["error"]["code"] == -31004
        assert desk.received(method) == []
    assert "error" in await ann.request("resources/subscribe", {"uri": "desk:secret"})
    assert len(desk.received("resources/unsubscribe")) == 1
    assert [tool for _, _, tool in await denials(bench)] == [
        "write",
        *methods,
        "resources/subscribe",
    ]


async def test_groups_follow_the_token_of_each_request(bench, issuer):
    desk = bench.server()
    groups = {
        "support": {"allow": {"desk": ["*"]}},
        "trainees": {"approve": {"desk": ["write"]}},
    }
    jwt = issuer.options | {"groups_claim": "realm.roles"}
    await bench.serve_http(http={"jwt": jwt}, access={"groups": groups})
    ann = await bench.caller(token=issuer.token(realm={"roles": ["support"]})).greet()

    def shows(roles):
        ann.headers["Authorization"] = f"Bearer {issuer.token(realm={'roles': roles})}"

    assert outcome_of(await ann.call("write")) == "executed"
    shows(["support", "trainees"])
    for spelling in ("write", "Write "):
        assert "needs a person's approval" in text_of(await ann.call(spelling))
    for roles in ("trainees", None):
        shows(roles)
        assert "access policy" in text_of(await ann.call("write"))
        assert await listed(ann, "tools") == ["counterfoil_status"]
    shows([{"name": "support"}])
    assert (await ann.send("ping")).status == 401
    assert (len(desk.effects), len(desk.pids)) == (1, 1)


async def test_nobody_approves_their_own_call_where_the_policy_says_so(bench):
    desk = bench.server()

    def policy(**more):
        everyone = {"allow": {"*": ["*"]}, "approve": {"desk": ["write"]}}
        return {"http": {"tokens": TOKENS}, "access": {"principals": {"*": everyone, "ann": more}}}

    gateway = await bench.serve_http(**policy())
    silent = bench.caller(MODERN, token=TOKENS["ann"])
    await approve(bench, await silent.call("write"), "ann")
    bench.configure(**policy(self_approval=False))
    await gateway.logged("was reloaded")
    ann, bob = [
        await bench.caller(token=TOKENS[name], capabilities={"elicitation": {}}).greet()
        for name in ("ann", "bob")
    ]

    _, question = await anext(events_of(await bob.send("tools/call", {"name": "write"})))
    assert question["method"] == "elicitation/create"
    async with asyncio.timeout(60):  # A question to ann would never be answered.
        asked = await ann.call("write")
    assert "someone other than ann" in text_of(asked)
    for herself in ("ann", "Ann@example.com", "jwt:ann", "a session's host"):
        with pytest.raises(OperationError, match="someone else"):
            await approve(bench, asked, herself)
    assert (outcome_of(await ann.call("write")), desk.effects) == ("not_executed", [])

    command = ["ops", "approve", operation_of(asked)["id"], "--ledger", str(bench.ledger), "--by"]
    for by, code in (("ann", 1), ("bob", 0)):
        process = await asyncio.create_subprocess_exec(*COUNTERFOIL, *command, by, env={})
        assert await process.wait() == code
    assert (outcome_of(await ann.call("write")), len(desk.effects)) == ("executed", 1)


@pytest.mark.parametrize(
    ("change", "text"),
    [({"allow": {"desk": ["read"]}}, "access policy"), ({"self_approval": False}, "other than")],
)
async def test_a_reload_applies_to_a_call_whose_approval_is_being_asked(bench, change, text):
    desk = bench.server()

    def policy(**more):
        grant = {"allow": {"desk": ["*"]}, "approve": {"desk": ["write", "raed"]}} | more
        return {"http": {"tokens": TOKENS}, "access": {"principals": {"ann": grant}}}

    gateway = await bench.serve_http(**policy())
    ann = bench.caller(MODERN, token=TOKENS["ann"], capabilities={"elicitation": {}})
    asked = (await ann.call("write"))["result"]
    await gateway.logged("desk: access: 'raed' under ann.approve matches no tool.*read")
    bench.configure(**policy(**change))
    await gateway.logged("was reloaded")

    yes = {
        key: {"action": "accept", "content": {"allow": "once"}} for key in asked["inputRequests"]
    }
    reply = await ann.call("write", requestState=asked["requestState"], inputResponses=yes)

    assert (outcome_of(reply), desk.effects) == ("not_executed", [])
    assert text in text_of(reply)


async def test_the_policy_in_the_manual_does_what_the_manual_says(bench, issuer):
    manual = (programs.ROOT / "docs" / "teams.md").read_text(encoding="utf-8")
    policy = json.loads(manual.split("```json")[2].split("```")[0])["counterfoil"]
    bench.server()
    billing = bench.server("billing", tools=[{"name": n} for n in ("get_bill", "refund", "void")])
    jwt = issuer.options | {"groups_claim": "groups"}
    await bench.serve_http(http={"tokens": TOKENS, "jwt": jwt}, **policy)
    helper = bench.caller(MODERN, token=issuer.token(sub="cy", groups=["support"]))

    tools = ["desk__write", "desk__read", "billing__get_bill", "billing__refund"]
    assert await listed(helper, "tools") == [*tools, "counterfoil_status"]
    assert "someone other than jwt:cy" in text_of(await helper.call("billing__refund"))
    assert billing.effects == []
    ann = bench.caller(MODERN, token=TOKENS["ann"])
    assert outcome_of(await ann.call("billing__refund")) == "executed"
