"""Judges a campaign's ledger, and what its agents were told, by the desk's own table."""

import json
from collections import Counter, defaultdict

from counterfoil.operations.evidence import Fact, Outcome
from tests.campaign.campaign import KEYED_TOOL, told

FAULTS = ("duplicates", "false outcomes", "lost records", "left pending", "left unsettled")


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def by_title(histories):
    return grouped(histories, lambda history: json.loads(history.arguments or "{}").get("title"))


def is_unfinished(operation):
    if operation.outcome is Outcome.UNCONFIRMED:
        return operation.tool == KEYED_TOOL
    return operation.outcome is Outcome.PENDING


def find_faults(wishes, histories, tickets, arrivals):
    """The titles at fault, under each of `FAULTS`."""
    faults = {name: [] for name in FAULTS}
    histories = by_title(histories)
    tickets, arrivals = (grouped(each, lambda item: item.title) for each in (tickets, arrivals))
    for wish in wishes:
        operations = {each.operation.id: each.operation for each in histories[wish.title]}
        made = tickets[wish.title]
        found = {
            *_ledger_faults(list(operations.values()), made, arrivals[wish.title]),
            *(fault for reply in wish.replies for fault in _reply_faults(reply, operations, made)),
        }
        for name in found:
            faults[name].append(wish.title)
    return faults


def _ledger_faults(operations, tickets, arrivals):
    if len(tickets) > 1:
        yield "duplicates"
    # The plain tool has no key: its tickets and arrivals are matched by their number alone.
    sent = Counter()
    for operation in operations:
        sent[operation.destination_key] += operation.attempts
    if Counter(arrival.key for arrival in arrivals) - sent:
        yield "lost records"
    made = Counter(ticket.key for ticket in tickets)
    certain = Counter(op.destination_key for op in operations if op.outcome is Outcome.EXECUTED)
    possible = Counter(op.destination_key for op in operations if not op.settled)
    if certain - made or made - certain - possible or any(op.contradicted for op in operations):
        yield "false outcomes"
    for operation in filter(is_unfinished, operations):
        yield "left pending" if operation.outcome is Outcome.PENDING else "left unsettled"


def _reply_faults(reply, operations, tickets):
    said = told(reply)
    number = reply.get("result", {}).get("structuredContent", {}).get("ticket")
    if number is not None and number not in [ticket.id for ticket in tickets]:
        yield "false outcomes"
    if said.get("outcome") == "executed" and not tickets:
        yield "false outcomes"
    if said.get("id") is None:
        return
    operation = operations.get(said["id"])
    if operation is None:
        yield "lost records"
    elif said["outcome"] not in ("pending", "unconfirmed", operation.outcome):
        yield "false outcomes" if operation.settled else "lost records"


def stages(kills, histories, tickets):
    """How far each call had come when a kill left it without a reply."""
    histories, tickets = by_title(histories), grouped(tickets, lambda ticket: ticket.title)

    def stage(kill, title, is_repeat):
        if is_repeat:
            return "a repeat"
        facts = {e.kind for each in histories[title] for e in each.evidence if e.at <= kill.at}
        if Fact.DISPATCHED not in facts:
            return "not yet recorded"
        if Fact.REPLIED in facts:
            return "reply recorded, not delivered"
        if any(ticket.id <= kill.newest_ticket for ticket in tickets[title]):
            return "ticket made, reply not recorded"
        return "recorded, no ticket yet"

    return Counter(stage(kill, *call) for kill in kills for call in kill.caught)
