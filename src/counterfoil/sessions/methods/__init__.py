"""What each method of `protocols.copilot.table` does. `registry` ties a name to its function."""
