"""What every transport owes to a call: one sending, and one honest end."""

import asyncio
import json

import pytest

from counterfoil.sources.interface import SourceError
from counterfoil.wire.messages import MAX_DEPTH, MAX_SERVER_MESSAGE_BYTES, RpcError
from tests.support.attempts import LEGACY, MODERN, Inbox, Sent, call, send
from tests.support.upstream import eventually

STREAMS = ["stdio", "sse", "legacy_sse"]
ALL = [*STREAMS, "json"]


@pytest.mark.parametrize("transport", ALL)
async def test_numbers_and_unknown_fields_arrive_as_sent(pair, transport):
    server, source = pair(transport)
    numbers = [2**53, 2**53 + 1, 2**64 + 1]
    arguments = b'{\r\n  "n": %b,\n  "odd": "\\ud800"\n}' % json.dumps(numbers).encode()
    sent = await call(source, arguments=arguments, novel=[1], _meta={"traceparent": "00-a"})

    assert [effect["arguments"] for effect in server.effects] == [{"n": numbers, "odd": "\ud800"}]
    assert sent.result["structuredContent"]["arguments"] == {"n": numbers, "odd": "\ud800"}
    (request,) = server.received("tools/call")
    assert request["params"]["novel"] == [1]
    assert request["params"]["_meta"] == {"traceparent": "00-a"}
    assert request["id"] == sent.attempt.request_id
    assert sent.attempt.protocol_version == "2025-11-25"


async def test_nothing_leaves_before_send(pair):
    server, source = pair()
    await source.connect(LEGACY)
    Sent(source, "write", {}, LEGACY, {}, None).attempt.cancel("never sent")
    await call(source)
    assert len(server.received("tools/call")) == 1
    assert not server.received("notifications/cancelled")


@pytest.mark.parametrize("transport", ALL)
async def test_an_error_after_a_write_is_passed_on_and_claims_nothing(pair, transport):
    server, source = pair(transport)
    sent = await call(source, ["effect", ["error", -32602, "Ticket write not found"]])
    assert len(server.effects) == 1
    assert sent.ends == ["rpc_error"]
    assert sent.result == {"code": -32602, "message": "Ticket write not found"}


@pytest.mark.parametrize("transport", ALL)
async def test_a_server_that_dies_after_a_write_loses_the_call(pair, transport):
    server, source = pair(transport)
    sent = await call(source, ["effect", "exit"])
    assert len(server.effects) == 1
    assert sent.ends == ["lost"]


@pytest.mark.parametrize("transport", ["stdio", "json"])
async def test_an_unknown_tool_is_refused_with_the_servers_words(pair, transport):
    server, source = pair(transport)
    sent = await call(source, tool="absent")
    assert not server.effects
    assert (sent.ends, sent.retry) == (["refused"], False)
    assert sent.result["message"] == "Unknown tool: absent"


async def test_a_listed_tool_that_only_says_unknown_tool_is_not_taken_as_unrun(pair):
    _, source = pair()

    def says(text):
        return [
            "effect",
            ["result", {"isError": True, "content": [{"type": "text", "text": text}]}],
        ]

    assert (await call(source, says("Unknown tool: write"))).ends == ["tool_error"]
    assert (await call(source, [["error", -32602, "Unknown tool: other"]])).ends == ["rpc_error"]
    assert (await call(source, [["error", -32020, "a legacy server's own"]])).ends == ["rpc_error"]
    unlisted = await call(source, says("Unknown tool: gone")[1:], tool="gone")
    assert unlisted.ends == ["refused"]


@pytest.mark.parametrize("transport", ALL)
async def test_a_late_reply_settles_its_own_call(pair, transport):
    server, source = pair(transport)
    await source.connect(LEGACY)
    first = send(source, ["effect", ["wait", "one"], ["reply", "first"]])
    await server.reaches("one")
    first.attempt.cancel("timeout")
    first.attempt.cancel("again")
    second = send(source, [["wait", "two"], ["reply", "second"]])
    await eventually(lambda: server.received("notifications/cancelled"))
    server.open("one")
    assert (await first).text == "first"
    assert not second.ends
    server.open("two")
    assert (await second).text == "second"

    cancellations = [message["params"] for message in server.received("notifications/cancelled")]
    assert cancellations == [{"requestId": first.attempt.request_id, "reason": "timeout"}]
    assert len(server.received("initialize")) == 1


async def test_an_abandoned_attempt_hears_nothing(pair):
    server, source = pair()
    await source.connect(LEGACY)
    sent = send(source, [["wait", "go"], "reply", "effect"])
    sent.attempt.abandon()
    server.open("go")
    await eventually(lambda: server.effects)
    await call(source)
    assert not sent.ends


@pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
async def test_large_replies_arrive_and_one_over_the_limit_is_lost(pair, transport):
    _, source = pair(transport)
    for size in (132_000, 2 * 32 * 2**20 + 1000):
        sent = await call(source, [["sized", size]])
        assert size - 100 < len(sent.text) < size

    sent = await call(source, [["sized", MAX_SERVER_MESSAGE_BYTES + 1]])
    assert sent.ends == ["lost"]
    assert "replied, but its reply is larger than the limit of 80 MiB" in str(sent.cause)
    assert (await call(source)).text == "done"


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ('{"a":' + "[" * 5000 + "]" * 5000 + "}", f"limit of {MAX_DEPTH} levels"),
        ('{"a":tru}', "not valid JSON"),
        ("null", "not an object"),
    ],
    ids=["deep", "broken", "null"],
)
async def test_an_unusable_reply_ends_its_call_only(pair, result, words):
    _, source = pair()
    sent = await call(source, [["raw", f'{{"jsonrpc":"2.0","id":$ID,"result":{result}}}']])
    assert sent.ends == ["lost"]
    assert words in str(sent.cause)
    assert (await call(source)).text == "done"


async def test_a_reply_that_strict_parsers_refuse_is_relayed_untouched(pair):
    _, source = pair()
    result = '{"isError":true,"x":NaN,"y":"\\udc00"}'
    sent = await call(source, [["raw", f'{{"jsonrpc":"2.0","id":"$ID","result":{result}}}']])
    assert (sent.ends, sent.replies[0].body) == (["tool_error"], result.encode())


async def test_duplicate_and_unsolicited_replies_disturb_nobody(pair):
    _, source = pair()
    stray = '{"jsonrpc":"2.0","id":9999,"result":{}}'
    nameless = '{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"?"}}'
    twice = await call(source, [["raw", stray], ["raw", nameless], ["reply", "a"], ["reply", "b"]])
    assert (await call(source)).text == "done"
    assert (twice.ends, twice.text) == (["result"], "a")


async def test_a_result_after_an_error_is_reported_too(pair):
    _, source = pair()
    sent = await call(source, ["error", "reply"])
    await eventually(lambda: sent.ends == ["rpc_error", "result"])


@pytest.mark.parametrize("transport", STREAMS)
async def test_equal_progress_tokens_reach_their_own_callers(pair, transport):
    server, source = pair(transport)
    await source.connect(LEGACY)
    inboxes = [Inbox(), Inbox()]
    calls = [
        send(source, [["wait", "go"], ["progress", n], "reply"], channel=inbox, _meta=meta)
        for n, inbox in enumerate(inboxes)
        for meta in [{"progressToken": "same"}]
    ]
    server.open("go")
    await asyncio.gather(*calls)
    for n, inbox in enumerate(inboxes):
        expected = {"progressToken": "same", "progress": n}
        assert inbox.notifications == [("notifications/progress", expected)]


@pytest.mark.parametrize("transport", STREAMS)
async def test_a_servers_requests_are_answered_by_the_caller(pair, transport):
    _, source = pair(transport)
    inbox = Inbox({"action": "accept"})
    script = [["ask", "ping"], ["ask", "elicitation/create", {"message": "Sure?"}], "reply"]
    sent = await call(source, script, channel=inbox)
    assert inbox.requests == [("elicitation/create", {"message": "Sure?"})]
    answers = sent.result["structuredContent"]["answers"]
    assert [answer["result"] for answer in answers] == [{}, {"action": "accept"}]


@pytest.mark.parametrize(
    ("channel", "code"),
    [(None, -32603), (Inbox(RpcError(-1, "No")), -1), (Inbox(OSError("private")), -32603)],
)
async def test_a_request_that_nobody_answers_gets_an_error(pair, channel, code):
    _, source = pair()
    sent = await call(source, [["ask", "sampling/createMessage"], "reply"], channel=channel)
    (answer,) = sent.result["structuredContent"]["answers"]
    assert answer["error"]["code"] == code
    assert "private" not in answer["error"]["message"]


async def test_a_server_can_withdraw_its_request(pair):
    server, source = pair()
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    class Undecided(Inbox):
        async def request(self, method, params):
            asked.set()
            try:
                await asyncio.Future()
            finally:
                withdrawn.set()

    await source.connect(LEGACY)
    question = ["raw", '{"jsonrpc":"2.0","id":7,"method":"elicitation/create"}']
    withdrawal = ["notify", "notifications/cancelled", {"requestId": 7}]
    sent = send(source, [question, ["wait", "go"], withdrawal, "reply"], channel=Undecided())
    await asked.wait()
    server.open("go")
    await withdrawn.wait()
    await sent
    await call(source)
    assert not server.received(None)


@pytest.mark.parametrize("transport", ALL)
async def test_closing_reports_open_attempts_lost(pair, transport):
    server, source = pair(transport)
    await source.connect(LEGACY)
    sent = send(source, [["wait", "never"]])
    await server.reaches("never")
    await source.close()
    assert sent.ends == ["lost"]
    assert send(source).ends == ["refused"]
    with pytest.raises(SourceError, match="shut down"):
        await source.connect(LEGACY)


async def test_input_required_is_reported_and_not_followed(pair):
    server, source = pair(eras=["modern"])
    question = {"resultType": "input_required", "requestState": "s"}
    sent = await call(source, [["result", question]], caller=MODERN)
    assert sent.ends == ["input_required"]
    assert len(server.received("tools/call")) == 1
