"""The gateway's own JSON-RPC error codes. They lie outside the range that JSON-RPC reserves."""

from counterfoil.protocols.mcp.names import OPERATION_META
from counterfoil.wire.messages import RpcError

DECLINED = -1
"""What MCP suggests for a sampling request that was turned down."""
SERVER_FAILED = -31001
"""A server cannot be reached, for a request other than a tool call."""
BUSY = -31002
"""A limit is reached or the gateway is stopping. Nothing was sent to any server."""
DENIED = -31004
"""The access policy refuses a request other than a tool call."""


def over_limit(why: str) -> RpcError:
    """`why` says which limit, and when to come back."""
    outcome = {"id": None, "outcome": "not_executed", "replayed": False}
    return RpcError(BUSY, f"Not executed: {why}", {OPERATION_META: outcome})


def caller_gone() -> RpcError:
    """For a server whose question the caller can no longer answer."""
    return RpcError(-31003, "The client no longer waits, so it cannot be asked.")
