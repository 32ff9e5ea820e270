"""The gateway's own JSON-RPC error codes. They lie outside the range that JSON-RPC reserves."""

from counterfoil.wire.messages import RpcError

DECLINED = -1
"""What MCP suggests for a sampling request that was turned down."""
SERVER_FAILED = -31001
"""A server cannot be reached, for a request other than a tool call."""
BUSY = -31002
"""A limit is reached or the gateway is stopping. Nothing was sent to any server."""


def caller_gone() -> RpcError:
    """For a server whose question the caller can no longer answer."""
    return RpcError(-31003, "The client no longer waits, so it cannot be asked.")
