"""Starts counterfoil and its peers before the echo server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import tomlkit

from benchmarks.environments import ROOT, install, install_crate, install_node
from benchmarks.speed.drivers import HttpDriver, StdioDriver
from tests.support.programs import node

HERE = Path(__file__).parent
ECHO = [sys.executable, str(HERE / "echo.py")]
COUNTERFOIL = str(Path(sys.executable).with_name("counterfoil"))
RUST, RUST_VERSION = "mcp-proxy (Rust)", "0.6.0"
ENVIRONMENT = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
    "COUNTERFOIL_LOG_LEVEL": "warning",
    "RUST_LOG": "error",
}


def peer_python(name):
    return install(HERE / "environments" / f"{name}.txt")


def peer_node_modules():
    return install_node(HERE / "environments" / "node-sdk")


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
    if name == RUST:
        return [install_crate("mcp-proxy", RUST_VERSION), "--config", _rust_config(config, port)]
    # Beside its node_modules, the script finds that environment's packages and no others.
    script = shutil.copy(HERE / "peers" / "node_proxy.cjs", peer_node_modules().parent)
    return [node(), script, config]


def _rust_config(config, port):
    backend = {"name": "echo", "transport": "stdio", "command": ECHO[0], "args": ECHO[1:]}
    proxy = {"name": "proxy", "listen": {"host": "127.0.0.1", "port": port}}
    path = config.with_name("proxy.toml")
    path.write_text(tomlkit.dumps({"proxy": proxy, "backends": [backend]}))
    return path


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
def over_http(command_for_port, nodes=1, path="/mcp"):
    with ExitStack() as stack:
        ports = [stack.enter_context(listening(command_for_port)) for _ in range(nodes)]
        driver = HttpDriver(ports, path)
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
