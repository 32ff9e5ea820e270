"""Finding a server's era, and rewriting requests for it."""

import json

import pytest

from counterfoil.protocols.mcp import names
from counterfoil.sources.interface import Caller, SourceError, StartedTask
from counterfoil.sources.mcp import handshake
from tests.support.attempts import LEGACY, MODERN, call, send
from tests.support.upstream import eventually

BOTH = ["legacy", "modern"]


@pytest.mark.parametrize("transport", ["stdio", "json"])
@pytest.mark.parametrize(
    ("eras", "caller", "expected"),
    [
        (BOTH, "2025-06-18", "2025-06-18"),
        (BOTH, "2026-07-28", "2026-07-28"),
        (BOTH, None, "2026-07-28"),
        (["legacy"], "2026-07-28", "2025-11-25"),
        (["modern"], "2024-11-05", "2026-07-28"),
    ],
)
async def test_the_callers_era_is_used_where_offered(pair, transport, eras, caller, expected):
    server, source = pair(transport, eras=eras)
    description = await source.describe(Caller(protocol_version=caller))
    assert description.version == expected
    assert (description.info["name"], description.instructions) == ("raw", "Mind the gap.")
    assert len(server.pids) == 1
    assert not server.received("tools/call")


async def test_a_server_that_ignores_the_probe_is_initialized(pair, monkeypatch):
    monkeypatch.setattr(handshake, "SILENCE_SECONDS", 0.01)
    server, source = pair(scripts={"server/discover": []})
    assert (await source.describe(MODERN)).version == "2025-11-25"
    assert not server.received("notifications/cancelled")


async def test_a_late_answer_to_the_probe_is_worth_no_warning(pair, monkeypatch, caplog):
    monkeypatch.setattr(handshake, "SILENCE_SECONDS", 0)
    server, source = pair(scripts={"server/discover": [["wait", "late"], "error", "effect"]})
    await source.connect(MODERN)
    server.open("late")
    await eventually(lambda: server.effects)
    await call(source, caller=MODERN)
    assert "skipped" not in caplog.text


async def test_a_slow_modern_server_is_not_taken_for_a_legacy_one(pair, monkeypatch):
    monkeypatch.setattr(handshake, "SILENCE_SECONDS", 0)
    _, source = pair(eras=["modern"])
    assert (await source.describe(MODERN)).version == "2026-07-28"


async def test_a_server_that_exits_at_the_probe_is_not_probed_again(pair):
    server, source = pair(scripts={"server/discover": ["exit"]})
    await call(source, ["exit"], caller=MODERN)
    assert (await call(source, caller=MODERN)).text == "done"
    assert len(server.received("server/discover")) == 1


async def test_a_server_of_no_known_era_is_named(pair):
    _, source = pair(eras=[])
    with pytest.raises(SourceError, match="'raw' answered initialize with error -32022"):
        await source.connect(MODERN)


async def test_a_legacy_server_gets_the_callers_capabilities_and_no_modern_keys(pair):
    server, source = pair()
    offered = {"elicitation": {}, "extensions": {names.TASKS_EXTENSION: {}}}
    caller = Caller(protocol_version="2026-07-28", capabilities=json.dumps(offered).encode())
    meta = {names.PROTOCOL_VERSION: "2026-07-28", names.CLIENT_CAPABILITIES: offered, "own": 1}
    await call(source, caller=caller, _meta=meta)
    assert server.received("initialize")[0]["params"]["capabilities"] == {"elicitation": {}}
    assert server.received("tools/call")[0]["params"]["_meta"] == {"own": 1}


async def test_a_modern_server_gets_only_the_capabilities_that_the_door_allows(pair):
    server, source = pair(eras=["modern"])
    caller = Caller(protocol_version="2025-11-25", capabilities=b'{"roots":{},"tasks":{}}')
    await source.set_log_level("error", caller)
    claimed = {names.CLIENT_CAPABILITIES: {"sampling": {}}}
    await call(source, caller=caller, task={}, _meta=claimed)
    params = server.received("tools/call")[0]["params"]
    assert "task" not in params
    assert params["_meta"][names.CLIENT_CAPABILITIES] == {"roots": {}}
    assert params["_meta"][names.PROTOCOL_VERSION] == "2026-07-28"
    assert params["_meta"][names.LOG_LEVEL] == "error"


async def test_a_request_with_a_malformed_meta_is_refused_unsent(pair):
    server, source = pair()
    assert (await call(source, _meta=[1])).ends == ["refused"]
    assert not server.received("tools/call")


async def test_a_legacy_task_is_polled_and_its_result_fetched(pair):
    server, source = pair(scripts={"tasks/get": [["result", {"pollInterval": 250}]]})
    sent = await call(source, [["result", {"task": {"taskId": "t"}}]], task={})
    assert (sent.ends, sent.replies[0].task_id) == (["task"], "t")
    assert await source.poll_task(StartedTask("t", "op"), LEGACY) == 0.25

    done = {"tasks/get": [["result", {"status": "completed"}]]}
    server.configure(scripts={**done, "tasks/result": [["reply", "finished"]]})
    reply = await source.poll_task(StartedTask("t", "op"), Caller())
    assert (reply.kind, json.loads(reply.body)["content"][0]["text"]) == ("result", "finished")

    server.configure(scripts={**done, "tasks/result": ["error"]})
    with pytest.raises(SourceError, match="tasks/result"):
        await source.poll_task(StartedTask("t", "op"), LEGACY)


async def test_a_result_with_a_task_member_is_no_task_unless_one_was_asked_for(pair):
    _, source = pair()
    assert (await call(source, [["result", {"task": {"taskId": "t"}}]])).ends == ["result"]


async def test_a_modern_task_carries_its_result(pair):
    server, source = pair("json", eras=["modern"])
    sent = await call(source, [["result", {"resultType": "task", "taskId": "t"}]], caller=MODERN)
    assert (sent.ends, sent.replies[0].task_id) == (["task"], "t")

    async def poll(**task):
        server.configure(scripts={"tasks/get": [["result", task]]})
        return await source.poll_task(StartedTask("t", "op"), MODERN)

    assert await poll(status="working", pollIntervalMs=2000) == 2.0
    assert server.events("received")[-1]["headers"]["mcp-name"] == "t"
    assert (await poll(status="completed", result={"content": []})).kind == "result"
    assert (await poll(status="completed", result={"isError": True})).kind == "tool_error"
    assert (await poll(status="failed", error={"code": 1, "message": "x"})).kind == "rpc_error"
    with pytest.raises(SourceError, match="cancelled"):
        await poll(status="cancelled")


ONLY_AS_TASK = [{"name": "write", "execution": {"taskSupport": "required"}}]
STARTS_TASK = ["effect", ["result", {"task": {"taskId": "t"}}]]


async def test_a_task_that_the_caller_cannot_ask_for_is_awaited_and_can_be_cancelled(pair):
    scripts = {"tasks/result": [["wait", "go"], ["reply", "finished"]]}
    server, source = pair(tools=ONLY_AS_TASK, scripts=scripts)
    await source.connect(MODERN)
    sent = send(source, STARTS_TASK, caller=MODERN)
    sent.attempt.cancel("stop")
    await eventually(lambda: server.received("tasks/cancel"))
    server.open("go")
    assert ((await sent).ends, sent.text) == (["result"], "finished")
    assert [request["params"]["task"] for request in server.received("tools/call")] == [{}]


@pytest.mark.parametrize("step", [["status", 404], "error"])
async def test_a_started_task_is_never_reported_as_refused_or_failed(pair, step):
    server, source = pair("json", tools=ONLY_AS_TASK, scripts={"tasks/result": [step]})
    sent = await call(source, STARTS_TASK, caller=MODERN)
    assert len(server.effects) == 1
    assert sent.ends == ["lost"]
