"""DBOS as the durable peer: one workflow of one step for each call, with no MCP and no server.

Arguments: a database URL and the seconds for each phase. It prints what it measured as JSON.
"""

import json
import sqlite3
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from dbos import DBOS

URL, SECONDS = sys.argv[1], float(sys.argv[2])
numbers = count()

if URL.startswith("sqlite"):  # Twice as fast as its default journal.
    sqlite3.connect(URL.removeprefix("sqlite:///")).execute("PRAGMA journal_mode = wal")
DBOS(config={"name": "echo", "system_database_url": URL, "log_level": "ERROR"})


@DBOS.step()
def echo(text):
    return text


@DBOS.workflow()
def call(text):
    return echo(text)


def call_until(deadline):
    times = []
    while (start := time.perf_counter()) < deadline:
        text = f"{next(numbers):043}"
        if call(text) != text:
            raise RuntimeError("a wrong reply")
        times.append(time.perf_counter() - start)
    return times


def rate(threads):
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        calls = sum(map(len, pool.map(call_until, [start + SECONDS] * threads)))
    return calls / (time.perf_counter() - start)


DBOS.launch()
call_until(time.perf_counter() + SECONDS / 2)
times = call_until(time.perf_counter() + SECONDS)
# Threads can slow it down, so it is credited with the best of three.
best = max(len(times) / sum(times), rate(4), rate(32))
print(json.dumps({"writes/s": best, "write p50 ms": statistics.median(times) * 1e3}), flush=True)
DBOS.destroy()
