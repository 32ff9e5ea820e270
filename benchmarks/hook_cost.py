"""Measures what `counterfoil hook` adds to a client's tool call, beside a Python that does nothing.

Run as `python -m benchmarks.hook_cost [ROUNDS]`. The listed command is only reported, never run.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.speed.report import Rounds, judge
from counterfoil.config.wrap.entries import own_launcher

HOOK = [*own_launcher(), "hook", "--client", "claude-code"]
UNLISTED = {"tool_name": "Bash", "tool_input": {"command": "git status && curl -s localhost"}}
LISTED = {"tool_name": "Bash", "tool_input": {"command": "gh pr create --fill"}}
MCP = {"tool_name": "mcp__desk__write", "tool_input": {"title": "A"}}
RESULT = {"tool_response": {"stdout": "done", "stderr": ""}}


def cpu_ms():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


def measure(command, event, environment):
    figures = {}
    for when, given in (("before", event), ("after", event | RESULT)):
        began, used = time.perf_counter(), cpu_ms()
        said = subprocess.check_output(command, input=json.dumps(given).encode(), env=environment)
        if said:
            raise SystemExit(f"The hook said: {said.decode()}")
        figures[f"ms {when}"] = (time.perf_counter() - began) * 1000
        if event is not LISTED:  # Its keeper is no child of ours.
            figures[f"CPU ms {when}"] = cpu_ms() - used
    return figures


def main(count):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        run = partial(measure, environment={"HOME": home, "PATH": os.environ["PATH"]})
        setups = {
            "Bare Python": partial(run, [sys.executable, "-E", "-P", "-c", ""], UNLISTED),
            "Unlisted command": partial(run, HOOK, UNLISTED),
            "MCP call": partial(run, HOOK, MCP),
            "Listed command": partial(run, HOOK, LISTED),
        }
        for setup in setups.values():
            setup()  # The first run compiles, and creates the ledger.
        rounds = Rounds("One run of the hook", setups, count)
    for key in ("ms before", "CPU ms before"):
        judge(f"{key}, unlisted command", rounds.of("Unlisted command", key), at_most=50)
    rounds.ratio("CPU ms before", "Unlisted command", "Bare Python")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 21)
