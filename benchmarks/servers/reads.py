"""Measures the read that a recipe makes before a write, beside that write.

    python -m benchmarks.servers.reads

Each write is made 100 times in one place, so that the read is as large as it gets there.
"""

import json
import statistics
import time

from benchmarks.servers.agent import Agent
from benchmarks.servers.pairs import PAIRS
from counterfoil.recipes import shelf
from counterfoil.recipes.search import Search

WRITES = {
    "gitea": "create_issue",
    "radicale": "create-todo",
    "redis": "rpush",
    "mail": "send_email",
    "filesystem": "edit_file",
    "git": "git_commit",
}
ROUNDS, MEASURED = 100, 20


def measure(name: str, tool: str) -> str:
    with PAIRS[name]() as pair, Agent(pair) as agent:
        case = pair.case(tool)
        fit = shelf.shipped(pair.recipe).fit(tool, agent.schemas())
        rule = fit.rule_for(case.arguments)
        reads = Search(rule, rule.lookup, case.arguments).reads
        read_s, write_s = [], []
        for number in range(ROUNDS):
            began = time.perf_counter()
            agent.call(tool, case.arguments)
            written = time.perf_counter()
            if number >= ROUNDS - MEASURED:
                results = [agent.call(read.tool, read.arguments).result for read in reads]
                read_s.append(time.perf_counter() - written)
                write_s.append(written - began)
            case.make_repeatable()
    size_kb = len(json.dumps(results)) / 1000
    read, write = statistics.median(read_s), statistics.median(write_s)
    times = f"{read * 1000:.0f} ms | {read / write:.1f}"
    return f"| {pair.title} `{tool}` | {size_kb:.0f} kB | {times} |"


if __name__ == "__main__":
    print(
        "| Write | Size of the read | Its time | As a multiple of the write's |\n|---|--:|--:|--:|"
    )
    for name, tool in WRITES.items():
        print(measure(name, tool), flush=True)
