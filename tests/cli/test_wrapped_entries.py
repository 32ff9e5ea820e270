"""Starts wrapped entries as a client does: it expands the variables, and speaks MCP on stdio."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from mcp import Client, StdioServerParameters

from counterfoil.testing import TicketDesk
from tests.support.gateway import LEGACY, Gateway, operation_of, text_of
from tests.support.programs import chromium, node_command

# What a desktop client lets through.
BARE_ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}


def wrapped(run, file, entries, ledger, **policy):
    file.write_text(json.dumps({"servers": entries} | ({"counterfoil": policy} if policy else {})))
    run("wrap", file, "--ledger", ledger)
    return file.read_text()


def expanded(text, name, **inputs):
    text = re.sub(r"\$\{input:(\w+)\}", lambda found: json.dumps(inputs[found[1]])[1:-1], text)
    return json.loads(text)["servers"][name]


@contextlib.asynccontextmanager
async def started(entry, cwd):
    pipe = asyncio.subprocess.PIPE
    streams = {"stdin": pipe, "stdout": pipe, "stderr": pipe, "limit": 2**26}
    env = BARE_ENVIRONMENT | entry.get("env", {})
    command = [entry["command"], *entry["args"]]
    process = await asyncio.create_subprocess_exec(*command, env=env, cwd=cwd, **streams)
    gateway = Gateway(process, LEGACY, None)
    try:
        await gateway.greet()
        yield gateway
    finally:
        await gateway.close()


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def test_a_stock_client_sees_the_same_tools_and_its_variables_arrive(run, tmp_path):
    program, *args = node_command("mcp-server-memory")
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow/click.py").write_text("raise SystemExit('meant for the server')")
    env = {"MEMORY_FILE_PATH": "${input:graph}", "PYTHONPATH": str(tmp_path / "shadow")}
    entry = {"command": program, "args": args, "env": env}
    text = wrapped(run, tmp_path / "mcp.json", {"memory": entry}, tmp_path / "ledger.db")
    graph = tmp_path / "graph.jsonl"
    async with Client(StdioServerParameters(command=program, args=args)) as direct:
        names = [tool.name for tool in (await direct.list_tools()).tools]
    async with Client(
        StdioServerParameters(**expanded(text, "memory", graph=str(graph)))
    ) as client:
        offered = [tool.name for tool in (await client.list_tools()).tools]
        entity = {"name": "Ada", "entityType": "person", "observations": []}
        await client.call_tool("create_entities", {"entities": [entity]})
    assert offered == [*names, "counterfoil_status"]
    assert "Ada" in graph.read_text()


async def test_policy_holds_and_a_lookup_finds_its_way_back_to_the_entry(run, tmp_path):
    ledger = tmp_path / "ledger.db"
    with TicketDesk(tmp_path / "desk") as desk:
        entries = {"desk": desk.entry | {"env": {"REGION": "eu"}}, "other": {"command": "x"}}
        text = wrapped(run, tmp_path / "mcp.json", entries, ledger, servers={"desk": desk.policy})
        async with started(expanded(text, "desk"), tmp_path) as gateway:
            barrier = desk.hold("after_commit")
            gateway.send_call("create_ticket", {"title": "t"})
            await barrier.wait_async()
            await gateway.kill()
        (lost,) = json.loads(run("ops", "list", "--json", "--ledger", ledger).stdout)
        assert " is executed" in run("ops", "lookup", lost["id"], "--ledger", ledger).stdout
        assert len(desk.arrivals()) == 1


class _Echo(BaseHTTPRequestHandler):
    """An MCP server whose one tool says with which path and headers it was called."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen = json.dumps({"path": self.path, **{k.lower(): v for k, v in self.headers.items()}})
        result = {
            "initialize": {"protocolVersion": LEGACY, "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": seen}]},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        body = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **answer}).encode()
        self.send_response(200 if "id" in request else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body if "id" in request else b"")

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("dialect", ["json", "toml"])
async def test_a_remote_entrys_secrets_arrive_and_are_on_no_command_line(run, tmp_path, dialect):
    ledger = tmp_path / "ledger.db"
    with serving(_Echo) as origin:
        if dialect == "json":
            headers = {"Authorization": "Bearer ${input:token}", "X-Api-Key": "SECRET2"}
            entries = {"api": {"type": "http", "url": f"{origin}/SECRET0", "headers": headers}}
            text = wrapped(run, tmp_path / "mcp.json", entries, ledger)
            entry = expanded(text, "api", token="SECRET1")
        else:
            file = tmp_path / "config.toml"
            file.write_text(
                f'[mcp_servers.api]\nurl = "{origin}/SECRET0"\nbearer_token_env_var = "T"\n'
                'env_http_headers = {X-Api-Key = "K"}\n'
            )
            run("wrap", file, "--ledger", ledger)
            entry = tomllib.loads(file.read_text())["mcp_servers"]["api"]
            shell = {"T": "SECRET1", "K": "SECRET2"}
            entry["env"] |= {key: shell[key] for key in entry["env_vars"] if key in shell}
        async with started(entry, tmp_path) as gateway:
            seen = json.loads(text_of(await gateway.call("echo")))
            assert "SECRET" not in str(psutil.Process(gateway.process.pid).cmdline())
    arrived = seen["path"], seen["authorization"], seen["x-api-key"]
    assert arrived == ("/SECRET0", "Bearer SECRET1", "SECRET2")


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
async def test_a_gateway_hidden_in_a_script_does_not_start_itself_for_ever(tmp_path):
    config, script, starts = (tmp_path / name for name in ("mcp.json", "start.sh", "starts"))
    serve = [sys.executable, "-m", "counterfoil", "serve", "--config", str(config)]
    serve += ["--ledger", str(tmp_path / "ledger.db")]
    # The script gives up by itself at depth 4, so that a broken guard cannot flood the machine.
    script.write_text(
        f'export DEPTH="x$DEPTH"; echo $DEPTH >> {starts}; [ $DEPTH = xxxx ] && exit\n'
        f"exec {shlex.join(serve)}\n"
    )
    config.write_text(json.dumps({"mcpServers": {"me": {"command": "sh", "args": [str(script)]}}}))
    async with started({"command": serve[0], "args": serve[1:]}, tmp_path) as gateway:
        await gateway.request("tools/list")
        await gateway.logged("would never end")
    assert max(starts.read_text().split()) == "xx"


class _Site(BaseHTTPRequestHandler):
    """Counts key presses where they land, and has a path that answers only when it is let go."""

    PAGE = b"""<title>Pad</title><script>onkeydown = event => {
        const request = new XMLHttpRequest(); request.open("GET", "/key/" + event.key, false);
        request.send() }</script><p>ready"""

    def do_GET(self):
        self.visits.append(self.path)
        if self.path == "/slow":
            self.asked.set()
            self.let_go.wait(60)
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(self.PAGE)

    def log_message(self, *_):
        pass


async def test_stop_repeats_and_parallel_calls_do_not_get_in_a_browser_users_way(run, tmp_path):
    class Site(_Site):
        visits, asked, let_go = [], threading.Event(), threading.Event()

    program, *args = node_command("playwright-mcp")
    args += ["--headless", "--isolated", "--no-sandbox", "--executable-path", chromium()]
    ledger = tmp_path / "ledger.db"
    text = wrapped(run, tmp_path / "mcp.json", {"web": {"command": program, "args": args}}, ledger)

    def ran(reply):
        assert not reply["result"].get("isError"), text_of(reply)
        return operation_of(reply)["outcome"] == "executed" and not operation_of(reply)["replayed"]

    with serving(Site) as origin:
        async with started(expanded(text, "web"), tmp_path) as browser:
            assert ran(await browser.call("browser_navigate", {"url": origin}))

            for _ in range(2):
                assert ran(await browser.call("browser_press_key", {"key": "a"}))
            together = [browser.send_call("browser_press_key", {"key": "b"}) for _ in range(3)]
            assert all([ran(await browser.reply(request)) for request in together])
            assert (Site.visits.count("/key/a"), Site.visits.count("/key/b")) == (2, 3)

            slow = {"function": "() => fetch('/slow').then(response => response.status)"}
            stopped = browser.send_call("browser_evaluate", slow)
            assert await asyncio.to_thread(Site.asked.wait, 60)
            browser.cancel(stopped)
            repeated = browser.send_call("browser_evaluate", slow)
            await browser.request("ping")
            Site.let_go.set()
            assert ran(await browser.reply(repeated))
            assert Site.visits.count("/slow") == 2
            assert "ready" in text_of(await browser.call("browser_snapshot"))
    assert json.loads(run("ops", "list", "--attention", "--json", "--ledger", ledger).stdout) == []
