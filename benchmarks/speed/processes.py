"""Starts counterfoil and its peers before the echo server."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.environments import ROOT, install
from benchmarks.speed.drivers import HttpDriver, StdioDriver
from tests.support.programs import NODE_MODULES, node

HERE = Path(__file__).parent
ECHO = [sys.executable, str(HERE / "echo.py")]
COUNTERFOIL = str(Path(sys.executable).with_name("counterfoil"))
ENVIRONMENT = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
    "NODE_PATH": str(NODE_MODULES),
    "COUNTERFOIL_LOG_LEVEL": "warning",
}


def peer_python(name):
    return install(HERE / "environments" / f"{name}.txt")


@contextmanager
def scratch():
    """A directory on the checkout's disk: /tmp may be memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir=ROOT / ".tools") as directory:
        yield Path(directory)


def write_config(directory, url=None):
    entry = {"url": url} if url else {"command": ECHO[0], "args": ECHO[1:]}
    policy = {"servers": {"echo": {"tools": {"read": {"effect": "read"}}}}}
    path = directory / "mcp.json"
    path.write_text(json.dumps({"mcpServers": {"echo": entry}, "counterfoil": policy}))
    return path


def command_of(name, config, *, port=None, ledger=None):
    if name == "direct":
        return ECHO
    if name == "counterfoil":
        http = ["--http", f"127.0.0.1:{port}"] if port else []
        ledger = ledger or config.with_name("ledger.db")
        return [COUNTERFOIL, "serve", "--config", config, "--ledger", ledger, *http]
    if name == "FastMCP":
        http = [str(port)] if port else []
        return [peer_python("fastmcp-dbos"), HERE / "peers" / "fastmcp_proxy.py", config, *http]
    if name == "mcp-proxy":
        program = peer_python("mcp-proxy").with_name("mcp-proxy")
        return [program, "--port", str(port), "--log-level", "ERROR", "--", *ECHO]
    return [node(), HERE / "peers" / "node_proxy.cjs", config]


@contextmanager
def running(command, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT | environment, **pipes) as process:
        try:
            yield process
        finally:
            process.stdin.close()
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def over_stdio(command, **environment):
    with running(command, **environment) as process:
        yield StdioDriver(process).open(), psutil.Process(process.pid)


@contextmanager
def over_http(command_for_port, nodes=1):
    with ExitStack() as stack:
        ports = [stack.enter_context(listening(command_for_port)) for _ in range(nodes)]
        driver = HttpDriver(ports)
        stack.callback(driver.close)
        yield driver.open()


@contextmanager
def listening(command_for_port):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with running(command_for_port(port)) as process:
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} ended before it listened")
            time.sleep(0.02)
        yield port


def resident_mib(process):
    return process.memory_info().rss / 2**20


def run_dbos(url, seconds):
    command = [peer_python("fastmcp-dbos"), HERE / "peers" / "dbos_steps.py", url, str(seconds)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])
