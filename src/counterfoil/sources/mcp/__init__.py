"""MCP servers as sources of tools, over stdio, streamable HTTP and legacy SSE."""
