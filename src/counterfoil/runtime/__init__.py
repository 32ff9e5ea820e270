"""The door for the GitHub Copilot SDKs: their JSON-RPC protocol on stdio and TCP."""
