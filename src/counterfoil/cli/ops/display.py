"""Operations as people read them."""

import os
import shlex
import time
from collections.abc import Sequence
from datetime import datetime

import click
from rich.text import Text

from counterfoil.cli.terminal import headings, plain, show, show_table
from counterfoil.clients import agent_in
from counterfoil.ledger.interface import History
from counterfoil.operations.actions import (
    actions_of,
    approval_has_expired,
    attention_of,
    has_unused_approval,
)
from counterfoil.operations.evidence import Outcome
from counterfoil.operations.operation import Operation
from counterfoil.presentation.advice import outlook, recipe_grounds
from counterfoil.presentation.payloads import gist, legible
from counterfoil.presentation.views import EvidenceView, view_history
from counterfoil.sources.mcp.redaction import scrub

# This much of an id resolves its time to a quarter microsecond, so it is as good as unique.
SHORT_ID = 18
_MAX_PAYLOAD_SHOWN = 2000
_GIST_CHARACTERS = 36

_STYLES = {
    Outcome.PENDING: "cyan",
    Outcome.EXECUTED: "green",
    Outcome.FAILED: "red",
    Outcome.NOT_EXECUTED: "blue",
    Outcome.UNCONFIRMED: "bold yellow",
}
_NEEDS = {
    "unconfirmed": "needs a person",
    "approval": "waits for approval",
    "contradicted": "evidence contradicts this",
}
_STEPS = {
    "lookup": ("lookup {}", "ask the destination"),
    "resolve": ("resolve {} --as executed|not_executed --why TEXT", "say what you saw"),
    "release": ("release {}", "let a repeat run, at the risk of a second effect"),
    "approve": ("approve {}", "approve it"),
    "deny": ("deny {}", "turn it down"),
    "stop": ("stop {}", "stop it"),
    "correct": ("resolve {} --as executed|not_executed --why TEXT", "correct it"),
    "same_destination": ("destination {} --as same", "its server still leads to the same place"),
    "new_destination": ("destination {} --as new", "it leads somewhere else now"),
}


def row_of(history: History) -> list[Text]:
    operation = history.operation
    return [
        plain(operation.id[:SHORT_ID]),
        plain(_age(operation.created_at), "dim"),
        _outcome(operation),
        plain(operation.server),
        plain(operation.tool),
        plain(gist(history.arguments, _GIST_CHARACTERS), "dim"),
        _need(operation),
    ]


def show_rows(rows: Sequence[list[Text]]) -> None:
    show_table([headings("ID", "AGE", "OUTCOME", "SERVER", "TOOL", "ARGUMENTS", ""), *rows])


def show_change(operation: Operation) -> None:
    """One line of a log."""
    moment = datetime.fromtimestamp(operation.outcome_at or operation.created_at)
    padding = " " * (len(Outcome.NOT_EXECUTED) - len(operation.outcome) + 2)
    start = plain(f"{moment:%H:%M:%S}  ", "dim"), f"{operation.id[:SHORT_ID]}  "
    show(*start, _outcome(operation), padding, _name(operation), "  ", _need(operation))


def show_outcome(operation: Operation, words: str) -> None:
    show(_name(operation), f" {operation.id} is ", _outcome(operation), ". ", plain(words))


def show_history(history: History, released_by: str | None, successor: str | None) -> None:
    """`released_by` is who released this tool's repeats for always."""
    operation, view = history.operation, view_history(history)
    show(_name(operation), "  ", _outcome(operation), "  ", _need(operation))
    started = datetime.fromtimestamp(operation.created_at).astimezone()
    facts = {
        "id": operation.id,
        "started": f"{started:%Y-%m-%d %H:%M:%S %Z} ({_age(operation.created_at)} ago)",
        "class": operation.effect,
        "principal": operation.principal,
        "key": operation.destination_key,
        "repeats": operation.follows,
        "made again as": successor,
        "next": outlook(history, time.time()),
        "tool": released_by and f"its repeats are not held: {released_by} released them for always",
        "arguments": _payload(history.arguments) or _why_no_arguments(operation),
        "reply": _payload(history.reply),
        **recipe_grounds(history),
    }
    show_table(([plain(name, "dim"), plain(v)] for name, v in facts.items() if v), indent=2)
    rows = []
    for stored, entry in zip(history.evidence, view.evidence, strict=True):
        said = _particulars(entry)
        words = plain(entry.text) + plain(f": {said}" if said else "", "bold")
        rows.append([plain(f"{stored.at - operation.created_at:+9.3f}s"), plain(entry.lane), words])
    show()
    show_table([headings(f"{'AFTER':>10}", "LANE", "EVIDENCE"), *rows], indent=2)
    show_next_steps(history)


def show_next_steps(history: History) -> None:
    operation = history.operation
    actions = actions_of(operation, history.evidence, time.time())
    if actions:
        show()
    if actions and agent_in(os.environ):  # A model that is shown a command runs it.
        show("What comes next is for a person to decide, in a terminal of their own.", indent=2)
        return
    for command, purpose in (_STEPS[action] for action in actions):
        show_command(command.format(operation.id[:SHORT_ID]), purpose)


def show_command(command: str, purpose: str) -> None:
    line = plain(f"counterfoil ops {command}{_ledger_given()}")
    show(line, plain(f"  # {purpose}", "dim"), indent=2)


def _ledger_given() -> str:
    """A command that is copied must find the same ledger."""
    ledger = click.get_current_context().params["ledger"]
    if ledger is None:
        return ""
    return f" --ledger {shlex.quote(ledger) if scrub(ledger) == ledger else 'URL'}"


def _particulars(entry: EvidenceView) -> str:
    detail = None if entry.detail in (entry.outcome, entry.kind, "stop") else entry.detail
    return ", ".join(filter(None, (entry.outcome, detail, entry.by and f"by {entry.by}")))


def _name(operation: Operation) -> Text:
    return plain(f"{operation.server}.{operation.tool}", "bold")


def _outcome(operation: Operation) -> Text:
    return plain(operation.outcome, _STYLES[operation.outcome])


def _need(operation: Operation) -> Text:
    if approval_has_expired(operation, time.time()):
        return plain("approval has expired", "yellow")
    if operation.twice:
        return plain("took effect twice", "yellow")
    if has_unused_approval(operation):
        return plain("approved", "green")
    return plain(_NEEDS.get(attention_of(operation) or "", ""), "yellow")


def _why_no_arguments(operation: Operation) -> str | None:
    return None if operation.effect == "read" else "not stored: too large, or expired"


def _payload(stored: bytes | None) -> str | None:
    text = legible(stored or b"")
    if len(text) > _MAX_PAYLOAD_SHOWN:
        return f"{text[:_MAX_PAYLOAD_SHOWN]}... (--json gives all {len(text)} characters)"
    return text


def _age(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{int(seconds)}s"
