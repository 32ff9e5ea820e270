"""Elicitation, roots, sampling and the gateway's own questions, between any two eras."""

import re
from types import SimpleNamespace

import pytest

from counterfoil.gateway.sampling import SamplingGate
from counterfoil.operations.policy import SamplingPolicy, ServerPolicy
from counterfoil.wire.messages import RpcError
from tests.support.gateway import LEGACY, MODERN, operation_of, text_of

ELICIT, SAMPLE = "elicitation/create", "sampling/createMessage"
ABLE = {"elicitation": {}, "roots": {}, "sampling": {}}
FORM = {"message": "Which floor?", "requestedSchema": {"type": "object", "properties": {}}}
FLOOR = {"action": "accept", "content": {"floor": 3}}
PROMPT = {"messages": [{"role": "user", "content": "a private thought"}], "maxTokens": 9999}
ASKING = {"script": ["effect", ["ask", ELICIT, FORM], ["ask", "roots/list"], "reply"]}


def input_required(method, params):
    asks = {"q": {"method": method, "params": params}}
    return ["result", {"resultType": "input_required", "inputRequests": asks, "requestState": "s"}]


def allow(label):
    return {"action": "accept", "content": {"allow": label}}


def answers_in(reply):
    return reply["result"]["structuredContent"]["answers"]


def next_round(reply, answer):
    (key,) = reply["result"]["inputRequests"]
    return {"inputResponses": {key: answer}, "requestState": reply["result"]["requestState"]}


async def converse(gateway, arguments, *answers):
    """Call `write` and give the answers in turn. Returns the questions and the last reply."""
    id, questions = gateway.send_call("write", arguments), []
    for answer in answers:
        if gateway.version == MODERN:
            reply = await gateway.reply(id)
            questions += reply["result"]["inputRequests"].values()
            id = gateway.send_call("write", arguments, **next_round(reply, answer))
        else:
            questions.append(await gateway.messages.take(lambda m: "id" in m and "method" in m))
            gateway.answer(questions[-1], answer)
    return questions, await gateway.reply(id)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_legacy_servers_requests_are_answered_within_one_dispatch(bench, version):
    desk = bench.server()
    gateway = await bench.serve(version=version, capabilities=ABLE)

    questions, reply = await converse(gateway, ASKING, FLOOR, {"roots": []})

    assert len(desk.received("tools/call")) == len(desk.effects) == 1
    assert [question["method"] for question in questions] == [ELICIT, "roots/list"]
    assert questions[0]["params"] == FORM
    assert [answer["result"] for answer in answers_in(reply)] == [FLOOR, {"roots": []}]
    assert operation_of(reply)["outcome"] == "executed"


async def test_our_request_state_works_once_and_only_on_its_own_request(bench):
    desk = bench.server()
    gateway = await bench.serve(version=MODERN, capabilities=ABLE)
    second = next_round(await gateway.call("write", ASKING), FLOOR)

    forged = second | {"requestState": second["requestState"][:-4] + "0000"}
    assert "not issued" in (await gateway.call("write", ASKING, **forged))["error"]["message"]
    assert "not issued" in (await gateway.call("write", {"n": 1}, **second))["error"]["message"]
    silent = await gateway.call("write", ASKING, requestState=second["requestState"])
    assert [asks["method"] for asks in silent["result"]["inputRequests"].values()] == [ELICIT]
    assert "used already" in (await gateway.call("write", ASKING, **second))["error"]["message"]

    assert len(desk.effects) == 1


async def test_a_caller_that_walks_away_from_a_question_is_asked_again_when_it_calls_afresh(bench):
    desk = bench.server()
    gateway = await bench.serve(version=MODERN, capabilities=ABLE)
    await gateway.call("write", ASKING)

    _, reply = await converse(gateway, ASKING, FLOOR, {"roots": []})

    assert len(desk.effects) == 1
    assert desk.received("notifications/cancelled") == []
    assert answers_in(reply)[0]["result"] == FLOOR


async def test_a_reply_that_comes_while_the_caller_is_away_waits_for_it(bench):
    desk = bench.server()
    gateway = await bench.serve(version=MODERN, capabilities=ABLE)
    question = '{"jsonrpc":"2.0","id":"q","method":"roots/list"}'
    arguments = {"script": ["effect", ["raw", question], ["wait", "go"], "reply"]}
    asked = await gateway.call("write", arguments)
    desk.open("go")
    await bench.recorded("missed")

    reply = await gateway.call("write", arguments, **next_round(asked, {"roots": []}))

    assert len(desk.effects) == 1
    assert text_of(reply) == "done"


@pytest.mark.parametrize("method", ["tools/call", "prompts/get"])
async def test_a_legacy_caller_answers_a_modern_servers_rounds(bench, method):
    key = "write" if method == "tools/call" else method
    desk = bench.server(eras=["modern"], scripts={key: [input_required(ELICIT, FORM)]})
    gateway = await bench.serve(capabilities=ABLE)

    id = gateway.send(method, {"name": "write"})
    question = await gateway.incoming(ELICIT)
    desk.configure(scripts={key: ["reply"]})
    gateway.answer(question, FLOOR)

    assert text_of(await gateway.reply(id)) == "done"
    _, second = (message["params"] for message in desk.received(method))
    assert (second["inputResponses"], second["requestState"]) == ({"q": FLOOR}, "s")
    assert len(await bench.histories()) == (method == "tools/call")


async def test_a_caller_that_cannot_be_asked_is_told_that_the_call_is_unfinished(bench):
    desk = bench.server(eras=["modern"], scripts={"write": [input_required(ELICIT, FORM)]})
    gateway = await bench.serve()

    reply = await gateway.call("write")

    assert len(desk.received("tools/call")) == 1
    assert reply["result"]["isError"]
    assert "does not support elicitation" in text_of(reply)
    assert operation_of(reply)["id"] in text_of(reply)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_a_person_releases_a_held_repeat_once_or_always(bench, version):
    desk = bench.server(http=True)
    gateway = await bench.serve(version=version, capabilities=ABLE)
    lost = {"script": ["effect", ["status", 500]]}
    await gateway.call("write", lost)

    for refusal in ({"action": "decline"}, {"action": "accept", "content": {}}, allow("not sure")):
        (question,), _ = await converse(gateway, lost, refusal)
    assert len(desk.effects) == 1
    choices = question["params"]["requestedSchema"]["properties"]["allow"]["enum"]
    assert choices == [
        "not sure",
        "it happened",
        "it did not",
        "run it again",
        "always for this tool",
    ]

    await converse(gateway, lost, allow("run it again"))
    await converse(gateway, lost, allow("once"))
    assert len(desk.effects) == 3
    await converse(gateway, lost, allow("always for this tool"))
    await converse(gateway, lost)
    assert len(desk.effects) == 5


@pytest.mark.parametrize(
    ("finding", "outcome", "effects"),
    [("it happened", "executed", 1), ("it did not", "not_executed", 2)],
)
async def test_a_person_sees_the_held_call_and_says_what_happened(bench, finding, outcome, effects):
    desk = bench.server(scripts={"write": ["effect", ["wait", "reply"]]})
    policy = {"desk": {"tools": {"write": {"redact": ["pin"]}}}}
    gateway = await bench.serve(capabilities=ABLE, servers=policy)
    arguments = {"title": "Café on fire", "pin": "4711"}
    call = gateway.send_call("write", arguments)
    await desk.reaches("reply")
    gateway.cancel(call)
    await bench.recorded("cancel_sent")
    desk.configure(scripts={})

    (question,), _ = await converse(gateway, arguments, allow(finding))

    shown = question["params"]["message"]
    assert re.search(r"(?s)seconds? ago.*Café on fire.*the caller stopped waiting", shown)
    assert '"4711"' not in shown
    first = (await bench.histories())[0]
    assert first.operation.outcome == outcome
    assert [entry.by for entry in first.evidence if entry.kind == "resolved"] == ["local"]
    assert len(desk.effects) == effects


@pytest.mark.parametrize("version", [LEGACY, MODERN])
@pytest.mark.parametrize("server_era", ["legacy", "modern"])
async def test_sampling_is_denied_unless_that_server_is_allowed(bench, version, server_era):
    scripts = {
        "legacy": [["ask", SAMPLE, PROMPT], "reply"],
        "modern": [input_required(SAMPLE, PROMPT)],
    }
    bench.server(eras=[server_era])
    bench.server("trusted")
    policy = {"trusted": {"sampling": "allow"}}
    gateway = await bench.serve(version=version, capabilities=ABLE, servers=policy)

    reply = await gateway.call("desk__write", {"script": scripts[server_era]})

    refusal = answers_in(reply)[0]["error"]["message"] if server_era == "legacy" else text_of(reply)
    assert "counterfoil.servers.desk.sampling" in refusal
    assert "inputRequests" not in reply["result"]
    assert gateway.messages.items == []


async def test_no_server_hears_of_sampling_while_all_are_denied(bench):
    desk = bench.server()
    await bench.serve(capabilities=ABLE)
    assert desk.received("initialize")[0]["params"]["capabilities"].keys() == {
        "elicitation",
        "roots",
    }


@pytest.mark.parametrize("version", [LEGACY, MODERN])
async def test_sampling_passes_the_rate_then_the_person_then_the_cap_unlogged(bench, version):
    bench.server()
    policy = {"desk": {"sampling": {"mode": "ask", "max_per_minute": 2, "max_tokens": 50}}}
    gateway = await bench.serve(
        "--log-level", "debug", version=version, capabilities=ABLE, servers=policy
    )
    arguments = {"script": [["ask", SAMPLE, PROMPT]] * 3 + ["reply"]}

    questions, reply = await converse(
        gateway, arguments, allow("no"), allow("once"), {"model": "m"}
    )
    await gateway.close()

    assert [question["method"] for question in questions] == [ELICIT, ELICIT, SAMPLE]
    assert questions[2]["params"] == PROMPT | {"maxTokens": 50}
    declined, sampled, throttled = answers_in(reply)
    assert "said no" in declined["error"]["message"]
    assert sampled["result"] == {"model": "m"}
    assert "2 a minute" in throttled["error"]["message"]
    assert "private thought" not in "".join(gateway.log.items)


async def test_a_modern_servers_sampling_is_approved_and_capped_before_the_caller_sees_it(bench):
    desk = bench.server(eras=["modern"], scripts={"write": [input_required(SAMPLE, PROMPT)]})
    policy = {"desk": {"sampling": {"mode": "ask", "max_tokens": 50}}}
    gateway = await bench.serve(version=MODERN, capabilities=ABLE, servers=policy)

    _, asked = await converse(gateway, {}, allow("once"))
    desk.configure(scripts={})
    reply = await gateway.call("write", **next_round(asked, {"model": "m"}))

    assert asked["result"]["inputRequests"]["q"]["params"]["maxTokens"] == 50
    assert len(desk.received("tools/call")) == 2
    assert operation_of(reply) == operation_of(asked) | {"outcome": "executed"}


async def test_the_sampling_rate_is_per_minute_and_per_principal():
    now = 0
    policy = ServerPolicy(sampling=SamplingPolicy(mode="allow", max_per_minute=1))
    gate, desk = SamplingGate(lambda: now), SimpleNamespace(name="desk", policy=policy)

    async def admit(principal):
        return await gate.admit(desk, principal, b'{"maxTokens":7}', None)

    assert await admit("ann") == await admit("bob") == b'{"maxTokens":7}'
    now = 59
    with pytest.raises(RpcError, match="1 a minute"):
        await admit("ann")
    now = 60
    assert await admit("ann")
