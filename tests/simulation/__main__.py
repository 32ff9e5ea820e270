"""Runs many schedules, or replays one.

python -m tests.simulation --schedules 1000000
python -m tests.simulation --replay SEED
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.machines import Storage
from tests.simulation.world import World, failures_among

CHUNK = 1000


def replay(seed):
    world = World(seed, Storage())
    violations = world.run()
    for step in world.trace:
        print(*step)
    for history in world.histories():
        print(history.operation.id, history.operation.outcome)
        for entry in history.evidence:
            print(
                f"  {(entry.at - 1.8e9) % 3600:.4f}",
                entry.kind,
                entry.request_id or "",
                entry.detail or "",
            )
    return bool(violations)


def explore(seeds, processes):
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    done = failed = 0
    with ProcessPoolExecutor(processes) as pool:
        for chunk, failures in zip(chunks, pool.map(failures_among, chunks), strict=True):
            done, failed = done + len(chunk), failed + len(failures)
            for seed, violations in failures.items():
                print(f"seed {seed}: {', '.join(sorted(set(violations)))}")
            print(f"{done} schedules, {failed} failed", flush=True)
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        sys.exit(replay(options.replay))
    first = options.first_seed
    sys.exit(explore(range(first, first + options.schedules), options.processes))
