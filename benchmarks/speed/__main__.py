"""Measures counterfoil beside its peers, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import platform

from benchmarks.environments import version_of
from benchmarks.speed import rates, scale, stopping
from benchmarks.speed.processes import peer_python
from tests.support.programs import node_package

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
    sdk = json.loads((node_package("@modelcontextprotocol/sdk") / "package.json").read_text())
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}", end=", ")
    print(", ".join(versions), f"and the Node SDK {sdk['version']}.")
    for name in options.only:
        SECTIONS[name](options.rounds, options.seconds)


main()
