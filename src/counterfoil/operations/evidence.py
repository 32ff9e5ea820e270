"""Evidence: the facts recorded about an operation.

Three things are never merged: the caller stopped waiting, the worker stopped, the destination
changed. Each kind of evidence belongs to one of those lanes. An entry's sequence is its position
in the operation's evidence, counted from 1; `at` is for people and for deadlines, never for order.
"""

from enum import StrEnum
from typing import Literal

import msgspec


class Outcome(StrEnum):
    """What is known about an operation's effect."""

    PENDING = "pending"
    EXECUTED = "executed"
    FAILED = "failed"
    NOT_EXECUTED = "not_executed"
    UNCONFIRMED = "unconfirmed"


class Fact(StrEnum):
    """The kinds of evidence. The values are stored, so they never change."""

    REQUESTED = "requested"
    JOINED = "joined"
    STOPPED = "stopped"
    HALTED = "halted"
    TOLD = "told"
    HELD = "held"
    MISSED = "missed"
    APPROVAL_ASKED = "approval_asked"
    APPROVED = "approved"
    RELEASED = "released"
    SUPERSEDED = "superseded"

    DISPATCHED = "dispatched"  # The intent. It is committed before the attempt leaves.
    UNSENT = "unsent"
    INPUT_REQUIRED = "input_required"
    TASK_STARTED = "task_started"
    CANCEL_SENT = "cancel_sent"
    WORKER_ENDED = "worker_ended"
    LOST = "lost"
    OWNER_DIED = "owner_died"

    REPLIED = "replied"
    ERRORED = "errored"
    FOUND = "found"
    NOT_FOUND = "not_found"
    FENCED = "fenced"
    ASSUMED_ABSENT = "assumed_absent"
    LOOKUP_FAILED = "lookup_failed"
    RESOLVED = "resolved"


Reading = Literal["failed", "succeeded", "unknown"]
"""What a recipe makes of a reply, whatever its `isError` says."""

Lane = Literal["caller", "worker", "destination"]

MEANINGS: dict[Fact, tuple[Lane, str]] = {
    Fact.REQUESTED: ("caller", "asked for the call"),
    Fact.JOINED: ("caller", "asked again and joined the call"),
    Fact.STOPPED: ("caller", "stopped waiting"),
    Fact.HALTED: ("caller", "stopped the call for everyone waiting on it"),
    Fact.TOLD: ("caller", "was told the outcome"),
    Fact.HELD: ("caller", "asked again and was held"),
    Fact.MISSED: ("caller", "did not receive the answer"),
    Fact.APPROVAL_ASKED: ("caller", "was not sent, for want of a person's approval"),
    Fact.APPROVED: ("caller", "a person approved the call"),
    Fact.RELEASED: ("caller", "a person allowed a repeat to run"),
    Fact.SUPERSEDED: ("caller", "asked again, which started a new operation"),
    Fact.DISPATCHED: ("worker", "the call was handed over for sending"),
    Fact.UNSENT: ("worker", "the call was not sent, or was refused unrun"),
    Fact.INPUT_REQUIRED: ("worker", "the tool asked for input"),
    Fact.TASK_STARTED: ("worker", "the tool started a task"),
    Fact.CANCEL_SENT: ("worker", "a cancellation was sent"),
    Fact.WORKER_ENDED: ("worker", "the worker was seen to end without a reply"),
    Fact.LOST: ("worker", "the reply was lost"),
    Fact.OWNER_DIED: ("worker", "the process that held the call ended"),
    Fact.REPLIED: ("destination", "the tool replied with success"),
    Fact.ERRORED: ("destination", "the tool replied with an error"),
    Fact.FOUND: ("destination", "a lookup found the effect"),
    Fact.NOT_FOUND: ("destination", "a lookup found nothing yet"),
    Fact.FENCED: ("destination", "a lookup found nothing and fenced the key"),
    Fact.ASSUMED_ABSENT: (
        "destination",
        "a lookup found nothing after settle_after (assumed final)",
    ),
    Fact.LOOKUP_FAILED: ("destination", "a lookup failed"),
    Fact.RESOLVED: ("destination", "a person resolved it"),
}


class Evidence(msgspec.Struct, omit_defaults=True, gc=False):
    """One recorded fact. Fields that do not apply to its kind are None."""

    kind: Fact
    at: float
    """Unix time in seconds."""
    request_id: str | int | None = None
    """The caller's request in the caller lane; ours to the server in the worker lane."""
    protocol_version: str | None = None
    owner: str | None = None
    """The process that makes an attempt."""
    outcome: Outcome | None = None
    """The status that a caller was given, or that a person decided."""
    detail: str | None = None
    """The cause or reason. Never arguments, replies or credentials."""
    by: str | None = None
    """The person who approved, released or resolved."""
    trace_id: str | None = None
    task_id: str | None = None
    ends_wait: bool = False
    """The caller who was told had been counted as waiting."""
    with_reply: bool = False
    """A caller was given the tool's own reply."""
    rpc_error: bool = False
    """The reply is a JSON-RPC error object, not a tool result."""
    destination: str | None = None
    """Where a repeat would have gone, when that may not be where this operation went."""
    sameness: Literal["same", "new"] | None = None
    """What a person said of that destination."""
    for_repeat: bool = False
    """The attempt is made for a caller who asked again, so an earlier Stop no longer counts."""
    task_created: str | None = None
    """The task's `createdAt`, which tells it from a later task with the same id."""
    doubtful: bool = False
    """The error is no refusal: it leaves the effect open."""
    unflagged: bool = False
    """The error came as a result with no `isError`."""
    basis: str | None = None
    """What a recipe went by: `reply`, `read_back`, `before_after`, `stamp` or `fence`.

    On an intent, it says how the call can be looked for.
    """
    finds_only: bool = False
    """On an intent: that way can show that the call took effect, but never that it did not."""
    recipe: str | None = None
    proofs: tuple[str, ...] = ()
    """Digests of the records that were found. They prove no other operation."""
    twice: bool = False
    """The lookup found the effect more than once."""
    partly: bool = False
    """The lookup found some of a batch."""
    similar: bool = False
    """The caller who was told had made a similar call, not the same one."""
    inconclusive: bool = False
    """The lost attempt may never have begun, or its caller may have seen how it ended."""
    not_approved_by: str | None = None
    """On a request for approval: the person who asks, if the policy bars them from giving it."""


# Room for a cause or a person's reason. Longer text belongs in the log.
MAX_DETAIL_CHARACTERS = 2000


def storable(text: str) -> str:
    """Cut outside text to size, and escape what is not valid Unicode."""
    return text[:MAX_DETAIL_CHARACTERS].encode("utf-8", "backslashreplace").decode()
