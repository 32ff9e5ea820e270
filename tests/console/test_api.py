"""The routes behind the page, on both kinds of ledger."""

import socket
import subprocess
import time

import httpx

from counterfoil.console import activity, search
from counterfoil.console.search import Filters
from counterfoil.engine import Engine
from counterfoil.ledger.opening import open_ledger
from counterfoil.sources.interface import Reply
from tests.console.large_ledger import MONTH_S, fill
from tests.support.console import desk_gateway, running_console, stopped_and_repeated
from tests.support.gateway import COUNTERFOIL, operation_of


async def test_operations_are_found_and_decided(desk, tmp_path, ledger_location):
    title = f'Drucker 100%_kaputt \\ "Büro" {tmp_path.name}'
    async with (
        desk_gateway(desk, tmp_path, ledger_location) as gateway,
        running_console(ledger_location) as console,
    ):

        async def found(**filters):
            page = (await console.get("api/operations", params=filters)).json()
            return [row["id"] for row in page["operations"]]

        done = operation_of(await gateway.call("desk__create_ticket", {"title": "100 kaputt"}))
        held = await stopped_and_repeated(desk, gateway, "desk__create_plain_ticket", title)
        for text in ("DRUCKER", '\\ "Büro"', "100%_k", held[:18], held.replace("-", ""), "n_tick"):
            assert await found(text=text) == [held], text
        for name in ("desk__{}", "mcp__desk__{}", "mcp_desk_{}", "desk-{}", "desk.{} büro drucker"):
            assert await found(text=name.format("create_plain_ticket")) == [held], name
        assert await found(text='"Drucker 100"') == [held]
        assert await found(text='"100 Drucker"') == await found(text="Drucker toner") == []
        assert await found(text="100_kaputt") == await found(text="' OR 1=1 --\0") == []
        assert await found(outcome="executed", server="desk") == [done["id"]]
        assert await found(text="stopped") == []  # It is the name of a stored field.
        assert await found(attention="any") == [held]
        assert await found(attention="approval") == []
        chart = (await console.get("api/activity?window=1h")).json()
        assert {tool["tool"]: tool["outcomes"] for tool in chart["tools"]} == {
            "create_ticket": {"executed": 1},
            "create_plain_ticket": {"unconfirmed": 1},
        }

        path = f"api/operations/{held}/decisions"
        finding = {"action": "resolve", "seen": "unconfirmed", "outcome": "executed", "why": "Seen"}
        for wrong, status in [
            ({"why": " "}, 409),
            ({"seen": "failed"}, 409),
            ({"action": "approve"}, 409),
            ({"outcome": None}, 400),
            ({"action": "rerun"}, 400),
            ({"why": "x" * 70_000}, 413),
        ]:
            assert (await console.post(path, json=finding | wrong)).status_code == status
        resolved = (await console.post(path, json=finding)).json()
        assert (resolved["outcome"], resolved["evidence"][-1]["by"]) == ("executed", "on-call")
        assert (await console.get("api/summary")).json()["reasons"] == {}
        assert (await console.get("api/operations/%00")).status_code == 404


async def test_a_callers_key_finds_its_calls(desk, tmp_path, ledger_location):
    async with (
        desk_gateway(desk, tmp_path, ledger_location) as gateway,
        running_console(ledger_location) as console,
    ):
        ids = []
        for server, key in [("desk", "order 17"), ("urgent", "order 17"), ("desk", "order 18")]:
            reply = await gateway.call(f"{server}__create_ticket", {"title": "k"}, key=key)
            ids.append(operation_of(reply)["id"])
        for text, wanted in (("order 17", [ids[1], ids[0]]), ("order 18", [ids[2]]), ("order", [])):
            page = (await console.get("api/operations", params={"text": text})).json()
            assert [row["id"] for row in page["operations"]] == wanted
        assert (await console.get("api/operations?since=soon")).status_code == 400


async def test_a_search_goes_stretch_by_stretch_and_misses_nothing(ledger_location, monkeypatch):
    monkeypatch.setattr(search, "STRETCH", 600)
    monkeypatch.setattr(activity, "MAX_CHARTED", 700)
    await fill(ledger_location, 2000)
    ledger = await open_ledger(ledger_location)

    async def pages(**filters):
        found = [await search.find(ledger, Filters(**filters))]
        while found[-1].before:
            found.append(await search.find(ledger, Filters(**filters, before=found[-1].before)))
        return [[operation.id for operation in page.operations] for page in found]

    try:
        assert [len(page) for page in await pages(tool="oldest_tool")] == [0, 0, 0, 1]
        for number in (1400, 1399, 1500, 1499):  # On each side of a stretch's edge.
            assert sum(map(len, await pages(text=f"order {number}-a"))) == 1
        everything = [id for page in await pages() for id in page]
        assert len(everything) == len(set(everything)) == 2000
        chart = await activity.activity(ledger, MONTH_S, time.time())
        assert (chart["whole"], chart["count"]) == (False, 700)
        assert round((chart["until"] - chart["since"]) / MONTH_S, 2) == 0.35
    finally:
        await ledger.close()


async def test_a_contradiction_is_shown_until_a_person_resolves_it(tmp_path):
    await fill(tmp_path / "ledger.db", 1000)
    async with running_console(tmp_path / "ledger.db") as console:
        (row,) = (await console.get("api/operations?attention=any")).json()["operations"]
        path, finding = f"api/operations/{row['id']}/decisions", {"action": "resolve", "why": "?"}
        await console.post(path, json=finding | {"seen": "unconfirmed", "outcome": "not_executed"})
        engine = await Engine.start(await open_ledger(tmp_path / "ledger.db"))
        assert await engine.late_report(row["id"], 999, Reply("result", b"{}"))
        await engine.close()
        assert (await console.get("api/summary")).json()["reasons"] == {"contradicted": 1}
        await console.post(path, json=finding | {"seen": "not_executed", "outcome": "executed"})
        assert (await console.get("api/summary")).json()["reasons"] == {}


async def test_only_the_consoles_own_page_with_the_token_is_answered(tmp_path):
    await fill(tmp_path / "ledger.db", 1000)
    async with running_console(tmp_path / "ledger.db") as console:
        assert console.address.startswith("http://127.0.0.1:")
        (row,) = (await console.get("api/operations?attention=any")).json()["operations"]
        path, body = f"api/operations/{row['id']}", {"action": "release", "seen": "unconfirmed"}
        for headers, status in [
            ({"Authorization": ""}, 401),
            ({"Authorization": "Bearer guess"}, 401),
            ({"Origin": "http://localhost:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "rebound.example"}, 403),
            ({"Host": "127.0.0.1.rebound.example"}, 403),
        ]:
            assert (await console.get(path, headers=headers)).status_code == status
            refused = await console.post(f"{path}/decisions", headers=headers, json=body)
            assert refused.status_code == status
        assert not (await console.get(path)).json()["released"]
        async with httpx.AsyncClient(trust_env=False) as browser:
            assert (await browser.get(console.base_url)).status_code == 401
            page = await browser.get(console.address)
        assert page.status_code == 200
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        assert "set-cookie" not in page.headers


def test_a_missing_ledger_and_a_taken_port_are_explained(tmp_path):
    command = [*COUNTERFOIL, "console", "--ledger", str(tmp_path / "typo.db")]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = ["--port", str(taken.getsockname()[1])]
        for options, words in (([], "There is no ledger"), (port, "Change --port")):
            ended = subprocess.run(command + options, capture_output=True, text=True)
            assert (ended.returncode, ended.stdout) == (1, "")
            assert words in ended.stderr
