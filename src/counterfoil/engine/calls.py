"""What a door hands to the engine."""

from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Channel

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
    by_program: bool = False
    """A program made it, not a model, so it is never taken for another call reworded."""
    confirms_delivery: bool = False
    """The door writes the answer later, and it counts as handed over only at `delivered`."""
