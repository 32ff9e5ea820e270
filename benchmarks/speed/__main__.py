"""Measures counterfoil beside its peers, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import platform

from benchmarks.environments import version_of
from benchmarks.speed import rates, scale, stopping
from benchmarks.speed.processes import RUST, RUST_VERSION, peer_node_modules, peer_python

SECTIONS = {
    "stdio": rates.stdio,
    "http": rates.http,
    "postgres": rates.postgres,
    "large": scale.large,
    "slow-disk": scale.slow_disk,
    "stop": stopping.stop,
    "million": scale.million,
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each phase")
    options = parser.parse_args()
    peers = {"fastmcp": "fastmcp-dbos", "dbos": "fastmcp-dbos", "mcp-proxy": "mcp-proxy"}
    versions = [f"{name} {version_of(name, peer_python(where))}" for name, where in peers.items()]
    for name in ("@modelcontextprotocol/sdk", "zod"):
        package = json.loads((peer_node_modules() / name / "package.json").read_text())
        versions.append(f"{name} {package['version']}")
    machine = f"{os.cpu_count()} cores, Python {platform.python_version()}"
    print(machine, *versions, f"{RUST} {RUST_VERSION}.", sep=", ")
    for name in options.only:
        SECTIONS[name](options.rounds, options.seconds)


main()
