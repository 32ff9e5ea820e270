"""Runs each write tool of each real server through faults, with and without counterfoil.

    python -m benchmarks.servers [--only NAME ...] [--settle-after SECONDS]

It prints the table in Markdown, and fails if a target is missed. `tests/servers/install` installs
the servers and their backends.
"""

import argparse
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.servers.agent import Agent, WrappedAgent
from benchmarks.servers.pairs import PAIRS
from benchmarks.servers.trials import ServerTrial, faults_of, finish, strike
from counterfoil.operations.lookups import RECIPE_SETTLE_AFTER_S

SETTLED_TARGET = 0.85
# A pair that only waits out `settle_after` needs none. One is spare, for a server's own waits.
_CORES = threading.Semaphore((os.cpu_count() or 1) + 1)

_HEAD = """\
| Server | Write tools (with a lookup) | Faults | Direct: duplicates | Direct: false outcomes \
| Duplicates | False outcomes | Settled with no person | Left unconfirmed (with a lookup) \
| Server's own resends |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""


def measure(name: str, settle_after_s: float | None) -> list[list[ServerTrial]]:
    """A pair's trials: direct, and through counterfoil."""
    with ExitStack() as running:
        with _CORES:
            pair = running.enter_context(PAIRS[name]())
            direct, wrapped = (
                [
                    ServerTrial(pair, tool, pair.case(tool), fault)
                    for fault in faults_of(pair)
                    for tool in pair.tools
                ]
                for _ in range(2)
            )
            gateway = running.enter_context(WrappedAgent(pair, settle_after_s))
            with Agent(pair) as person:
                for agent, trials in ((person, direct), (gateway, wrapped)):
                    for batch in [[each] for each in trials] if pair.one_at_a_time else [trials]:
                        strike(agent, person, batch)
        finish(gateway, wrapped, settle_after_s or RECIPE_SETTLE_AFTER_S)
    notable = (trial for trial in wrapped if trial.false or trial.duplicates or not trial.settled)
    print(*notable, row(pair.title, direct, wrapped), sep="\n", file=sys.stderr)
    return [direct, wrapped]


def with_lookup(trials: Sequence[ServerTrial]) -> list[ServerTrial]:
    return [trial for trial in trials if trial.has_lookup]


def row(title: str, direct: Sequence[ServerTrial], wrapped: Sequence[ServerTrial]) -> str:
    def both(count) -> str:
        return f"{count(wrapped)} ({count(with_lookup(wrapped))})"

    cells = [
        title,
        both(lambda trials: len({(trial.pair, trial.tool) for trial in trials})),
        len(wrapped),
        sum(trial.duplicates for trial in direct),
        sum(trial.false for trial in direct),
        sum(trial.duplicates for trial in wrapped),
        sum(trial.false for trial in wrapped),
        sum(trial.settled for trial in wrapped),
        both(lambda trials: sum(trial.outcome == "unconfirmed" for trial in trials)),
        sum(trial.resends for trial in wrapped),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PAIRS, default=[*PAIRS])
    parser.add_argument("--settle-after", type=float, help="in place of the shipped 60 seconds")
    options = parser.parse_args()
    with ThreadPoolExecutor(len(options.only)) as pool:
        runs = {name: pool.submit(measure, name, options.settle_after) for name in options.only}
    results = {PAIRS[name].title: run.result() for name, run in runs.items()}
    direct, wrapped = ([t for sides in results.values() for t in sides[side]] for side in (0, 1))

    print(_HEAD)
    for title, sides in results.items():
        print(row(title, *sides))
    print(row("**All**", direct, wrapped))
    lookups = with_lookup(wrapped)
    settled = sum(trial.settled for trial in lookups)
    share = settled / len(lookups) if lookups else 1
    print(f"\nOn tools with a lookup, {settled} of {len(lookups)} were settled ({share:.0%}).")
    sys.exit(share < SETTLED_TARGET or any(trial.false or trial.duplicates for trial in wrapped))


if __name__ == "__main__":
    main()
