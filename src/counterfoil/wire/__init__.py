"""JSON-RPC peers and their transports. Nothing here knows about tools."""
