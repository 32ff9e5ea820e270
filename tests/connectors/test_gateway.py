"""Credentials through `counterfoil serve`, with a stock MCP client."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from counterfoil.credentials.login import Login
from counterfoil.credentials.settings import OAuthSettings
from tests.support.oauth import sign_in, write_catalog


@pytest.fixture
def serve(tmp_path):
    @asynccontextmanager
    async def start(config):
        (tmp_path / "mcp.json").write_text(json.dumps(config))
        words = ["-m", "counterfoil", "serve", "--log-level", "debug"]
        words += ["--config", str(tmp_path / "mcp.json"), "--ledger", str(tmp_path / "ledger.db")]
        server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
        with (tmp_path / "stderr.log").open("a") as log:
            async with Client(stdio_client(server, errlog=log)) as client:
                yield client

    return start


def login_for(desk):
    return Login("desk", desk.url, OAuthSettings())


def outcome_of(result):
    return result.meta["counterfoil/operation"]["outcome"]


async def tools_of(client):
    return [tool.name for tool in (await client.session.list_tools()).tools]


async def test_a_protected_server_works_once_it_is_connected(serve, desk, tmp_path):
    async with serve({"mcpServers": {"desk": {"url": desk.url}}}) as client:
        await tools_of(client)
        refused = await client.call_tool("create_ticket", {"title": "early"})
        command = f"counterfoil connectors connect desk --config {tmp_path / 'mcp.json'}"
        assert f"needs OAuth consent: run `{command}`" in refused.content[0].text

        await sign_in(login_for(desk), "alice")
        assert "create_ticket" in await tools_of(client)
        filed = await client.call_tool("create_ticket", {"title": "printer"})
        assert outcome_of(filed) == "executed"

        await desk.control("revoke")
        ended = await client.call_tool("create_ticket", {"title": "late"})
        assert (outcome_of(ended), command in ended.content[0].text) == ("not_executed", True)
    assert await desk.titles() == ["printer"]
    await desk.assert_no_secret_in(tmp_path, [refused, filed, ended])


async def test_two_gateways_with_ten_calls_refresh_once(serve, desk, tmp_path):
    await sign_in(login_for(desk), "alice")
    config = {"mcpServers": {"desk": {"url": desk.url}}}
    async with serve(config) as one, serve(config) as other:
        await asyncio.gather(tools_of(one), tools_of(other))
        await desk.control("set", expireUnder=10)
        results = await asyncio.gather(
            *((one, other)[n % 2].call_tool("create_ticket", {"title": str(n)}) for n in range(10))
        )
    assert list(map(outcome_of, results)) == ["executed"] * 10
    assert await desk.titles() == list("0123456789")
    assert (await desk.read("refreshes"), await desk.read("failedGrants")) == (1, 0)
    await desk.assert_no_secret_in(tmp_path, results)


async def test_catalog_services_come_and_go_while_it_runs(serve, desk, tmp_path):
    write_catalog(tmp_path / "catalog.json", desk=desk)

    async def until_offered(wanted):
        async with asyncio.timeout(60):
            while ("desk__create_ticket" in await tools_of(client)) != wanted:
                await asyncio.sleep(0.1)

    async with serve({"counterfoil": {"connectors": {"catalog": "catalog.json"}}}) as client:
        assert await tools_of(client) == ["counterfoil_status"]
        await sign_in(login_for(desk), "alice")
        await until_offered(True)
        await client.call_tool("desk__create_ticket", {"title": "printer"})
        await login_for(desk).disconnect()
        await until_offered(False)
    assert await desk.read("tickets") == [{"title": "printer", "user": "alice"}]


async def test_a_header_command_is_run_again_after_a_401(serve, desk, tmp_path):
    program = (
        "import json, os; reason = os.environ['COUNTERFOIL_REFRESH_REASON'];"
        "print(json.dumps({'Authorization': 'Bearer canary-' + reason}))"
    )
    config = {
        "mcpServers": {"desk": {"url": desk.url, "headers": {"authorization": "Bearer stale"}}},
        "counterfoil": {"servers": {"desk": {"headers_command": [sys.executable, "-c", program]}}},
    }
    await desk.control("set", keys={"canary-startup": "first"})
    async with serve(config) as client:
        results = [await client.call_tool("create_ticket", {"title": "a"})]
        await desk.control("set", keys={"canary-auth-failed": "second"})
        results.append(await client.call_tool("create_ticket", {"title": "b"}))
    assert [ticket["user"] for ticket in await desk.read("tickets")] == ["first", "second"]
    assert await desk.read("calls") == ["taken", 401, "taken"]
    await desk.assert_no_secret_in(tmp_path, results)
