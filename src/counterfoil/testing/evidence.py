"""The evidence record of one call: what the caller, the ledger and the server each saw.

The three judgements come from outside the gateway, so they check its ledger and never repeat it.
"""

import asyncio
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from counterfoil.errors import CounterfoilError
from counterfoil.ledger.interface import History, Query
from counterfoil.ledger.opening import is_postgres, open_ledger
from counterfoil.operations.evidence import Fact
from counterfoil.testing.journal import KitEvent, KitJournal
from counterfoil.testing.told import Claim, is_true
from counterfoil.version import __version__

Worker = Literal["never_started", "finished", "stopped", "refused"]

_LOOKUPS = (Fact.FOUND, Fact.NOT_FOUND, Fact.FENCED, Fact.ASSUMED_ABSENT, Fact.LOOKUP_FAILED)
_GATHER_EVERY_S = 0.1

# The call under test is among a test ledger's newest operations.
_SEARCHED_OPERATIONS = 1000


class EvidenceError(CounterfoilError, AssertionError):
    """The record has a gap, a broken trace or an untrue status."""


class EvidenceRecord(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    caller_stopped: bool
    worker_stopped: bool
    """The worker was cut short. `worker` says how it ended."""
    destination_changed: bool
    operation_id: str | None
    request_ids: list[str | int]
    """The callers' requests to the gateway."""
    attempt_ids: list[str | int]
    """The gateway's requests to the server."""
    revision: str
    protocol_version: str | None
    trace_id: str
    barriers: list[str]
    cancellation_seen: list[str]
    worker: Worker | None
    effects: int | None
    lookups: list[str]
    status_shown: Claim | None
    events: list[KitEvent]
    """What the caller, the proxy and the server saw, in one logical order."""
    ledger: list[dict[str, Any]]
    """The gateway's own evidence, in its order."""
    problems: list[str]


def find_history(ledger: str, trace_id: str, replayed_from: str | None = None) -> History | None:
    """The newest operation that a call with this trace started or met.

    Giving an answer once more leaves no evidence, so such a call names its operation.
    """
    if not is_postgres(ledger) and not Path(ledger).exists():
        return None

    async def search() -> History | None:
        store = await open_ledger(ledger, create=False)
        try:
            if replayed_from is not None:
                return await store.history(replayed_from)
            for operation in await store.select(Query(limit=_SEARCHED_OPERATIONS)):
                history = await store.history(operation.id)
                if history and trace_id in _traces(history):
                    return history
            return None
        finally:
            await store.close()

    # On a thread, because the test may be running an event loop of its own.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, search()).result()


def gather_evidence(
    journal: KitJournal,
    read_history: Callable[[], History | None],
    trace_id: str,
    effects: Callable[[], int] | None,
    path: Path,
    timeout: float,
) -> EvidenceRecord:
    """Evidence may still be on its way, so a record with problems is gathered again."""
    deadline = time.monotonic() + timeout
    while True:
        history = read_history()
        record = build_record(journal.events(), history, trace_id, effects() if effects else None)
        if not record.problems or time.monotonic() >= deadline:
            break
        time.sleep(_GATHER_EVERY_S)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    if record.problems:
        raise EvidenceError("\n".join([*record.problems, f"The record is in {path}"]))
    return record


def build_record(
    journal: list[KitEvent], history: History | None, trace_id: str, effects: int | None
) -> EvidenceRecord:
    events = _events_of(journal, {trace_id} | (_traces(history) if history else set()))
    ledger = history.evidence if history else []

    def values(kind: str, name: str) -> list[Any]:
        return [event.data[name] for event in events if event.kind == kind]

    if effects is None and any(e.place == "server" and e.kind == "arrived" for e in journal):
        effects = len(values("committed", "ticket"))
    own = [event for event in events if event.data.get("trace_id") == trace_id]
    shown = [event.data["claim"] for event in own if event.kind == "told"]
    worker = _worker(events)
    unsent = {entry.request_id for entry in ledger if entry.kind is Fact.UNSENT}
    attempts = [entry.request_id for entry in ledger if entry.kind is Fact.DISPATCHED]
    record = EvidenceRecord(
        caller_stopped=any(event.kind == "stopped" for event in own)
        or _killed_waiting(events, trace_id),
        worker_stopped=worker == "stopped",
        destination_changed=bool(effects),
        operation_id=history.operation.id if history else None,
        request_ids=values("called", "request_id"),
        attempt_ids=[sent for sent in attempts if sent is not None and sent not in unsent],
        revision=_revision(),
        protocol_version=next(iter(values("arrived", "protocol_version")), None),
        trace_id=trace_id,
        barriers=values("barrier", "point"),
        cancellation_seen=[
            f"{e.place}: {e.data['cancelled_at']}" for e in events if e.kind == "cancelled"
        ],
        worker=worker,
        effects=effects,
        lookups=[entry.kind.value for entry in ledger if entry.kind in _LOOKUPS],
        status_shown=shown[-1] if shown else None,
        events=events,
        ledger=msgspec.to_builtins(ledger),
        problems=[],
    )
    record.problems.extend([*_gaps(record), *_breaks(record, journal)])
    return record


def _traces(history: History) -> set[str]:
    return {history.operation.trace_id} | {e.trace_id for e in history.evidence if e.trace_id}


def _events_of(journal: list[KitEvent], traces: set[str]) -> list[KitEvent]:
    """The events of these traces, and those among them that cannot name a trace."""
    journal = [*_with_checkpoints_traced(journal)]
    traced = [event.sequence for event in journal if event.data.get("trace_id") in traces]
    first = min(traced, default=0)
    return [
        event
        for event in journal
        if event.sequence in traced or (event.sequence > first and "trace_id" not in event.data)
    ]


def _with_checkpoints_traced(journal: list[KitEvent]) -> Iterator[KitEvent]:
    """A checkpoint cannot know its call. It is taken for the latest that the server is running."""
    running: list[KitEvent] = []
    caught: dict[int, KitEvent] = {}
    for event in journal:
        data = event.data
        if (event.place, event.kind) == ("proxy", "forwarded"):
            running.append(event)
        elif "barrier" in data and "trace_id" not in data:
            if event.kind == "barrier" and running:
                caught[data["barrier"]] = running[-1]
            if call := caught.get(data["barrier"]):
                event = replace(event, data=call.data | data)
        if event.kind == "ended":
            running = [
                each for each in running if each.data["arrival"] != event.data.get("arrival")
            ]
        yield event


def _killed_waiting(events: list[KitEvent], trace_id: str) -> bool:
    """Whether the gateway died between the call and the first thing that its caller heard."""
    waiting = False
    for event in events:
        if event.kind == "killed" and waiting:
            return True
        if event.kind in ("called", "told") and event.data["trace_id"] == trace_id:
            waiting = event.kind == "called"
    return False


def _worker(events: list[KitEvent]) -> Worker | None:
    """How the first attempt that reached the server ended."""
    for event in events:
        if event.kind == "ended":
            return cast(Worker, event.data["ended"])
    started = any(
        e.kind == "forwarded" or (e.place, e.kind) == ("server", "arrived") for e in events
    )
    return None if started else "never_started"


def _gaps(record: EvidenceRecord) -> Iterator[str]:
    kinds = {entry["kind"] for entry in record.ledger}
    if record.operation_id is None:
        yield "Broken trace: no operation in the ledger carries the call's trace id."
    elif any(e.kind == "stopped" for e in record.events) and not kinds & {"stopped", "missed"}:
        yield "Missing evidence: the caller stopped, and the ledger does not say so."
    if record.worker is None:
        yield (
            "Missing evidence: nobody saw the worker end. Release its barrier first, or hold it "
            "at a checkpoint_async() so that its cancellation is seen."
        )
    if record.effects is None:
        yield "Missing evidence: nobody counted the effects. Pass effects=, a function that does."
    if record.status_shown in (None, "nothing"):
        yield "Missing evidence: the caller was shown no status."
    elif record.effects is not None and not is_true(record.status_shown, record.effects):
        yield (
            f"Untrue status: the caller was shown {record.status_shown}, "
            f"and the destination has {record.effects} effects."
        )


def _breaks(record: EvidenceRecord, journal: list[KitEvent]) -> Iterator[str]:
    """Every attempt in the ledger must have been seen to arrive, in the call's trace."""
    first = record.events[0].sequence if record.events else 0

    def arrivals(events: list[KitEvent]) -> set[tuple[str, object]]:
        later = (event for event in events if event.sequence > first)
        return {(e.place, e.data["request_id"]) for e in later if e.kind == "arrived"}

    seen, traced = arrivals(journal), arrivals(record.events)
    for attempt in record.attempt_ids:
        sightings = {sighting for sighting in seen if sighting[1] == attempt}
        if not sightings:
            yield (
                f"Missing evidence: nobody saw request {attempt!r} arrive. "
                "Put a fault proxy in front of the server."
            )
        elif not sightings <= traced:
            yield f"Broken trace: request {attempt!r} arrived without the call's trace id."


@cache
def _revision() -> str:
    """This library's version, and the commit of the project in the working directory."""
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip()
    except OSError:
        commit = ""
    return f"{commit or 'no git commit'}, counterfoil {__version__}"
