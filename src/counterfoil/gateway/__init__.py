"""The door that is an MCP server: on stdio, or over HTTP."""
