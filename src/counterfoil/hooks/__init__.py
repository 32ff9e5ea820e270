"""The door for a client's hooks. It runs around each tool call, so it imports as it must."""
