"""Answers that look like refusals. Only one that cannot have come from the tool is taken as one."""

import json

import pytest

from counterfoil.credentials.providers import header_provider
from counterfoil.sources.mcp import strays
from tests.support.attempts import LEGACY, MODERN, call, send
from tests.support.upstream import eventually

OUR_VERSION = {"requested": "2026-07-28", "supported": ["2027-01-01"]}
ANOTHER_VERSION = {"requested": "2025-11-25", "supported": ["2026-07-28"]}
PROGRESS = '{"jsonrpc":"2.0","method":"notifications/progress","params":{}}'


def error(code=-32000, message="no", *, id="$ID", **more):
    body = json.dumps({"code": code, "message": message, **more})
    return f'{{"jsonrpc":"2.0","id":{id},"error":{body}}}'


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_an_error_with_the_calls_id_is_no_refusal_whatever_its_status(pair, era):
    server, source = pair("json", eras=[era])
    answers = [
        *([status, error(message="Session not found")] for status in (400, 401, 404, 405, 413)),
        [404, error(id='"$ID"')],
        [404, f"[{error()}]"],
        [404, f"data: {PROGRESS}\n\ndata: {error()}\n\n", {"Content-Type": "text/event-stream"}],
        [404, error(-32601, "Method not found")],
        [404, error(-32601, "Unknown tool: write")],
        [400, error(message="Server not initialized")],
        [429, error(), {"Retry-After": "1"}],
        *([status, error(code)] for status in (200, 400) for code in (-32020, -32021, -32022)),
        [200, error(-32022, data=OUR_VERSION)],
        [400, error(-32022, data=ANOTHER_VERSION)],
    ]
    for answer in answers:
        assert (await call(source, ["effect", ["status", *answer]])).ends == ["rpc_error"], answer
    result = '{"jsonrpc":"2.0","id":$ID,"result":{"content":[],"isError":true}}'
    assert (await call(source, ["effect", ["status", 404, result]])).ends == ["lost"]
    assert len(server.effects) == len(answers) + 1
    assert not source.take_restart_notice(LEGACY)


async def test_a_modern_error_on_stdio_is_no_refusal(pair):
    _, source = pair(eras=["modern"])
    for answer in (error(-32020), error(-32022, data=OUR_VERSION)):
        assert (await call(source, [["raw", answer]], caller=MODERN)).ends == ["rpc_error"]


async def test_a_400_that_names_our_version_is_a_refusal_and_the_next_call_greets_again(pair):
    server, source = pair("json", eras=["modern"])
    sent = await call(source, [["status", 400, error(-32022, data=OUR_VERSION)]], caller=MODERN)
    assert (sent.ends, sent.retry) == (["refused"], False)
    await call(source, caller=MODERN)
    assert len(server.received("server/discover")) == 2


@pytest.mark.parametrize(
    ("forgotten", "end"),
    [
        ([404, error(id="null")], "refused"),
        ([400, error(message="Unknown Mcp-Session-Id", id="null")], "refused"),
        ([401, "Session not found"], "refused"),
        ([422, "Expected an initialize request"], "refused"),
        ([410], "lost"),
        ([500, '{"error": "no transport for this sessionId"}'], "lost"),
        ([200, error(message="Session expired", id="null")], "rpc_error"),
    ],
)
async def test_a_session_that_is_forgotten_in_any_words_is_renewed(pair, forgotten, end):
    server, source = pair("json", forgotten=forgotten)
    await source.connect(LEGACY)
    server.configure(epoch=1)
    met = await send(source)
    assert (met.ends, met.retry) == ([end], True if end == "refused" else None)
    assert "credentials" not in str(met.cause)
    assert (await call(source)).text == "done"
    assert (len(server.effects), len(server.received("initialize"))) == (1, 2)


async def test_a_limiters_429_is_a_refusal_that_says_when_to_come_back(pair):
    _, source = pair("json")
    sent = await call(source, [["status", 429, "Slow down", {"Retry-After": "7"}]])
    assert (sent.ends, sent.retry) == (["refused"], False)
    assert str(sent.cause).endswith("Try again in 7 s")


@pytest.mark.parametrize("challenge", [{}, {"WWW-Authenticate": "Bearer"}])
async def test_one_401_stops_no_other_call_that_has_the_configured_header(pair, challenge):
    headers = {"X-Api-Key": "the-key"}
    provider = header_provider("raw", "https://desk.test/mcp", static_headers=headers)
    server, source = pair("json", endpoint={"headers": headers}, credentials=provider)
    sent = await call(source, [["status", 401, "", challenge]])
    assert (sent.ends, sent.retry, source.is_ready(LEGACY)) == (["refused"], False, True)
    assert "counterfoil connectors connect raw" in str(sent.cause)
    assert (await send(source)).text == "done"
    assert server.events("received")[-1]["headers"]["x-api-key"] == "the-key"


@pytest.mark.parametrize("kind", ["deferred", "task", 7])
async def test_a_result_of_an_unknown_type_proves_nothing(pair, kind):
    _, source = pair(eras=["legacy", "modern"])
    script = [["result", {"resultType": kind, "content": []}]]
    sent = await call(source, script, caller=MODERN)
    assert (sent.ends, repr(kind) in str(sent.cause)) == (["lost"], True)
    assert (await call(source, script, caller=LEGACY)).ends == ["result"]


@pytest.mark.parametrize("transport", ["stdio", "legacy_sse"])
async def test_an_error_without_an_id_ends_the_call_that_gets_no_reply(
    pair, transport, monkeypatch
):
    monkeypatch.setattr(strays, "GRACE_SECONDS", 0.01)
    server, source = pair(transport)
    await source.connect(LEGACY)
    innocent = send(source, [["wait", "go"], "reply"])
    await server.reaches("go")
    unread = send(source, [["raw", error(-32700, id="null")], ["wait", "late"], "reply"])
    await server.reaches("late")
    server.open("go")
    assert ((await innocent).ends, (await unread).ends) == (["result"], ["lost"])
    server.open("late")
    await eventually(lambda: unread.ends == ["lost", "result"])


async def test_an_error_without_an_id_may_be_about_our_notification(pair, monkeypatch):
    monkeypatch.setattr(strays, "GRACE_SECONDS", 0)
    server, source = pair()
    await source.connect(LEGACY)
    source.notify("notifications/roots/list_changed", None, LEGACY)
    sent = send(source, [["raw", error(-32601, id="null")], ["wait", "go"], "reply"])
    await server.reaches("go")
    await call(source)
    server.open("go")
    assert (await sent).ends == ["result"]


async def test_a_server_that_lists_only_with_a_login_needs_auth_until_it_lists(pair):
    provider = header_provider("raw", "https://desk.test/mcp", static_headers={})
    server, source = pair("json", credentials=provider, scripts={"tools/list": [["status", 401]]})
    await source.connect(LEGACY)
    assert source.status.state == "needs_auth"
    server.configure(scripts={})
    await source.discover(LEGACY)
    assert source.status.state == "connected"
