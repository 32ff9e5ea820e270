"""The runtime for tool calls that knows whether they happened."""
