"""The life of an operation in the process that owns it: phase + event -> phase + actions.

`TABLE` is the whole of it. For an event, the first row that fits the phase and whose condition
holds is taken. An event with no such row changes nothing, like a timer that fires too late. The
conditions are in `conditions.py`. `engine/execution.py` reports events and performs actions.

Only the action `SEND` sends, and only the commit of the attempt's intent leads to it. A repeat that
resends an operation, or answers its question, commits the intent itself and enters at `RECORDING`.
"""

from collections.abc import Callable
from enum import StrEnum, auto

import msgspec

from counterfoil.operations import conditions as c
from counterfoil.operations.conditions import Situation
from counterfoil.operations.operation import Operation


class Phase(StrEnum):
    NEW = auto()
    CONNECTING = auto()  # The server is being started or reached. No attempt exists.
    RECORDING = auto()  # An attempt is prepared, and its intent is being committed.
    SENT = auto()  # The attempt has left, and its reply is wanted.
    STOPPING = auto()  # The attempt was cancelled. A lookup is made, and a reply still counts.
    RECONCILING = auto()  # No attempt is open and the effect is in doubt: look up, perhaps resend.
    AWAITING_TASK = auto()  # The server answered with a task, which is polled.
    ANSWERING = auto()  # A reply, or the fact that nothing was sent, is being committed.
    DONE = auto()  # Every caller is told. A cancelled attempt may still be listened to.


class Event(StrEnum):
    # From callers, an operator and the engine
    BEGUN = auto()
    JOINED = auto()  # Another caller waits too, here or in another process.
    LEFT = auto()  # A caller stopped waiting.
    TIMED_OUT = auto()  # A caller's `timeout` is over. `LEFT` follows.
    HALTED = auto()  # An operator stopped the call for everyone.
    SHUT_DOWN = auto()
    # From the source. What it reports is added to the evidence first.
    CONNECTED = auto()
    UNREACHABLE = auto()
    REPLIED = auto()
    REFUSED = auto()  # The attempt is certain not to have run.
    REFUSED_FOR_NOW = auto()  # The same, for a cause that a new connection may mend.
    LOST = auto()  # The attempt may have run, and no reply will come.
    # From the ledger
    INTENT_RECORDED = auto()
    INTENT_FAILED = auto()
    CREATION_FAILED = auto()
    TAKEN = auto()  # Another operation has this call's key or fingerprint.
    REPLY_RECORDED = auto()  # Also if the commit failed: the caller gets the reply with a note.
    UNSENT_RECORDED = auto()
    # From actions that take time
    READ_ENDED = auto()  # Well or not: the write is sent either way.
    CANCELLED = auto()
    OTHERS_CHECKED = auto()
    DETACHED_TOO_LONG = auto()
    LOOKED_UP = auto()  # Also if there was no lookup to make, or if it settled nothing.
    RECONNECTED = auto()
    RECONCILING_FAILED = auto()  # The ledger failed, or the server could not be reached again.
    TASK_SETTLED = auto()  # By other evidence than our poll, such as a lookup.


class Action(StrEnum):
    """The arrow names the events that an action leads to."""

    CONNECT = auto()  # -> CONNECTED, UNREACHABLE
    READ_BEFORE = auto()  # Make the recipe's read, to compare with later -> READ_ENDED
    PREPARE = auto()  # Make an attempt, and add its intent to the evidence.
    CREATE = auto()  # The first commit -> INTENT_RECORDED, TAKEN, CREATION_FAILED
    COMMIT_INTENT = auto()  # -> INTENT_RECORDED, INTENT_FAILED
    SEND = auto()
    COMMIT_REPLY = auto()  # -> REPLY_RECORDED
    WITHDRAW = auto()  # Note that the prepared attempt never left.
    NOTE_UNSENT = auto()  # Note that nothing more will be sent.
    NOTE_LOST = auto()
    COMMIT_UNSENT = auto()  # -> UNSENT_RECORDED
    COMMIT = auto()
    AWAIT_RETURN = auto()  # Give a dropped caller two seconds to call again -> LEFT
    DETACH = auto()  # Let the work go on, and look it up -> DETACHED_TOO_LONG, after an hour
    CLEAR_TIMER = auto()  # Of `AWAIT_RETURN` or `DETACH`.
    CHECK_OTHERS = auto()  # Read whether a caller waits in another process -> OTHERS_CHECKED
    CANCEL = auto()  # Ask the worker to stop, and listen for an hour -> CANCELLED
    STOP_LISTENING = auto()
    LOOK_UP = auto()  # If the tool has a lookup, make it -> LOOKED_UP, RECONCILING_FAILED
    RECONNECT = auto()  # Then read the ledger again -> RECONNECTED, RECONCILING_FAILED
    REDISCOVER = auto()  # The same, and read the tool's hints again.
    FOLLOW_TASK = auto()  # -> REPLIED, LOST, TASK_SETTLED
    RETIRE = auto()  # Let no caller join. What is unconfirmed is looked up in the background.
    ANSWER = auto()  # Give every caller the reply.
    DESCRIBE = auto()  # Tell every caller where the operation stands.
    DESCRIBE_TO_TIMED_OUT = auto()
    JUDGE_AS_REPEATS = auto()  # Hand every caller to `repeats.py`, which reads the ledger.


class Move(msgspec.Struct, frozen=True):
    phases: tuple[Phase, ...]
    event: Event
    condition: Callable[[Situation], bool] | None
    to: Phase | None
    """None stays in the phase."""
    actions: tuple[Action, ...]
    cause: str | None = None
    """What is recorded and told, unless the event has a cause of its own."""


STOPPED = "the call was stopped before it was sent"
HINT_WITHDRAWN = "the server no longer says that the call is safe to repeat"
LEASE_LOST = "This process lost its lease on the ledger before sending."

NEW, CONNECTING, RECORDING, SENT, STOPPING, RECONCILING, AWAITING_TASK, ANSWERING, DONE = Phase
ACTIVE = (CONNECTING, RECORDING, SENT, STOPPING, RECONCILING, AWAITING_TASK, ANSWERING)
E, A = Event, Action

_END_UNSENT = (A.NOTE_UNSENT, A.COMMIT_UNSENT)
_TAKE_BACK = (A.WITHDRAW, *_END_UNSENT)
_HAND_BACK = (A.RETIRE, A.JUDGE_AS_REPEATS)
_CONCLUDE = (A.RETIRE, A.DESCRIBE)

TABLE = (
    # Recording and sending
    Move((NEW,), E.BEGUN, c.reads_first, CONNECTING, (A.CREATE,)),
    Move((NEW,), E.BEGUN, c.is_connected, RECORDING, (A.PREPARE, A.CREATE)),
    Move((NEW,), E.BEGUN, None, CONNECTING, (A.CREATE,)),
    Move(ACTIVE, E.TAKEN, None, DONE, _HAND_BACK),
    # The commit may have landed all the same, so the truth follows it: nothing was sent.
    Move(ACTIVE, E.CREATION_FAILED, None, DONE, (A.WITHDRAW, A.NOTE_UNSENT, *_HAND_BACK)),
    # In this phase the first commit had no intent in it, only the request.
    Move((CONNECTING,), E.INTENT_RECORDED, None, None, (A.CONNECT,)),
    Move((CONNECTING,), E.CONNECTED, c.reads_first, None, (A.READ_BEFORE,)),
    # The read may have broken the connection.
    Move((CONNECTING,), E.READ_ENDED, None, None, (A.CONNECT,)),
    Move((CONNECTING,), E.CONNECTED, c.may_attempt, RECORDING, (A.PREPARE, A.COMMIT_INTENT)),
    Move((CONNECTING,), E.CONNECTED, None, ANSWERING, _END_UNSENT, STOPPED),
    Move((CONNECTING,), E.UNREACHABLE, None, ANSWERING, _END_UNSENT),
    Move((RECORDING,), E.INTENT_FAILED, None, ANSWERING, _TAKE_BACK),
    Move((RECORDING,), E.INTENT_RECORDED, c.is_unwanted, ANSWERING, _TAKE_BACK, STOPPED),
    Move((RECORDING,), E.INTENT_RECORDED, c.hint_withdrawn, ANSWERING, _TAKE_BACK, HINT_WITHDRAWN),
    Move((RECORDING,), E.INTENT_RECORDED, c.lease_lost, ANSWERING, _TAKE_BACK, LEASE_LOST),
    Move((RECORDING,), E.INTENT_RECORDED, None, SENT, (A.SEND,)),
    # The server turned the attempt away unrun
    Move(ACTIVE, E.REFUSED_FOR_NOW, None, CONNECTING, (A.CONNECT,)),
    Move(ACTIVE, E.REFUSED, None, ANSWERING, _END_UNSENT),
    Move((DONE,), E.REFUSED, c.is_unconfirmed, None, _END_UNSENT),
    Move((DONE,), E.REFUSED_FOR_NOW, c.is_unconfirmed, None, _END_UNSENT),
    Move((*ACTIVE, DONE), E.UNSENT_RECORDED, None, DONE, _CONCLUDE),
    # A reply
    Move(ACTIVE, E.REPLIED, None, ANSWERING, (A.COMMIT_REPLY,)),
    Move((DONE,), E.REPLIED, None, None, (A.COMMIT, A.STOP_LISTENING)),
    Move(ACTIVE, E.REPLY_RECORDED, c.error_leaves_doubt, RECONCILING, (A.LOOK_UP,)),
    Move(ACTIVE, E.REPLY_RECORDED, c.task_started, AWAITING_TASK, (A.FOLLOW_TASK, A.ANSWER)),
    Move(ACTIVE, E.REPLY_RECORDED, None, DONE, (A.RETIRE, A.ANSWER)),
    Move((AWAITING_TASK,), E.TASK_SETTLED, None, DONE, (A.RETIRE,)),
    # No reply will come
    Move((SENT, AWAITING_TASK), E.LOST, None, RECONCILING, (A.LOOK_UP,)),
    Move((STOPPING,), E.LOST, None, RECONCILING, (A.STOP_LISTENING,)),  # `LOOK_UP` is under way
    Move((DONE,), E.LOST, None, None, (A.STOP_LISTENING,)),
    Move((RECONCILING,), E.LOOKED_UP, c.may_resend_on_hint, None, (A.REDISCOVER,)),
    Move((RECONCILING,), E.LOOKED_UP, c.may_resend, None, (A.RECONNECT,)),
    Move((RECONCILING,), E.RECONNECTED, c.may_resend, RECORDING, (A.PREPARE, A.COMMIT_INTENT)),
    # A reply that came meanwhile has left these phases, and is handed over by its own commit.
    Move((STOPPING, RECONCILING), E.LOOKED_UP, None, DONE, _CONCLUDE),
    Move((RECONCILING,), E.RECONNECTED, None, DONE, _CONCLUDE),
    Move((STOPPING, RECONCILING), E.RECONCILING_FAILED, None, DONE, _CONCLUDE),
    # Stop. The caller has been released already. In `RECORDING`, `is_unwanted` sees to it.
    Move(ACTIVE, E.TIMED_OUT, c.work_goes_on, None, (A.DESCRIBE_TO_TIMED_OUT,)),
    Move(ACTIVE, E.LEFT, c.is_still_awaited, None, ()),
    Move((CONNECTING,), E.LEFT, c.is_pending, ANSWERING, _END_UNSENT, STOPPED),
    Move((SENT,), E.LEFT, c.is_read, STOPPING, (A.CANCEL,)),
    Move((SENT,), E.LEFT, c.detaches, None, (A.DETACH,)),
    Move((SENT,), E.LEFT, c.may_return, None, (A.AWAIT_RETURN,)),
    Move((SENT,), E.LEFT, c.may_have_others, None, (A.CHECK_OTHERS,)),
    Move((SENT,), E.LEFT, None, STOPPING, (A.CANCEL,)),
    Move((SENT,), E.JOINED, None, None, (A.CLEAR_TIMER,)),
    Move((SENT,), E.OTHERS_CHECKED, c.nobody_waits, STOPPING, (A.CANCEL,)),
    Move((SENT,), E.OTHERS_CHECKED, None, None, (A.DESCRIBE,)),  # to those who timed out
    Move((SENT,), E.DETACHED_TOO_LONG, None, STOPPING, (A.CANCEL,)),
    Move(ACTIVE, E.CANCELLED, c.has_more_to_learn, None, (A.LOOK_UP,)),
    Move(ACTIVE, E.CANCELLED, None, DONE, (A.COMMIT, A.RETIRE)),
    Move((CONNECTING,), E.HALTED, c.is_pending, ANSWERING, _END_UNSENT),
    Move((SENT,), E.HALTED, None, STOPPING, (A.CANCEL,)),
    Move((AWAITING_TASK,), E.HALTED, None, RECONCILING, (A.NOTE_LOST, A.LOOK_UP)),
    # The engine closes
    Move(ACTIVE, E.SHUT_DOWN, c.has_result, DONE, (A.RETIRE, A.ANSWER)),
    Move((RECORDING,), E.SHUT_DOWN, None, DONE, (A.WITHDRAW, A.NOTE_UNSENT, *_CONCLUDE)),
    Move((CONNECTING,), E.SHUT_DOWN, None, DONE, (A.NOTE_UNSENT, *_CONCLUDE)),
    Move((SENT,), E.SHUT_DOWN, c.cancels, DONE, (A.CANCEL, *_CONCLUDE)),
    Move(ACTIVE, E.SHUT_DOWN, c.is_pending, DONE, (A.NOTE_LOST, *_CONCLUDE)),
    Move(ACTIVE, E.SHUT_DOWN, None, DONE, _CONCLUDE),
)

_ROWS: dict[Phase, dict[Event, list[Move]]] = {phase: {e: [] for e in Event} for phase in Phase}
for _move in TABLE:
    for _phase in _move.phases:
        _ROWS[_phase][_move.event].append(_move)


def next_move(phase: Phase, event: Event, situation: Situation) -> Move | None:
    for move in _ROWS[phase][event]:
        if move.condition is None or move.condition(situation):
            return move
    return None


def waits_for_disk(operation: Operation, event: Event) -> bool:
    """Whether the event after a commit waits for it. A read has no effect to lose track of."""
    return operation.effect != "read"


def event_from_others(operation: Operation, *, has_timer: bool) -> Event | None:
    """What it means for us that another process has added evidence to our operation."""
    if operation.halted:
        return Event.HALTED
    if operation.waiting:
        return Event.JOINED
    return Event.LEFT if operation.stopped and not has_timer else None
