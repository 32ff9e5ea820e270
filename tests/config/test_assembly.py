"""A config becomes a running engine, and a reload drops no call."""

import asyncio
import json
from contextlib import suppress

import psutil
import pytest

from counterfoil.app.assembly import assemble, build_source
from counterfoil.config.loading import load
from counterfoil.engine import LOCAL, Call
from counterfoil.testing import TicketDesk
from counterfoil.testing.journal import wait_until


@pytest.fixture
def desk(tmp_path):
    with TicketDesk(tmp_path / "desk") as desk:
        yield desk


def config_of(entry, others=None, **policy):
    servers = {"desk": entry, **(others or {})}
    return load([{"mcpServers": servers, "counterfoil": {"servers": {"desk": policy}}}])


def processes_of(desk):
    found = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if str(desk.directory) in child.cmdline():
                found.add(child.pid)
    return found


async def names(assembly):
    return [offer.name for offer in await assembly.toolbox.list_tools(LOCAL)]


async def test_reload_keeps_what_is_unchanged_and_retires_the_rest_after_its_calls(desk, tmp_path):
    async with assemble(config_of(desk.entry), tmp_path / "ledger.db") as assembly:
        barrier = desk.hold("before_commit")
        call = Call("create_plain_ticket", json.dumps({"title": "t"}).encode())
        calling = asyncio.create_task(assembly.toolbox.call(call))
        await barrier.wait_async()
        first = processes_of(desk)

        await assembly.reload(config_of(desk.entry, hide=["peek_ticket"]))
        assert "peek_ticket" not in await names(assembly)
        assert processes_of(desk) == first

        await assembly.reload(config_of(desk.entry | {"env": {"REGION": "eu"}}))
        assert "peek_ticket" in await names(assembly)
        assert processes_of(desk) > first

        barrier.release()
        assert (await calling).operation.outcome == "executed"
        assert len(desk.tickets()) == 1
        await asyncio.to_thread(wait_until, lambda: not first & processes_of(desk), "its end")
    assert processes_of(desk) == set()


async def test_a_broken_entry_neither_stops_nor_renames_the_others(desk, tmp_path, caplog):
    config = config_of(desk.entry, {"bad": {"command": "${NOT_SET_ANYWHERE}"}})
    async with assemble(config, tmp_path / "ledger.db") as assembly:
        assert "desk__create_ticket" in await names(assembly)
    assert "NOT_SET_ANYWHERE is not set" in caplog.text


def test_servers_do_not_inherit_the_secrets_of_the_policy(monkeypatch):
    secrets = {"ANN": "a-bearer-token", "APP": "app", "HOOK": "https://hooks.test/1", "SIGN": "s"}
    for name, value in {**secrets, "STAGE": "live"}.items():
        monkeypatch.setenv(name, value)
    headers = {"Authorization": "Bearer ${SIGN}", "X-Stage": "${STAGE}"}
    policy = {
        "http": {"tokens": {"ann": "${ANN}"}},
        "webhook": {"url": "${HOOK}", "headers": headers},
        "servers": {"b": {"oauth": {"client_id": "me", "client_secret": "${APP}"}}},
    }
    servers = {"a": {"command": "x"}, "b": {"url": "https://desk.test/mcp"}}
    config = load([{"mcpServers": servers, "counterfoil": policy}])
    inherited = build_source(config.servers["a"], config).endpoint.environment()
    assert (inherited.keys() & secrets, inherited["STAGE"]) == (set(), "live")
