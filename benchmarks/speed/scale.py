"""Long runs, large ledgers, large results and a slow disk."""

import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import apsw

from benchmarks.speed import processes
from benchmarks.speed.drivers import call_message, check
from benchmarks.speed.processes import COUNTERFOIL, command_of, scratch, write_config
from benchmarks.speed.report import Rounds, judge

OURS = "counterfoil"


def million(rounds, seconds, calls=1_000_000):
    """One gateway makes a million calls, and the ledger that it leaves is then measured."""
    with scratch() as directory:
        config, full = write_config(directory), directory / "full.db"
        memory, log = [], []
        with processes.over_stdio(command_of(OURS, config, ledger=full)) as (driver, process):
            for _ in range(20):
                driver.rate("write", calls=calls // 20)
                memory.append(processes.resident_mib(process))
                log.append(Path(f"{full}-wal").stat().st_size / 2**20)
        (recorded,) = next(apsw.Connection(str(full)).execute("SELECT count(*) FROM operations"))
        if recorded < calls:
            raise RuntimeError(f"only {recorded} of {calls} calls were recorded")
        bytes_each = full.stat().st_size / recorded
        beside_an_empty_ledger(full, config, rounds, seconds)
        judge("memory MiB during the run", memory)
        judge("memory at the end / after a tenth", [memory[-1] / memory[1]], at_most=1.05)
        judge("write-ahead log MiB during the run", log, at_most=16)
        judge("ledger bytes an operation", [bytes_each], at_most=800)


def beside_an_empty_ledger(full, config, rounds, seconds):
    def measure(ledger):
        with scratch() as own:
            ledger, start = ledger or own / "empty.db", time.perf_counter()
            command = command_of(OURS, config, ledger=ledger)
            # With a remembered tool list, a gateway would answer before it opens the ledger.
            with processes.over_stdio(command, COUNTERFOIL_CACHE=str(own)) as (driver, _):
                start_ms = (time.perf_counter() - start) * 1e3
                driver.rate("write", calls=100)
                start = time.perf_counter()
                subprocess.check_output([COUNTERFOIL, "ops", "list", "--ledger", ledger])
                list_ms = (time.perf_counter() - start) * 1e3
                driver.rate("write", seconds)
                rate = driver.rate("write", seconds)
        return {"writes/s": rate, "start ms": start_ms, "ops list ms": list_ms}

    setups = {"empty": partial(measure, None), "full": partial(measure, full)}
    run = Rounds("A full ledger", setups, rounds)
    run.ratio("writes/s", "full", "empty", at_least=0.8)
    run.ratio("start ms", "full", "empty", at_most=1.2)
    run.ratio("ops list ms", "full", "empty", at_most=1.2)


def large(rounds, seconds):
    def measure(size):
        with scratch() as directory:
            command = command_of(OURS, write_config(directory))
            with processes.over_stdio(command) as (driver, process):
                driver.rate("write", calls=100, in_flight=1)
                before = _peak_mib(process)
                times = [driver.time_one_ms("write", size) for _ in range(15)]
                return {
                    "p50 ms": statistics.median(times),
                    "added MiB": _peak_mib(process) - before,
                }

    run = Rounds("Large results", {f"{n} MB": partial(measure, n * 10**6) for n in (1, 10)}, rounds)
    run.ratio("p50 ms", "10 MB", "1 MB", at_most=11)
    run.ratio("added MiB", "10 MB", "1 MB", at_most=11)


def _peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def slow_disk_environment(directory):
    library = directory / "slow_disk.so"
    source = Path(__file__).with_name("slow_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


def slow_disk(rounds, seconds):
    def beside_a_write_ms(driver, message):
        """How long a message takes that is sent while a write waits for its sync."""
        times = []
        for _ in range(60):
            driver.send([call_message("write")])
            time.sleep(0.001)
            start = time.perf_counter()
            driver.send([message])
            first = driver.receive()
            times.append((time.perf_counter() - start) * 1e3)
            if len(first) != 1 or b'"id":0' not in first[0].replace(b" ", b""):
                times[-1] = float("inf")  # The write's reply came first, so this one waited.
            for reply in first + (driver.receive() if len(first) == 1 else []):
                if b'"content"' in reply:
                    check(reply)
        return statistics.median(times)

    ping = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'
    read = call_message("read", number=0)

    def measure():
        with scratch() as directory:
            command = command_of(OURS, write_config(directory))
            with processes.over_stdio(command, **slow_disk_environment(directory)) as (driver, _):
                return {
                    "writes/s": driver.rate("write", seconds),
                    "write p50 ms": driver.p50_ms("write", seconds),
                    "read p50 ms": beside_a_write_ms(driver, read),
                    "ping p50 ms": beside_a_write_ms(driver, ping),
                }

    run = Rounds("5 ms a sync; reads and pings sent during a write's sync", {OURS: measure}, rounds)
    for key in ("read p50 ms", "ping p50 ms"):
        run.ratio(key, OURS, OURS, other_key="write p50 ms", at_most=0.1)
