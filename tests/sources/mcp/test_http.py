"""What each HTTP failure proves, and that none of them sends a call twice."""

import asyncio

import pytest

from counterfoil.credentials.cache import HeaderCache, Issued
from counterfoil.credentials.interface import AuthorizationRequiredError, CredentialError
from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp import access
from counterfoil.sources.mcp.endpoints import HttpEndpoint
from tests.support.attempts import LEGACY, MODERN, call, send
from tests.support.upstream import eventually


class Tokens:
    """A header provider that hands out its tokens in turn, and raises those that are errors."""

    def __init__(self, *tokens):
        self.tokens, self.challenges, self.held = list(tokens), [], None

    def current(self):
        return self.held

    async def fetch(self):
        if self.held is None:
            if isinstance(token := self.tokens.pop(0), Exception):
                raise token
            self.held = {"authorization": f"Bearer {token}", "Content-Type": "text/plain"}
        return self.held

    def rejected(self, headers, challenge):
        self.challenges.append(challenge)
        if headers is self.held:
            self.held = None


async def test_a_forgotten_session_costs_one_handshake_and_no_second_effect(pair):
    server, source = pair("json")
    await source.connect(LEGACY)
    server.configure(epoch=1)

    async def call_as_the_engine_does(n):
        first = await send(source, arguments={"n": n})
        assert (first.ends, first.retry) == (["refused"], True)
        return await call(source, arguments={"n": n})

    await asyncio.gather(*map(call_as_the_engine_does, range(5)))
    assert sorted(effect["arguments"]["n"] for effect in server.effects) == [0, 1, 2, 3, 4]
    assert len(server.received("initialize")) == 2
    assert source.take_restart_notice(LEGACY)


async def test_a_call_that_was_running_when_the_session_ended_still_gets_its_reply(pair):
    server, source = pair("json")
    await source.connect(LEGACY)
    running = send(source, [["wait", "go"], "reply"])
    await server.reaches("go")
    server.configure(epoch=1)
    await send(source)
    await call(source)
    server.open("go")
    assert (await running).text == "done"


async def test_only_a_status_that_precedes_the_tool_is_a_refusal(pair):
    server, source = pair("json")
    error = '{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"no"}}'
    unknown = [(code, "") for code in (202, 302, 307, 308, 400, 409, 429, 500, 502, 503)]
    for code, body in [*unknown, (500, error), (200, "<html>")]:
        sent = await call(source, ["effect", ["status", code, body, {"Location": "/mcp"}]])
        assert sent.ends == ["lost"], code
        assert f"HTTP {code}" in str(sent.cause)
    assert len(server.effects) == len(unknown) + 2

    for code in (401, 403, 405, 413):
        sent = await call(source, [["status", code]])
        assert (sent.ends, sent.retry) == (["refused"], False), code
    assert (await call(source, [["status", 400, error]])).ends == ["rpc_error"]


async def test_a_status_that_answers_the_call_by_its_id_is_no_refusal(pair):
    _, source = pair("json")
    for code in (403, 413):
        next_id = (await call(source, ["reply"])).attempt.request_id + 1
        error = f'{{"jsonrpc":"2.0","id":{next_id},"error":{{"code":-32603,"message":"no"}}}}'
        assert (await call(source, ["effect", ["status", code, error]])).ends == ["rpc_error"]


async def test_a_400_for_an_unknown_session_is_a_forgotten_session(pair):
    _, source = pair("json")
    body = '{"jsonrpc":"2.0","error":{"code":-32000,"message":"No valid session ID provided"}}'
    sent = await call(source, [["status", 400, body]])
    assert (sent.ends, sent.retry, source.is_ready(LEGACY)) == (["refused"], True, False)


async def test_a_400_that_speaks_of_the_tools_own_session_is_no_refusal(pair):
    _, source = pair("json")
    sent = await call(source, ["effect", ["status", 400, "The checkout session has expired"]])
    assert sent.ends == ["lost"]


@pytest.mark.parametrize("script", [["hang_up"], [["raw", ""], "hang_up"]])
async def test_a_connection_that_breaks_after_sending_is_lost(pair, script):
    server, source = pair("sse")
    sent = await call(source, ["effect", *script])
    await call(source, ["reply"])
    assert len(server.effects) == 1
    assert sent.ends == ["lost"]


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_server_that_cannot_be_reached_refuses(pair, era):
    server, source = pair("json", eras=[era], capabilities={})
    await call(source, [["status", 200, "", {"Connection": "close"}]])
    server.stop()
    for _ in range(5):  # a kept connection that has just died cannot show that nothing arrived
        if (sent := await send(source)).ends == ["refused"]:
            break
    assert "cannot be reached at http://127.0.0.1" in str(sent.cause)
    server.listen()
    assert (await call(source)).text == "done"


async def test_a_broken_stream_is_resumed_without_sending_the_call_again(pair):
    server, source = pair("resumable")
    await source.connect(LEGACY)
    sent = send(source, ["effect", "hang_up", ["wait", "go"], "reply"])
    await eventually(lambda: [e for e in server.events("http") if "last-event-id" in e["headers"]])
    server.open("go")
    assert (await sent).text == "done"
    assert len(server.effects) == len(server.received("tools/call")) == 1


async def test_resuming_gives_up_on_a_server_that_is_gone(pair):
    _, source = pair("resumable")
    assert (await call(source, ["exit"])).ends == ["lost"]


async def test_a_modern_cancellation_closes_the_stream_and_posts_nothing(pair):
    server, source = pair("sse", eras=["modern"])
    await source.connect(MODERN)
    sent = send(source, [["wait", "go"]], caller=MODERN)
    await server.reaches("go")
    sent.attempt.cancel("stop")
    assert sent.ends == ["lost"]
    await call(source, caller=MODERN)
    assert not server.received("notifications/cancelled")


async def test_a_call_cancelled_before_it_left_never_leaves(pair):
    server, source = pair("json")
    await source.connect(LEGACY)
    sent = send(source)
    sent.attempt.cancel("stop")
    await call(source, ["reply"])
    assert not server.effects
    assert (sent.ends, sent.retry) == (["refused"], False)


async def test_modern_requests_mirror_their_name_and_marked_arguments(pair):
    def tool(name, kind):
        region = {"type": kind, "x-mcp-header": "Region"}
        return {"name": name, "inputSchema": {"type": "object", "properties": {"region": region}}}

    server, source = pair("json", eras=["modern"], tools=[tool("é", "string"), tool("b", "array")])
    await call(source, tool="é", arguments={"region": "a\r\nX-Evil: 1"})
    headers = server.events("received")[-1]["headers"]
    assert headers["mcp-protocol-version"] == "2026-07-28"
    assert headers["mcp-method"] == "tools/call"
    assert headers["mcp-name"] == "=?base64?w6k=?="
    assert headers["mcp-param-region"] == "=?base64?YQ0KWC1FdmlsOiAx?="
    assert list(source.snapshot(LEGACY)) == ["é"]


async def test_closing_ends_the_session(pair):
    server, source = pair("json")
    await source.connect(LEGACY)
    await source.close()
    (farewell,) = [event for event in server.events("http") if event["verb"] == "DELETE"]
    assert farewell["headers"]["mcp-session-id"]


async def test_a_handshake_follows_a_redirect_within_the_origin(servers, sources):
    server = servers(redirect="/mcp/").listen()
    source = sources(HttpEndpoint(url=server.url.replace("/mcp", "/moved")))
    assert (await call(source)).text == "done"
    assert [event["path"] for event in server.events("http")].count("/moved") == 1


@pytest.mark.parametrize(("framing", "path"), [("sse", "/moved"), ("legacy_sse", "/mcp")])
async def test_headers_never_follow_to_another_origin(servers, sources, framing, path):
    other = servers().listen()
    server = servers(redirect=other.url, framing=framing).listen()
    url = server.url.replace("/mcp", path)
    source = sources(HttpEndpoint(url=url, headers={"Authorization": "Bearer s"}))
    with pytest.raises(SourceError, match="another origin"):
        await source.connect(MODERN)
    assert not other.events("http")


async def test_the_fallback_to_legacy_sse_can_be_turned_off(pair):
    _, source = pair("legacy_sse", endpoint={"transport": "http"})
    with pytest.raises(SourceError, match="HTTP 405"):
        await source.connect(LEGACY)


async def test_errors_show_no_part_of_the_url_but_its_origin(servers, sources):
    server = servers().listen()
    server.stop()
    source = sources(HttpEndpoint(url=f"http://me:pw1@127.0.0.1:{server.port}/s/pw2?k=pw3"))
    with pytest.raises(SourceError, match="connection refused") as caught:
        await source.connect(LEGACY)
    assert "pw" not in f"{caught.value!r} {caught.value.__cause__!r} {source!r}"


async def test_a_header_with_a_line_break_is_named_and_not_sent(pair):
    server, source = pair("json", endpoint={"headers": {"X-Key": "a\r\nb"}})
    with pytest.raises(SourceError, match=r"'x-key'.*line break"):
        await source.connect(LEGACY)
    assert not server.events("http")


@pytest.mark.parametrize("transport", ["json", "legacy_sse"])
async def test_a_401_is_reported_to_the_provider_and_the_resend_left_to_the_engine(pair, transport):
    tokens = Tokens("stale", "one", "two")
    static = {"headers": {"Authorization": "Bearer static", "X-Team": "a"}}
    server, source = pair(transport, token="one", credentials=tokens, endpoint=static)
    await source.connect(LEGACY)
    server.configure(token="two")

    sent = await send(source)
    assert not server.effects
    assert (sent.ends, sent.retry, source.is_ready(LEGACY)) == (["refused"], True, False)
    assert tokens.challenges == ['Bearer realm="raw"'] * 2
    assert (await call(source)).text == "done"
    headers = server.events("received")[-1]["headers"]
    assert (headers["x-team"], headers["content-type"]) == ("a", "application/json")
    assert len(server.received("initialize")) == 1


async def test_a_provider_that_fails_refuses_the_call(pair):
    tokens = Tokens("one", CredentialError("the helper failed"))
    server, source = pair("json", credentials=tokens)
    await source.connect(LEGACY)
    tokens.held = None
    sent = await send(source)
    assert not server.received("tools/call")
    assert (sent.ends, str(sent.cause)) == (["refused"], "the helper failed")


async def test_missing_consent_is_a_status_and_causes_no_backoff(pair):
    tokens = Tokens(*[AuthorizationRequiredError("sign in")] * 10, "one")
    _, source = pair("json", credentials=tokens)
    for _ in range(10):
        with pytest.raises(SourceError, match=r"^sign in$"):
            await source.connect(LEGACY)
    assert source.status.state == "needs_auth"
    await source.connect(LEGACY)
    assert source.status.state == "connected"


async def test_a_server_that_wants_consent_only_for_its_tools_needs_auth(pair):
    tokens = Tokens("none", AuthorizationRequiredError("sign in"))
    _, source = pair("json", credentials=tokens, scripts={"tools/list": [["status", 401]]})
    with pytest.raises(SourceError, match="sign in"):
        await source.discover(LEGACY)
    assert source.status.state == "needs_auth"


@pytest.mark.parametrize(("patience", "used"), [(3600, "1"), (0, "2")])
async def test_headers_without_a_lifetime_wait_only_briefly_for_their_request(
    monkeypatch, patience, used
):
    monkeypatch.setattr(access, "UNUSED_SECONDS", patience)
    numbers = iter("123")

    async def issue(reason):
        return Issued({"Number": next(numbers)}, ttl_s=0)

    headers = access.Access("desk", {}, HeaderCache("desk", issue))
    await headers.make_ready()
    assert await headers.grant() == {"Number": used}
    assert not headers.is_ready()
