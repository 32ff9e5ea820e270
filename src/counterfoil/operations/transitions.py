"""How each kind of evidence changes an operation.

An outcome moves only along `MOVES`, and only here. Evidence is always accepted: what contradicts
a settled outcome leaves the outcome alone and flags the operation for a person.
"""

from collections.abc import Callable

from counterfoil.operations.evidence import Evidence, Fact, Outcome
from counterfoil.operations.operation import Operation, ReplyKind

PENDING, EXECUTED, FAILED, NOT_EXECUTED, UNCONFIRMED = Outcome

# A person's resolution is the one move that is not listed: it may replace any outcome.
MOVES: dict[Outcome, frozenset[Outcome]] = {
    PENDING: frozenset({EXECUTED, FAILED, NOT_EXECUTED, UNCONFIRMED}),
    UNCONFIRMED: frozenset({EXECUTED, NOT_EXECUTED, PENDING}),
    FAILED: frozenset({EXECUTED, NOT_EXECUTED}),
    EXECUTED: frozenset(),
    NOT_EXECUTED: frozenset(),
}


def apply(operation: Operation, evidence: Evidence) -> None:
    """Fold one more entry of evidence into the operation, in place."""
    operation.sequence += 1
    _EFFECTS[evidence.kind](operation, evidence)
    # Once it stops guarding, a newer operation may claim its fingerprint.
    if operation.exclusive and operation.outcome is not PENDING and not operation.guarding:
        operation.exclusive = False


def _set_outcome(operation: Operation, outcome: Outcome, evidence: Evidence) -> None:
    operation.outcome = outcome
    operation.outcome_at = evidence.at
    operation.told = False
    operation.holds = 0
    if operation.settled:
        operation.awaiting = None
        operation.released = False


def _move(operation: Operation, outcome: Outcome, evidence: Evidence) -> None:
    if outcome in MOVES[operation.outcome]:
        _set_outcome(operation, outcome, evidence)


def _claim(operation: Operation, outcome: Outcome, evidence: Evidence) -> None:
    """Take the destination's word that the effect does or does not exist."""
    if outcome in MOVES[operation.outcome]:
        _set_outcome(operation, outcome, evidence)
    elif operation.outcome is not outcome:
        operation.contradicted = operation.sequence
        operation.released = operation.told = False


def _keep_reply(operation: Operation, kind: ReplyKind) -> None:
    operation.reply = kind
    operation.reply_sequence = operation.sequence
    operation.handed_over = False


def _give_up(operation: Operation, evidence: Evidence) -> None:
    operation.in_flight = False
    if operation.awaiting == "approval":
        operation.awaiting = None
    if operation.outcome is PENDING:
        _move(operation, UNCONFIRMED if operation.exposed else NOT_EXECUTED, evidence)


def _leave(operation: Operation) -> None:
    if operation.waiting:
        operation.waiting -= 1


def _caller_came(operation: Operation, evidence: Evidence) -> None:
    operation.waiting += 1
    operation.stopped = operation.halted or (operation.stopped and operation.doubted)


def _stopped(operation: Operation, evidence: Evidence) -> None:
    _leave(operation)
    if not operation.waiting:
        operation.stopped = True


def _halted(operation: Operation, evidence: Evidence) -> None:
    operation.halted = operation.stopped = True


def _told(operation: Operation, evidence: Evidence) -> None:
    if evidence.ends_wait:
        _leave(operation)
    if evidence.destination is not None:
        operation.refused_for, operation.sameness = evidence.destination, evidence.sameness
    # What the caller heard may be older than what another process has recorded since.
    if evidence.outcome is operation.outcome:
        # A JSON-RPC error is passed on unchanged, so it cannot say that the effect is open.
        bare = evidence.with_reply and operation.reply == "rpc_error" and not operation.settled
        operation.told = operation.told or not bare
        operation.warned = operation.warned or evidence.similar
        if evidence.with_reply:
            operation.handed_over = True


def _held(operation: Operation, evidence: Evidence) -> None:
    _told(operation, evidence)
    operation.holds += 1


def _missed(operation: Operation, evidence: Evidence) -> None:
    operation.told = operation.handed_over = False
    operation.holds = max(0, operation.holds - 1)
    if operation.settled:
        operation.stopped = True


def _approval_asked(operation: Operation, evidence: Evidence) -> None:
    if not operation.exposed:
        _move(operation, NOT_EXECUTED, evidence)
        operation.awaiting, operation.not_approved_by = "approval", evidence.not_approved_by
        operation.awaiting_since = evidence.at


def _approved(operation: Operation, evidence: Evidence) -> None:
    if operation.awaiting == "approval":
        operation.awaiting = None
        operation.released = True


def _released(operation: Operation, evidence: Evidence) -> None:
    operation.released = True


def _superseded(operation: Operation, evidence: Evidence) -> None:
    """With an outcome, it was a call with the same explicit key that took over."""
    operation.superseded = True
    operation.exclusive = False
    operation.key_passed_on = operation.key_passed_on or evidence.outcome is not None
    if operation.awaiting == "approval":
        operation.awaiting = None


def _dispatched(operation: Operation, evidence: Evidence) -> None:
    if evidence.for_repeat:
        operation.stopped = operation.halted = operation.released = False
    operation.attempts += 1
    operation.exposed += 1
    operation.in_flight = True
    operation.awaiting = None
    operation.owner = evidence.owner or operation.owner
    operation.way = evidence.basis or operation.way
    operation.finds_only |= evidence.finds_only
    _move(operation, PENDING, evidence)


def _unsent(operation: Operation, evidence: Evidence) -> None:
    """With a request id it withdraws that attempt, and another may follow. Without, it ends."""
    if evidence.request_id is not None:
        operation.exposed -= 1
        operation.in_flight = False
    else:
        _give_up(operation, evidence)
    # The doubt is gone at once: no lookup would settle an operation that exposed nothing.
    if not operation.exposed and operation.outcome is not PENDING:
        _move(operation, NOT_EXECUTED, evidence)


def _paused(operation: Operation, evidence: Evidence) -> None:
    operation.in_flight = False
    if operation.settled:
        return
    operation.awaiting_since = evidence.at
    if evidence.kind is Fact.TASK_STARTED:
        operation.awaiting, operation.task_id = "task", evidence.task_id
        _keep_reply(operation, "task")
    else:
        operation.awaiting, operation.rounds = "input", operation.rounds + 1
        _keep_reply(operation, "input_required")


def _task_started(operation: Operation, evidence: Evidence) -> None:
    """With a request id, that attempt stays open and waits for the task's result."""
    if evidence.request_id is None:
        _paused(operation, evidence)
    else:
        operation.task_id = evidence.task_id


def _lost(operation: Operation, evidence: Evidence) -> None:
    # Between rounds, or with a task id to poll, no reply is outstanding to be in doubt about.
    if operation.in_flight or evidence.kind is Fact.CANCEL_SENT:
        operation.doubted = True
    if evidence.inconclusive:
        operation.inconclusive = True
    _give_up(operation, evidence)


def _owner_died(operation: Operation, evidence: Evidence) -> None:
    operation.waiting = 0
    _lost(operation, evidence)


def _replied(operation: Operation, evidence: Evidence) -> None:
    operation.in_flight = False
    _claim(operation, EXECUTED, evidence)
    if operation.reply != "result":
        _keep_reply(operation, "result")


def _errored(operation: Operation, evidence: Evidence) -> None:
    operation.in_flight = False
    if operation.settled:
        return
    operation.awaiting = None
    _keep_reply(operation, "rpc_error" if evidence.rpc_error else "tool_error")
    if evidence.doubtful and operation.outcome is PENDING:
        operation.doubtful_error = not operation.stopped
        operation.doubted = True
    if operation.outcome is PENDING and not operation.stopped and not operation.doubted:
        _move(operation, FAILED, evidence)
    else:
        _move(operation, UNCONFIRMED, evidence)


def _looked_up(operation: Operation, evidence: Evidence) -> None:
    operation.lookups += 1
    operation.looked_up_at = evidence.at


def _not_found(operation: Operation, evidence: Evidence) -> None:
    _looked_up(operation, evidence)
    if evidence.partly and operation.outcome is UNCONFIRMED:
        _keep_reply(operation, "lookup")


def _found(operation: Operation, evidence: Evidence) -> None:
    _looked_up(operation, evidence)
    _claim(operation, EXECUTED, evidence)
    if evidence.twice:
        operation.contradicted, operation.twice = operation.sequence, True
    if operation.reply != "result":
        _keep_reply(operation, "lookup")


def _absent_for_good(operation: Operation, evidence: Evidence) -> None:
    _looked_up(operation, evidence)
    if evidence.kind is Fact.FENCED:
        operation.fenced = True
    _claim(operation, NOT_EXECUTED, evidence)


def _resolved(operation: Operation, evidence: Evidence) -> None:
    if evidence.outcome is EXECUTED or evidence.outcome is NOT_EXECUTED:
        operation.contradicted, operation.twice = 0, False
        _set_outcome(operation, evidence.outcome, evidence)


_EFFECTS: dict[Fact, Callable[[Operation, Evidence], None]] = {
    Fact.REQUESTED: _caller_came,
    Fact.JOINED: _caller_came,
    Fact.STOPPED: _stopped,
    Fact.HALTED: _halted,
    Fact.TOLD: _told,
    Fact.HELD: _held,
    Fact.MISSED: _missed,
    Fact.APPROVAL_ASKED: _approval_asked,
    Fact.APPROVED: _approved,
    Fact.RELEASED: _released,
    Fact.SUPERSEDED: _superseded,
    Fact.DISPATCHED: _dispatched,
    Fact.UNSENT: _unsent,
    Fact.INPUT_REQUIRED: _paused,
    Fact.TASK_STARTED: _task_started,
    Fact.CANCEL_SENT: _lost,
    Fact.WORKER_ENDED: _lost,
    Fact.LOST: _lost,
    Fact.OWNER_DIED: _owner_died,
    Fact.REPLIED: _replied,
    Fact.ERRORED: _errored,
    Fact.FOUND: _found,
    Fact.NOT_FOUND: _not_found,
    Fact.FENCED: _absent_for_good,
    Fact.ASSUMED_ABSENT: _absent_for_good,
    Fact.LOOKUP_FAILED: _looked_up,
    Fact.RESOLVED: _resolved,
}
