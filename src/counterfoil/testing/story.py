"""A trial in plain words. Every line comes from an event that was recorded."""

import re
from collections.abc import Iterator

from counterfoil.testing.journal import KitEvent
from counterfoil.testing.trial import TrialReport

_TICKET = re.compile(r'"ticket":\s*(\d+)')

_LOOKUPS = {
    "found": "lookup: found",
    "absent": "lookup: nothing yet",
    "fenced": "lookup: none; key fenced",
    "down": "lookup: no answer, it is down",
}
_HEARD = {"nothing": "hears nothing", "error": "gets a connection error"}


def timeline(report: TrialReport) -> list[tuple[str, str]]:
    """Who did what, in order. A lookup that is asked again to the same effect is left out."""
    lines: list[tuple[str, str]] = []
    for who, what in _lines(report.events):
        if not (what.startswith("lookup") and (who, what) in lines):
            lines.append((who, what))
    return lines


def conclusion(report: TrialReport) -> str:
    """What the last answer amounts to."""
    told = [event for event in report.events if event.kind == "told"][-1]
    claim, after_stop = told.data["claim"], told.data["source"] == "status"
    if claim == "executed":
        created = "created before the cancellation" if after_stop else "created"
        not_again = ", and not run again" if told.data["replayed"] else ""
        return f"{created}: {_ticket(told)}{not_again}"
    if claim == "not_executed":
        return "cancelled before it was created" if after_stop else "not created"
    if claim == "unconfirmed" and told.data["replayed"]:
        return "unconfirmed: it may exist, so the second call was held"
    return str(claim)


def _lines(events: list[KitEvent]) -> Iterator[tuple[str, str]]:
    calls = 0
    for event in events:
        match event.place, event.kind, event.data:
            case "caller", "called", _:
                calls += 1
                yield "agent", "asks for a ticket" if calls == 1 else "asks again"
            case "caller", "stopped", _:
                yield "agent", "stops waiting"
            case "caller", "killed", _:
                yield "fault", "killed in mid-call; restarted"
            case "caller", "told", {"claim": "executed"}:
                yield "agent", f"hears: executed, {_ticket(event)}"
            case "caller", "told", {"claim": claim}:
                yield "agent", _HEARD.get(claim, f"hears: {claim}")
            case "proxy", "barrier", {"action": "cut"}:
                yield "fault", "the connection is cut"
            case "server", "committed", {"ticket": ticket}:
                yield "desk", f"commits ticket {ticket}"
            case "server", "cancelled", {"cancelled_at": "before_commit"}:
                yield "desk", "sees the cancellation"
            case "server", "lookup", {"answer": answer}:
                yield "desk", _LOOKUPS[answer]


def _ticket(told: KitEvent) -> str:
    number = _TICKET.search(told.data["text"])
    return f"ticket {number[1]}" if number else "a ticket"
