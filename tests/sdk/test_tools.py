"""`counterfoil.open` in front of real MCP servers. Effects are counted at the ticket desk."""

import asyncio
import json
import pickle
import sys
from pathlib import Path

import pytest

import counterfoil
from counterfoil.testing import FaultProxy, TicketDesk
from tests.support.sdk import eventually, outcome_becomes


def config_of(entry, **tool_policies):
    policy = {"servers": {"desk": {"tools": tool_policies}}}
    return {"mcpServers": {"desk": entry}, "counterfoil": policy}


async def test_a_server_that_dies_after_the_write_is_unconfirmed(tmp_path, ledger):
    with TicketDesk(tmp_path / "desk") as desk, FaultProxy(desk.barriers, desk.command) as proxy:
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": {"desk": proxy.entry}}))
        proxy.kill("create_ticket")
        async with counterfoil.open(config=str(path), ledger=str(ledger)) as tools:
            with pytest.raises(counterfoil.UnconfirmedError) as lost:
                await tools.call("create_ticket", {"title": "Printer on fire"}, key="order-17")
            with pytest.raises(counterfoil.HeldError) as held:
                await tools.call("create_ticket", {"title": "Printer on fire"}, key="order-17")
            with pytest.raises(counterfoil.OperationError, match="no key and lookup"):
                await lost.value.lookup()
        assert len(desk.tickets()) == 1
    assert lost.value.operation.outcome == "unconfirmed"
    assert lost.value.operation.id == held.value.operation.id
    assert isinstance(lost.value.__cause__, counterfoil.CounterfoilError)

    copy = pickle.loads(pickle.dumps(lost.value))
    assert (str(copy), copy.operation) == (str(lost.value), lost.value.operation)
    with pytest.raises(counterfoil.UsageError, match="copy"):
        await copy.lookup()


async def test_a_later_config_adds_policy_and_its_lookup_settles_a_lost_reply(
    shared_desk, proxy, tmp_path, ledger, title
):
    path = tmp_path / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"desk": proxy.entry}}))
    policy = {"counterfoil": {"servers": {"desk": shared_desk.policy}}}
    proxy.cut("create_ticket")
    async with counterfoil.open([path, policy], ledger) as tools:
        with pytest.raises(counterfoil.ExecutedWithoutReplyError) as done:
            await tools.call("create_ticket", {"title": title})
    [ticket] = shared_desk.tickets(title)
    assert done.value.found.data["result"]["ticket"] == ticket.id
    assert done.value.operation.destination_key == ticket.key


async def test_cancelling_the_task_is_stop(shared_desk, ledger, title):
    barrier = shared_desk.hold("before_commit", title)
    async with counterfoil.open(ledger=ledger) as tools:
        await tools.add_server("desk", shared_desk.entry, policy=shared_desk.policy)
        call = asyncio.create_task(tools.call("create_ticket", {"title": title}))
        await barrier.wait_async()
        call.cancel()
        history = await tools.operations.history(await outcome_becomes(tools, "not_executed"))
        await eventually(lambda: shared_desk.arrivals(title)[0].cancelled_at)
    kinds = [entry["kind"] for entry in history["evidence"]]
    assert kinds.index("stopped") < kinds.index("cancel_sent") < kinds.index("fenced")
    assert history["arguments"] == {"title": title}
    assert shared_desk.tickets(title) == []


async def test_leaving_the_block_lets_detached_work_finish(shared_desk, ledger, title):
    barrier = shared_desk.hold("before_commit", title)
    config = config_of(
        shared_desk.entry, create_plain_ticket={"on_stop": "detach", "timeout": 0.01}
    )
    config["counterfoil"]["drain"] = 60
    async with counterfoil.open(config, ledger) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as running:
            await tools.call("create_plain_ticket", {"title": title})
        await barrier.wait_async()
        barrier.release()
    assert running.value.operation.outcome == "pending"
    async with counterfoil.open(ledger=ledger) as tools:
        assert (await tools.operations.get(running.value.operation)).outcome == "executed"


async def test_release_lets_one_repeat_run(shared_desk, proxy, ledger, title):
    proxy.cut("create_plain_ticket", at="request")
    async with counterfoil.open(config_of(proxy.entry), ledger) as tools:
        with pytest.raises(counterfoil.UnconfirmedError) as lost:
            await tools.call("create_plain_ticket", {"title": title})
        await tools.operations.release(lost.value.operation.id, by="ada")
        await tools.call("create_plain_ticket", {"title": title})
        newer, older = await tools.operations.list()
        assert await tools.operations.list(before=newer) == [older]
    assert (newer.outcome, older.id) == ("executed", lost.value.operation.id)
    assert len(shared_desk.tickets(title)) == 1


async def test_functions_rename_nothing_and_a_second_server_does(shared_desk, ledger, title):
    def note(): ...

    async def names():
        return {tool.name for tool in await tools.list()}

    async with counterfoil.open(config_of(shared_desk.entry), ledger, functions=[note]) as tools:
        assert (await tools.call("create_plain_ticket", {"title": title})).data["title"] == title
        assert await names() >= {"note", "create_ticket", "counterfoil_status"}
        await tools.add_server("other", shared_desk.entry)
        await tools.call("other__create_plain_ticket", {"title": title})
        assert await names() >= {"note", "desk__create_ticket", "other__create_ticket"}


async def test_a_function_keeps_a_name_that_a_server_has_too(shared_desk, ledger, title):
    def create_plain_ticket(title: str):
        return "mine"

    config = config_of(shared_desk.entry)
    async with counterfoil.open(config, ledger, functions=[create_plain_ticket]) as tools:
        for _ in ("before the server is known", "and after"):
            assert (await tools.call("create_plain_ticket", {"title": title})).text == "mine"
            await tools.list()
    assert shared_desk.tickets(title) == []


async def test_users_share_neither_keys_nor_operations(shared_desk, ledger, title):
    async with counterfoil.open(config_of(shared_desk.entry), ledger) as tools:
        ada, bob = tools.for_user("ada"), tools.for_user("bob")
        hers = await ada.call("create_plain_ticket", {"title": title}, key="k")
        his = await bob.call("create_plain_ticket", {"title": title}, key="k")
        assert [operation.id for operation in await bob.operations.list()] == [his.operation.id]
        assert len(await tools.operations.list()) == 2
        for act in (bob.operations.get, bob.operations.history, bob.operations.release):
            with pytest.raises(counterfoil.OperationError, match="no operation"):
                await act(hers.operation)
    assert len(shared_desk.tickets(title)) == 2


async def test_a_server_that_cannot_start_is_named_and_runs_nothing(tmp_path, ledger):
    async with counterfoil.open(config_of({"command": str(tmp_path / "absent")}), ledger) as tools:
        assert [tool for tool in await tools.list() if tool.server] == []
        assert "absent" in tools.unavailable["desk"]
        with pytest.raises(counterfoil.NotExecutedError, match="absent"):
            await tools.call("create_ticket", {"title": "x"})


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda tools: tools.call("note", ["a"]), "Give a dict"),
        (lambda tools: tools.call("note", {"text": object()}), "not a JSON object"),
        (lambda tools: tools.call("note", {"text": "a"}, key=17), "A key is a text"),
        (lambda tools: tools.call("note", {"text": "a"}, key=""), "A key is a text"),
        (lambda tools: tools.call(print), "by its name"),
        (lambda tools: tools.call("counterfoil_status"), "tools.operations"),
        (lambda tools: tools.call("nope"), "nope"),
        (lambda tools: tools.call("note", {"text": [float("nan")]}), "JSON has no nan"),
        (lambda tools: tools.operations.list(limit=None), "whole number"),
        (lambda tools: tools.operations.resolve("id", "executed", why=None), "why takes"),
        (lambda tools: tools.add_functions(counterfoil.tool(abs, name="note"), server="b"), "Two"),
        (lambda tools: tools.operations.list(outcome="unconfimed"), "did you mean 'unconfirmed'"),
        (lambda tools: tools.operations.get("nope"), "no operation 'nope'"),
        (lambda tools: tools.add_server("python", {"command": "x"}), "already a server"),
        (lambda tools: tools.add_server("desk", {}), "cannot be added"),
        (lambda tools: tools.add_server("desk", {"command": "x"}, policy={"tool": {}}), "'tools'"),
    ],
)
async def test_a_mistake_gets_advice_and_runs_nothing(ledger, mistake, advice):
    notes = []

    def note(text: str = ""):
        notes.append(text)

    async with counterfoil.open(ledger=ledger, functions=[note]) as tools:
        with pytest.raises(counterfoil.CounterfoilError, match=advice):
            await mistake(tools)
    assert notes == []


@pytest.mark.parametrize("given", [{"config": 3}, {"functions": abs}, {"hooks": {"approve": abs}}])
async def test_an_argument_of_the_wrong_kind_is_named(ledger, given):
    with pytest.raises(counterfoil.UsageError, match=f"{min(given)} takes"):
        async with counterfoil.open(ledger=ledger, **given):
            pass


async def test_a_missing_config_and_closed_tools_are_clear_errors(tmp_path, ledger):
    with pytest.raises(counterfoil.ConfigError, match=r"absent\.json"):
        async with counterfoil.open(tmp_path / "absent.json", ledger):
            pass
    async with counterfoil.open(ledger=ledger) as tools:
        pass
    with pytest.raises(counterfoil.UsageError, match="closed"):
        await tools.call("anything")


async def test_a_models_broken_json_is_answered_in_words(ledger):
    def note(): ...

    async with counterfoil.open(ledger=ledger, functions=[note]) as tools:
        tool, status = await tools.list()
        assert (await tool.call_for_model('{"a": ')).text.startswith("Not executed")
        assert (await tool.call_for_model("")).text.startswith("Done")
        assert "No recent call" in str(await status.call_for_model({}))


@pytest.mark.parametrize(("era", "version"), [("modern", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_hooks_answer_a_servers_question_and_hear_its_progress(ledger, era, version):
    server = Path(__file__).parents[1] / "support" / "asking_server.py"
    entry = {"command": sys.executable, "args": [str(server), era]}
    asked, progress, replies = [], [], [{"floor": 3}, None]

    def elicit(elicitation):
        asked.append((elicitation.message, list(elicitation.schema["properties"])))
        return replies.pop(0)

    hooks = counterfoil.Hooks(elicit=elicit, progress=progress.append)
    async with counterfoil.open(config_of(entry), ledger, hooks=hooks) as tools:
        assert (await tools.call("book")).text == f"booking 1: floor 3 in {version}"
        with pytest.raises(counterfoil.FailedError):
            await tools.call("book")
        assert len(await tools.operations.list()) == 2
    assert asked == [("Which floor?", ["floor"])] * 2
    assert progress == [counterfoil.Progress(tool="book", done=1, total=2, message="half")]


async def test_two_programs_on_a_postgresql_ledger_share_a_key(shared_desk, postgres_url, title):
    async def create():
        async with counterfoil.open(config_of(shared_desk.entry), postgres_url) as tools:
            return await tools.call("create_plain_ticket", {"title": title}, key="k")

    one, two = await asyncio.gather(create(), create())
    assert one.operation.id == two.operation.id
    assert len(shared_desk.tickets(title)) == 1
