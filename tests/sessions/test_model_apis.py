"""Each model API, streamed and not, and what providers do to it."""

import base64
import json
import subprocess
import sys

import pytest

from counterfoil.protocols.copilot.base import RequestError
from counterfoil.sessions.model import ContextOverflowError
from counterfoil.sessions.providers.errors import error_in
from tests.support.session_rig import KEY, tool
from tests.support.vendors import DROP, Vendor, answer, check_request, chunk

each_api = pytest.mark.parametrize("api", ["completions", "messages", "responses"])
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

WRITE = ("write", {"title": "café"})
REASONING = {
    "completions": {"type": "reasoning.encrypted", "data": "sealed", "index": 0},
    "messages": {"type": "thinking", "thinking": "Let me see.", "signature": "sealed"},
    "responses": {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"},
}


@pytest.fixture
async def vendor():
    async with Vendor() as vendor:
        yield vendor


async def run_calls(host, count):
    """Send a message, answer `count` calls, and return their names and arguments."""
    before, idle = len(host.seen["external_tool.requested"]), len(host.seen["session.idle"])
    await host.send()
    calls = []
    for number in range(before + 1, before + count + 1):
        request = await host.requested(number)
        calls.append((request["toolName"], request["arguments"]))
        await host.answer(request, result=f"result {number}")
    await host.wait("session.idle", idle + 1)
    assert host.seen["session.error"] == []
    assert len(host.seen["external_tool.requested"]) == before + count
    return calls


@each_api
@both_ways
async def test_text_and_parallel_calls(host, vendor, api, streamed):
    calls = [WRITE, ("write", {})]
    vendor.add(answer(api, streamed, "Filing.", calls), answer(api, streamed, "Filed."))
    await host.create(tool(), provider=vendor.provider(api, apiKey=KEY), streaming=streamed)
    assert await run_calls(host, 2) == calls
    assert [said["content"] for said in host.seen["assistant.message"]] == ["Filing.", "Filed."]
    deltas = "".join(delta["deltaContent"] for delta in host.seen["assistant.message_delta"])
    assert deltas == ("Filing.Filed." if streamed else "")
    assert host.seen["assistant.usage"][0] == {
        "model": "scripted",
        "inputTokens": 7,
        "outputTokens": 3,
    }
    for body in vendor.bodies:
        check_request(api, body)
    sent = json.dumps(vendor.bodies[1], ensure_ascii=False)
    places = [sent.index(text) for text in ("Filing.", "café", "result 1", "result 2")]
    assert places == sorted(places)
    request = vendor.requests[0]
    assert request.path == {"completions": "/v1/chat/completions"}.get(api, f"/v1/{api}")
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.headers.get("x-api-key") == (KEY if api == "messages" else None)


@each_api
async def test_every_option_reaches_the_provider_in_its_own_words(host, vendor, api):
    vendor.add(answer(api, False, "{}"))
    provider = vendor.provider(api, maxOutputTokens=321)
    await host.create(provider=provider, reasoningEffort="high", clientName="desk/1.0\n")
    image = {"type": "blob", "mimeType": "image/png", "data": base64.b64encode(b"pixels").decode()}
    shape = {"name": "reply", "schema": {"title": "the-schema"}}
    await host.ask(attachments=[image], responseFormat={"type": "json_schema", "jsonSchema": shape})
    (body,) = vendor.bodies
    check_request(api, body)
    assert body["max_output_tokens" if api == "responses" else "max_tokens"] == 321
    for part in ('"high"', "the-schema", image["data"], "helpful assistant"):
        assert part in json.dumps(body)
    assert vendor.requests[0].headers["User-Agent"].startswith("desk/1.0%0A Async")


async def test_a_model_that_refuses_max_tokens_gets_its_successor_from_then_on(host, vendor):
    refusal = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    vendor.add((400, {"error": {"message": refusal}}), *[answer("completions", False, "Hi")] * 3)
    await host.create(provider=vendor.provider("completions", maxOutputTokens=9))
    await host.ask()
    await host.ask()
    await host.resume(provider={"baseUrl": vendor.url, "type": "azure", "maxOutputTokens": 9})
    await host.ask()
    limits = [[name for name in body if name.startswith("max_")] for body in vendor.bodies]
    assert limits == [["max_tokens"], *[["max_completion_tokens"]] * 3]


@each_api
@both_ways
async def test_signed_reasoning_goes_back_after_a_resume_and_to_no_other_model(
    host, vendor, api, streamed
):
    vendor.add(answer(api, streamed, "", [WRITE], reasoning=REASONING[api]))
    vendor.add(*[answer(api, streamed, "Done.")] * 3)
    await host.create(tool(), provider=vendor.provider(api), streaming=streamed)
    await run_calls(host, 1)
    await host.call("session.detach")
    await host.resume(tool(), provider=vendor.provider(api))
    await host.ask()
    await host.call("session.model.switchTo", modelId="another")
    await host.ask()
    _, with_result, resumed, switched = map(json.dumps, vendor.bodies)
    assert json.dumps(REASONING[api]) in with_result
    assert json.dumps(REASONING[api]) in resumed
    assert "sealed" not in switched
    if api != "completions":  # There it is OpenRouter's addition.
        check_request(api, vendor.bodies[2])
        assert resumed.index("sealed") < resumed.index("call_0_write")


async def test_streamed_reasoning_is_joined_and_goes_back_with_calls_and_with_text(host, vendor):
    def detail(**more):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **more}])

    call = {"id": "a", "function": {"name": "write"}, "extra_content": "gemini's"}
    pieces = [detail(text="Let "), detail(text="me."), detail(signature="s"), detail(text="Next")]
    vendor.add([chunk(reasoning_content="First."), *pieces, chunk("stop", tool_calls=[call])])
    vendor.add([chunk(reasoning_content="Last."), chunk("stop", content="Done.")])
    vendor.add(answer("completions", True, "Again."))
    await host.create(tool(), provider=vendor.provider("completions"), streaming=True)
    await run_calls(host, 1)
    await host.call("session.detach")
    await host.resume(provider=vendor.provider("completions"))
    await host.ask()
    first, last = [m for m in vendor.bodies[-1]["messages"] if m["role"] == "assistant"]
    assert (first["reasoning_content"], last["reasoning_content"]) == ("First.", "Last.")
    assert [(d["text"], d.get("signature")) for d in first["reasoning_details"]] == [
        ("Let me.", "s"),
        ("Next", None),
    ]
    assert first["tool_calls"][0]["extra_content"] == "gemini's"


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([("write", '{"n":1}'), ("write", '{"n":2}')], [("write", 1), ("write", 2)]),
        (
            [("write", ""), (None, '{"n":1}'), ("write", ""), (None, '{"n":2}')],
            [("write", 1), ("write", 2)],
        ),
        ([("write", '{"n":1}'), ("other", {"n": 2})], [("write", 1), ("other", 2)]),
        ([("write", '{"n"'), ("write", ":1}"), ("write", "")], [("write", 1)]),
    ],
    ids=["whole", "in pieces", "two tools", "the name in every piece"],
)
async def test_streamed_calls_with_no_ids_and_one_index(host, vendor, pieces, calls):
    parts = [{"index": 0, "function": {"name": name, "arguments": text}} for name, text in pieces]
    vendor.add([*(chunk(tool_calls=[part]) for part in parts), chunk("tool_calls")])
    vendor.add(answer("completions", True, "Done."))
    await host.create(
        tool(), tool("other"), provider=vendor.provider("completions"), streaming=True
    )
    assert await run_calls(host, len(calls)) == [(name, {"n": n}) for name, n in calls]


@each_api
async def test_an_answer_that_breaks_off_is_asked_for_again_and_its_half_is_not_kept(
    host, vendor, api
):
    half = answer(api, True, "Half of it", [("write", {"title": "never"})])[:-2]
    vendor.add([*half, DROP], answer(api, True, "", [WRITE]), half, answer(api, True, "Whole."))
    await host.create(tool(), provider=vendor.provider(api), streaming=True)
    assert await run_calls(host, 1) == [WRITE]
    assert "Half" not in json.dumps([vendor.bodies, await host.history("assistant.message")])
    last = host.seen["assistant.message"][-1]["messageId"]
    deltas = [
        d["deltaContent"] for d in host.seen["assistant.message_delta"] if d["messageId"] == last
    ]
    assert ("".join(deltas), len(host.seen["assistant.turn_retry"])) == ("Whole.", 2)


@both_ways
async def test_retries_are_bounded_and_the_address_is_not_blamed(host, vendor, streamed):
    vendor.add(*[[chunk(content="Half"), DROP]] * 3, answer("completions", streamed, "Back."))
    await host.create(provider=vendor.provider("completions"), streaming=streamed)
    with pytest.raises(RequestError, match="connection to the model provider broke off"):
        await host.ask()
    assert (await host.ask())["response"]["data"]["content"] == "Back."


@pytest.mark.parametrize(
    ("api", "end"),
    [
        ("completions", "content_filter"),
        ("completions", "length"),
        ("messages", "refusal"),
        ("messages", "max_tokens"),
        ("responses", "content_filter"),
    ],
)
@both_ways
async def test_a_call_that_was_cut_off_is_not_run(host, vendor, api, end, streamed):
    vendor.add(answer(api, streamed, "", [("write", {})], end=end))
    await host.create(tool(), provider=vendor.provider(api), streaming=streamed)
    await host.send()
    assert end in (await host.wait("session.error"))["message"]
    assert host.seen["tool.execution_start"] == []


@each_api
async def test_an_empty_reply_is_never_sent_back(host, vendor, api):
    vendor.add(answer(api, False, " "), answer(api, False, "Here."))
    await host.create(provider=vendor.provider(api))
    await host.ask()
    await host.ask()
    assert '"assistant"' not in json.dumps(vendor.bodies[1])


@each_api
async def test_tool_names_that_providers_refuse_travel_under_others(host, vendor, api):
    vendor.add(answer(api, False, "", [("orders_refund", {})]), answer(api, False, "Done."))
    tools = tool("orders.refund"), tool("a.b"), tool("a_b")
    await host.create(*tools, provider=vendor.provider(api))
    assert await run_calls(host, 1) == [("orders.refund", {})]
    offered = [each.get("function", each)["name"] for each in vendor.bodies[1]["tools"]]
    assert {"orders_refund", "a_b"} < set(offered)
    assert len(set(offered)) == len(offered)
    assert "orders.refund" not in json.dumps(vendor.bodies[1])
    assert "a.b" not in offered


@pytest.mark.parametrize("status", [200, 400, "event"])
@both_ways
async def test_the_cause_behind_a_routers_error_is_shown_without_secrets(
    host, vendor, status, streamed
):
    cause = f"Quota used up for {KEY} and sk-ant-0123456789abcdef0123"
    body = {
        "error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": cause}}
    }
    if status == "event":
        vendor.add([chunk(content="So"), body] if streamed else {"choices": [body]})
    else:
        vendor.add((status, body))
    await host.create(provider=vendor.provider("completions", apiKey=KEY), streaming=streamed)
    with pytest.raises(RequestError, match="Provider returned error: Quota used up") as raised:
        await host.ask()
    assert KEY not in str(raised.value)
    assert "0123456789" not in str(raised.value)
    assert host.seen["session.error"][0]["statusCode"] == 400


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("messages", {"type": "error", "error": {"type": "api_error", "message": "It broke"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "It broke"}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "It broke"}}}),
    ],
)
async def test_an_error_within_a_stream_keeps_its_words(host, vendor, api, event):
    vendor.add([event])
    await host.create(provider=vendor.provider(api), streaming=True)
    with pytest.raises(RequestError, match="reported an error: It broke"):
        await host.ask()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"code": "context_length_exceeded", "message": "Too much."}),
        (400, {"message": "This model's maximum context length is 8192 tokens."}),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}),
        (400, {"message": "request (5000 tokens) exceeds the available context size (4096)"}),
        (400, {"message": "The input token count (9) exceeds the maximum allowed (1048576)."}),
        (None, {"message": "Provider returned error", "metadata": {"raw": "prompt too long"}}),
        (413, "Request Entity Too Large"),
    ],
)
def test_each_providers_words_for_a_full_window(status, error):
    assert type(error_in({"error": error}, status)) is ContextOverflowError
    assert type(error_in({"error": error}, 429)) is not ContextOverflowError


def test_no_vendors_client_is_imported_before_it_is_used():
    program = (
        "import sys, counterfoil.runtime.serving; print({'openai', 'anthropic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"set()"
