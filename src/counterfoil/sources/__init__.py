"""Where tools live. A source makes one attempt per dispatch and never sends a call again."""
