"""examples/web_refunds.py, as two uvicorn processes on PostgreSQL."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import aiohttp
import pytest

from counterfoil.testing import Pause, ToolUse
from tests.support.postgres import sql
from tests.support.programs import ROOT


@contextmanager
def worker(database, model):
    variables = {"DATABASE_URL": database, "OPENAI_BASE_URL": model.url, "MODEL": "scripted"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "web_refunds:app", "--fd", str(fd)]
        process = subprocess.Popen(
            command, cwd=ROOT / "examples", env=os.environ | variables, pass_fds=[fd]
        )
    with process:
        try:
            yield process, f"http://127.0.0.1:{port}/chats/1"
        finally:
            process.kill()


async def post(url):
    headers = {"X-User": "ann", "Idempotency-Key": "a1"}
    async with aiohttp.request("POST", url, headers=headers, data="Refund order 17.") as response:
        return response.status, await response.text()


async def test_it_refunds_once_through_a_killed_worker(postgres_url, model):
    pause = Pause()
    model.add(ToolUse("refund", {"order": 17}), [pause], lambda request: request.tool_results[-1])
    with worker(postgres_url, model) as (doomed, first), worker(postgres_url, model) as (_, second):
        lost = asyncio.create_task(post(first))
        await pause.reached()
        assert (await post(second))[0] == 503
        doomed.kill()
        with pytest.raises(aiohttp.ClientError):
            await lost
        # In place of waiting 15 seconds for the dead worker's lease.
        ended = "DELETE FROM counterfoil.owners WHERE id = (SELECT owner FROM counterfoil.sessions)"
        sql(postgres_url, ended)
        assert [await post(second) for _ in range(2)] == [(200, "Refunded order 17.")] * 2
    assert sql(postgres_url, "SELECT * FROM refunds") == [("ann", 17)]
    assert len(model.requests) == 3
