"""Latency, calls a second, memory and start-up beside the peers."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import apsw
import psycopg

from benchmarks.speed import processes
from benchmarks.speed.processes import RUST, command_of, scratch, write_config
from benchmarks.speed.report import Rounds, judge
from tests.support.postgres import PostgresServer
from tests.support.programs import postgres_directory

OURS = "counterfoil"


def stdio(rounds, seconds):
    def measure(name):
        with scratch() as directory:
            command, start = command_of(name, write_config(directory)), time.perf_counter()
            with processes.over_stdio(command) as (driver, process):
                start_ms = (time.perf_counter() - start) * 1e3
                return {
                    "writes/s": driver.steady_rate("write", seconds),
                    "write p50 ms": driver.p50_ms("write", seconds),
                    "read p50 ms": driver.p50_ms("read", seconds),
                    "start ms": start_ms,
                    "memory MiB": processes.resident_mib(process),
                }

    def dbos():
        with scratch() as directory:
            return processes.run_dbos(f"sqlite:///{directory / 'dbos.db'}", seconds)

    setups = {name: partial(measure, name) for name in ("direct", OURS, "FastMCP", "Node SDK")}
    setups |= {"DBOS": dbos, "two bare commits": _two_bare_commits}
    run = Rounds("Stdio", setups, rounds)
    run.ratio("writes/s", OURS, "FastMCP", at_least=20)
    run.ratio("writes/s", OURS, "DBOS", at_least=20)
    run.ratio("writes/s", OURS, "Node SDK", at_least=0.4)
    run.ratio("write p50 ms", OURS, "FastMCP", at_most=0.6)
    run.ratio("read p50 ms", OURS, "FastMCP", at_most=0.15)
    run.ratio("read p50 ms", OURS, "Node SDK", at_most=1)
    run.ratio("start ms", OURS, "FastMCP", at_most=0.3)
    run.ratio("memory MiB", OURS, "FastMCP", at_most=0.5)
    writes, reads = run.of(OURS, "write p50 ms"), run.of(OURS, "read p50 ms")
    rounds = zip(writes, reads, run.of("two bare commits", "write p50 ms"), strict=True)
    over_the_least = [write / (read + commits) for write, read, commits in rounds]
    judge("write p50 / (read p50 + two bare commits)", over_the_least, at_most=1.4)


def _two_bare_commits():
    with scratch() as directory:
        connection = apsw.Connection(str(directory / "bare.db"))
        connection.pragma("journal_mode", "wal")
        connection.pragma("synchronous", "full")
        connection.execute("CREATE TABLE calls (id INTEGER PRIMARY KEY, state TEXT)")
        times = []
        for number in range(2000):
            start = time.perf_counter()
            connection.execute("INSERT INTO calls VALUES (?, 'pending')", (number,))
            connection.execute("UPDATE calls SET state = 'done' WHERE id = ?", (number,))
            times.append(time.perf_counter() - start)
        connection.close()
    return {"write p50 ms": statistics.median(times[1000:]) * 1e3}


def http(rounds, seconds):
    def measure(name, http_behind):
        with scratch() as directory, ExitStack() as stack:
            url = None
            if http_behind:
                port = stack.enter_context(processes.listening(lambda p: [*processes.ECHO, str(p)]))
                url = f"http://127.0.0.1:{port}/mcp"
            config = write_config(directory, url)
            path, tool = ("/", "echo/write") if name == RUST else ("/mcp", "write")
            command = partial(command_of, name, config)
            with processes.over_http(lambda port: command(port=port), path=path) as driver:
                rate = driver.steady_rate(tool, seconds)
                return {"writes/s": rate, "write p50 ms": driver.p50_ms(tool, seconds)}

    setups = {name: partial(measure, name, False) for name in (OURS, "FastMCP", "mcp-proxy", RUST)}
    setups |= {f"{name}, HTTP behind": partial(measure, name, True) for name in (OURS, "FastMCP")}
    run = Rounds("HTTP in front", setups, rounds)
    run.ratio("writes/s", OURS, "FastMCP", at_least=7)
    run.ratio("writes/s", OURS, "mcp-proxy", at_least=5)
    run.ratio("writes/s", OURS, RUST)
    run.ratio("writes/s", f"{OURS}, HTTP behind", "FastMCP, HTTP behind", at_least=5)


def postgres(rounds, seconds):
    def measure(server, nodes):
        url = server.new_database()
        with scratch() as directory:
            command = partial(command_of, OURS, write_config(directory), ledger=url)
            with processes.over_http(lambda port: command(port=port), nodes) as driver:
                figures = {"writes/s": driver.steady_rate("write", seconds)}
                figures["write p50 ms"] = driver.p50_ms("write", seconds)
                for in_flight, calls in ((1, 300), (32, 6000)):
                    before = _counters(url)
                    driver.rate("write", calls=calls, in_flight=in_flight)
                    for name, value in _counters(url).items():
                        if in_flight == 32 or name in ("commits", "round trips"):
                            figures[f"{name}/call at {in_flight}"] = (value - before[name]) / calls
                return figures

    with PostgresServer(postgres_directory(), "shared_preload_libraries=pg_stat_statements") as pg:
        setups = {f"{n} node{'s' * (n > 1)}": partial(measure, pg, n) for n in (1, 2, 3)}
        ours = list(setups)
        setups["DBOS"] = lambda: processes.run_dbos(pg.new_database(), seconds)
        run = Rounds("PostgreSQL", setups, rounds)
        for name in ours:
            run.ratio("writes/s", name, "DBOS", at_least=3)


def _counters(url):
    """Each statement of ours is one round trip, and each that applies changes is one commit."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        values = connection.execute(
            """
            SELECT sum(calls) FILTER (WHERE query LIKE '%counterfoil.apply%'), sum(calls),
                   sum(total_exec_time), sum(wal_bytes)
            FROM pg_stat_statements JOIN pg_database ON dbid = pg_database.oid
            WHERE datname = current_database() AND query NOT LIKE '%pg_stat_statements%'
            """
        ).fetchone()
    names = "commits", "round trips", "server ms", "WAL bytes"
    return dict(zip(names, map(float, values), strict=True))
