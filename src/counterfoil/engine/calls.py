"""What a door hands to the engine, and what it gets back."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Literal

import msgspec

from counterfoil.operations.operation import Operation
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Channel, Reply

StopReason = Literal["stop", "timeout", "disconnect", "dropped", "shutdown"]
"""Why a caller stopped waiting. `dropped` is a closed HTTP stream, which may be reissued."""

LOCAL = Caller()
NO_EXTRA: Mapping[str, Raw] = MappingProxyType({})


class Call(msgspec.Struct):
    """One request to run a tool."""

    tool: str
    """The tool's name on its own server."""
    arguments: bytes | None = None
    """A JSON object."""
    caller: Caller = LOCAL
    key: str | None = None
    request_id: str | int | None = None
    extra: Mapping[str, Raw] = NO_EXTRA
    """The other members of the MCP `params`, without the key. They go to the source as they are.

    A `requestState` that the engine gave out makes the call the next round of its operation.
    """
    channel: Channel | None = None
    trace_id: str | None = None
    operation_id: str | None = None
    """The id to use if the call starts an operation, from `Engine.new_operation_id`.

    A door that stores it first can find the operation after a crash.
    """
    confirms_delivery: bool = False
    """The door writes the answer later, and it counts as handed over only at `delivered`."""


class Verdict(StrEnum):
    """What kind of answer a caller gets."""

    REPLY = "reply"
    """The tool's own reply to this call: a result, an error, a question or a task."""
    REPLAYED = "replayed"
    """The reply to an earlier or concurrent call. The tool did not run again."""
    SETTLED = "settled"
    """The operation is `executed` or `failed`, and there is no reply to give."""
    NOT_EXECUTED = "not_executed"
    """Also a call that waits for approval: its operation is then `awaiting` it."""
    UNCONFIRMED = "unconfirmed"
    HELD = "held"
    """The call repeats an unconfirmed operation and was not sent."""
    RUNNING = "running"
    """The wait timed out, and the work goes on because the tool detaches."""
    KEY_CONFLICT = "key_conflict"
    REFUSED = "refused"
    """Nothing was recorded or sent: a failing ledger, a limit, or a call that makes no sense."""


class Answer(msgspec.Struct):
    """The engine's last word to one caller. `results.py` turns it into an MCP reply."""

    verdict: Verdict
    operation: Operation | None
    """None for `REFUSED`, and for the status tool's own reply."""
    reply: Reply | None = None
    """The tool's reply, a lookup's result (kind `lookup`), or a server's refusal."""
    text: str = ""
    """Our own words for the model, leading with the outcome. Empty when all went well."""
    replayed: bool = False
    """The operation was started by another call than this one."""
    cause: BaseException | None = None
    recorded: bool = True
    """False if the ledger could not store the reply."""
    has_output_schema: bool = False
