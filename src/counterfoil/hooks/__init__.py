"""The door for a client's hooks. `entry` runs around each tool call, so it imports very little."""
