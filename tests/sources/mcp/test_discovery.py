"""A snapshot is a whole listing, and only another whole listing replaces it."""

import asyncio

import pytest

from counterfoil.sources.interface import SourceError
from counterfoil.sources.mcp import link
from tests.support.attempts import LEGACY, MODERN, Inbox, call
from tests.support.upstream import eventually

CHANGED = "notifications/tools/list_changed"


async def test_three_tools_one_to_a_page_are_listed_once_and_callable(pair):
    marked = {
        "name": "c",
        "annotations": {"readOnlyHint": True, "idempotentHint": "yes"},
        "outputSchema": {"type": "object"},
        "_meta": {"counterfoil/policy": {"effect": "read"}},
    }
    server, source = pair(tools=[{"name": "a"}, {"name": "b"}, marked], page_size=1)
    assert source.snapshot(LEGACY) is None
    tools = await source.discover(LEGACY)
    assert list(tools) == ["a", "b", "c"]
    assert source.snapshot(LEGACY) is tools
    assert len(server.received("tools/list")) == 3
    c = tools["c"]
    assert (c.read_only_hint, c.idempotent_hint, c.has_output_schema) == (True, False, True)
    assert c.advertised_policy == {"effect": "read"}
    for name in tools:
        await call(source, tool=name)
    assert [effect["tool"] for effect in server.effects] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (["error"], "answered tools/list with error"),
        ([["result", {"tools": 3}]], "without a list of tools"),
    ],
)
async def test_a_failed_discovery_after_a_restart_leaves_the_snapshot(pair, script, words):
    server, source = pair()
    before = await source.discover(LEGACY)
    await call(source, ["exit"])
    server.configure(scripts={"tools/list": script})
    for _ in ("while connecting", "when connected"):
        with pytest.raises(SourceError, match=words):
            await source.discover(LEGACY)
    assert source.is_ready(LEGACY)
    assert source.snapshot(LEGACY) is before


async def test_a_discovery_after_a_restart_asks_the_new_process(pair):
    server, source = pair()
    await call(source, ["exit"])
    server.configure(tools=[{"name": "read"}])
    assert not (await source.discover(LEGACY))["read"].read_only_hint


async def test_a_server_without_tools_has_none(pair):
    _, source = pair(capabilities={}, scripts={"tools/list": [["error", -32601]]})
    assert await source.discover(LEGACY) == {}


async def test_one_malformed_tool_does_not_hide_the_others(pair):
    listing = {"tools": [7, {"name": None}, {"name": "a"}, {"name": "a"}]}
    _, source = pair(scripts={"tools/list": [["result", listing]]})
    assert list(await source.discover(LEGACY)) == ["a"]


@pytest.mark.parametrize("transport", ["stdio", "sse"])
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_change_is_listed_before_watchers_hear_of_it(pair, transport, era):
    server, source = pair(transport, eras=[era])
    seen = asyncio.Queue()

    class Watcher(Inbox):
        def notify(self, method, params):
            seen.put_nowait((method, list(source.snapshot(LEGACY))))

    source.watch(LEGACY, Watcher())
    await source.connect(LEGACY)
    server.configure(tools=[{"name": "new"}])
    await call(source, [["announce", CHANGED], "reply"])
    assert await seen.get() == (CHANGED, ["new"])


async def test_a_flood_of_changes_causes_few_listings(pair):
    server, source = pair()
    await call(source, [["raw", f'{{"jsonrpc":"2.0","method":"{CHANGED}"}}', 2000], "reply"])
    assert len(server.received("tools/list")) < 20


async def test_an_expired_modern_listing_is_renewed_when_it_is_read(pair, monkeypatch):
    monkeypatch.setattr(link, "SHORTEST_TTL_SECONDS", 0)
    server, source = pair(eras=["modern"], capabilities={"tools": {}})
    await source.connect(MODERN)
    server.configure(tools=[{"name": "new"}])
    await eventually(lambda: "new" in source.snapshot(MODERN))


@pytest.mark.parametrize("cursor", ['"same"', '"$ID"'])
async def test_a_listing_stops_at_a_page_that_repeats(pair, caplog, cursor):
    page = f'{{"tools":[{{"name":"a"}},{{"name":"b"}}],"nextCursor":{cursor}}}'
    script = [["raw", f'{{"jsonrpc":"2.0","id":$ID,"result":{page}}}']]
    server, source = pair(scripts={"tools/list": script})
    assert list(await source.discover(LEGACY)) == ["a", "b"]
    assert len(server.received("tools/list")) == 2
    assert caplog.messages == ["raw: repeats a page of its tools, so the listing stops there"]
