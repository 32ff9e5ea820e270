"""How soon a wrapped server's tools are listed, and what eight idle wrapped servers add in memory.

Run as `python -m benchmarks.start`, on Linux. It takes about a minute.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.speed.processes import COUNTERFOIL, ECHO, running, scratch

ROUNDS, SERVERS, IDLE_SECONDS = 9, 8, 5
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark"}}


def entry_of(delay_s=0):
    command = ["sh", "-c", f'sleep {delay_s}; exec "$@"', "sh", *ECHO] if delay_s else ECHO
    return {"command": command[0], "args": command[1:]}


def wrapped(file, entries):
    """The command lines that a client would start."""
    file.write_text(json.dumps({"mcpServers": entries}))
    subprocess.check_output([COUNTERFOIL, "wrap", file])
    entries = json.loads(file.read_text())["mcpServers"].values()
    return [[entry["command"], *entry["args"]] for entry in entries]


def send(process, method, **members):
    message = {"jsonrpc": "2.0", "method": method, **members}
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()
    while "id" in members:
        if "id" in (reply := json.loads(process.stdout.readline())):
            return reply["result"]
    return None


@contextmanager
def listed(command):
    """Gives the process, its first list of tools, and the milliseconds from its start to that."""
    began = time.perf_counter()
    with running(command) as process:
        send(process, "initialize", id=1, params=HELLO)
        send(process, "notifications/initialized")
        tools = [tool["name"] for tool in send(process, "tools/list", id=2)["tools"]]
        yield process, tools, since(began)


def since(began):
    return (time.perf_counter() - began) * 1000


def start_ms(command):
    with listed(command) as (_, tools, elapsed_ms):
        assert "write" in tools
        return elapsed_ms


def bare_python_ms():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", ""], check=True)
    return since(began)


def call_ms(process):
    began = time.perf_counter()
    result = send(
        process,
        "tools/call",
        id=time.monotonic_ns(),
        params={"name": "write", "arguments": {"text": "hello"}},
    )
    assert not result.get("isError")
    return since(began)


def pss_mb(roots):
    time.sleep(IDLE_SECONDS)
    roots = [psutil.Process(root.pid) for root in roots]
    processes = [each for root in roots for each in (root, *root.children(recursive=True))]
    return sum(process.memory_full_info().pss for process in processes) / 1e6


@contextmanager
def all_listed(commands):
    with ExitStack() as stack:
        yield [stack.enter_context(listed(command))[0] for command in commands]


def first_list(directory):
    (slow,) = wrapped(directory / "slow.json", {"slow": entry_of(1)})
    first_ms = start_ms(slow)
    rounds = [(bare_python_ms(), start_ms(slow)) for _ in range(ROUNDS)]
    bare_ms, later_ms = map(statistics.median, zip(*rounds, strict=True))
    print(f"A server that takes 1 s to start is listed after {first_ms:.0f} ms in the first run.")
    print(f"Later runs: {later_ms:.0f} ms. A bare Python: {bare_ms:.0f} ms (medians of {ROUNDS}).")


def two_servers(directory):
    config = directory / "two.json"
    config.write_text(json.dumps({"mcpServers": {"quick": entry_of(), "slow": entry_of(8)}}))
    for run, stays_s in (("first", 10), ("second", 0)):
        with listed([COUNTERFOIL, "serve", "--config", config]) as (_, tools, elapsed_ms):
            has = "with" if "slow__write" in tools else "without"
            print(f"Two servers, one taking 8 s, {run} run: {elapsed_ms:.0f} ms, {has} its tools.")
            time.sleep(stays_s)


def memory(directory):
    with all_listed([ECHO] * SERVERS) as servers:
        direct_mb = pss_mb(servers)
    entries = {f"echo{number}": entry_of() for number in range(SERVERS)}
    with all_listed(wrapped(directory / "eight.json", entries)) as gateways:
        print(f"{SERVERS} idle wrapped servers add {pss_mb(gateways) - direct_mb:.0f} MB of PSS.")
        print(f"A first call then takes {statistics.median(map(call_ms, gateways)):.0f} ms.")
        print(f"Once each has been called, they add {pss_mb(gateways) - direct_mb:.0f} MB.")


with scratch() as home:
    os.environ.update(XDG_CACHE_HOME=str(home), COUNTERFOIL_LEDGER=str(home / "ledger.db"))
    for measure in (first_list, two_servers, memory):
        measure(home)
