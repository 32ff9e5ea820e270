"""Everything that is not a tool call."""

import asyncio
import json

import pytest

from counterfoil.sources.interface import SourceError
from tests.support.attempts import LEGACY, Inbox, call
from tests.support.upstream import eventually

UPDATED = "notifications/resources/updated"


@pytest.mark.parametrize("transport", ["stdio", "json"])
async def test_any_request_is_relayed_with_its_result_or_error(pair, transport):
    _, source = pair(transport, scripts={"prompts/get": [["error", -32002, "gone"]]})
    reply = await source.request("novel/method", b'{"a":[1]}', LEGACY)
    assert (reply.kind, json.loads(reply.body)) == ("result", {"echo": {"a": [1]}})
    reply = await source.request("prompts/get", None, LEGACY)
    assert (reply.kind, json.loads(reply.body)["code"]) == ("rpc_error", -32002)


async def test_the_relay_is_no_way_around_the_engine(pair):
    server, source = pair()
    with pytest.raises(SourceError, match="only through the engine"):
        await source.request("tools/call", b'{"name":"write"}', LEGACY)
    assert not server.effects


@pytest.mark.parametrize(("method", "sendings"), [("resources/read", 2), ("novel/method", 1)])
async def test_only_a_request_that_changes_nothing_is_sent_again(pair, method, sendings):
    server, source = pair(scripts={method: ["exit"]})
    with pytest.raises(SourceError, match="exited"):
        await source.request(method, None, LEGACY)
    assert len(server.received(method)) == sendings


async def test_cancelling_a_relayed_request_cancels_it_upstream(pair):
    server, source = pair(scripts={"resources/read": [["wait", "never"]]})
    reading = asyncio.create_task(source.request("resources/read", None, LEGACY))
    await server.reaches("never")
    reading.cancel()
    (cancellation,) = await eventually(lambda: server.received("notifications/cancelled"))
    assert cancellation["params"]["requestId"] == server.received("resources/read")[0]["id"]


async def test_what_belongs_to_no_call_goes_to_the_watcher(pair):
    log = ["notify", "notifications/message", {"data": "hello"}]
    server, source = pair(scripts={"tools/list": [log, ["ask", "roots/list"], "serve"]})
    inbox = Inbox({"roots": []})
    detach = source.watch(LEGACY, inbox)
    await source.connect(LEGACY)
    detach()
    await source.discover(LEGACY)
    assert inbox.requests == [("roots/list", {})]
    assert inbox.notifications == [("notifications/message", {"data": "hello"})]

    source.notify("notifications/roots/list_changed", None, LEGACY)
    await eventually(lambda: server.received("notifications/roots/list_changed"))


@pytest.mark.parametrize("transport", ["stdio", "sse"])
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_subscription_brings_updates_in_either_era(pair, transport, era):
    _, source = pair(transport, eras=[era])
    inbox = Inbox()
    source.watch(LEGACY, inbox)
    await source.subscribe("file:///a", LEGACY)
    await call(source, [["announce", UPDATED, {"uri": "file:///a"}], "reply"], channel=Inbox())
    assert await inbox.hears(UPDATED) == {"uri": "file:///a"}


async def test_subscriptions_are_counted_and_renewed_with_the_log_level(pair):
    server, source = pair()
    await source.set_log_level("debug", LEGACY)
    for uri in "aab":
        await source.subscribe(uri, LEGACY)
    for uri in "ab":
        await source.unsubscribe(uri, LEGACY)
    await call(source, ["exit"])
    await source.connect(LEGACY)

    def told(method, name):
        return [message["params"][name] for message in server.received(method)]

    assert told("resources/unsubscribe", "uri") == ["b"]
    assert told("resources/subscribe", "uri") == ["a", "a", "b", "a"]
    assert told("logging/setLevel", "level") == ["debug", "debug"]


async def test_a_listen_stream_that_ends_is_opened_again(pair):
    server, source = pair("sse", eras=["modern"])
    await source.subscribe("a", LEGACY)
    server.open("end-listen")
    await eventually(lambda: len(server.received("subscriptions/listen")) > 2)
    wanted = server.received("subscriptions/listen")[-1]["params"]["notifications"]
    assert wanted == {"toolsListChanged": True, "resourceSubscriptions": ["a"]}
