"""The same calls from a script, without asyncio. Ctrl-C during a call is Stop."""

import counterfoil


def add_note(text: str) -> str:
    """Add a note to the file."""
    return f"noted: {text}"


with counterfoil.open_blocking(ledger="calls.db", functions=[add_note]) as tools:
    result = tools.call("add_note", {"text": "call the plumber"}, key="note-1")
    print(result.text, tools.operations.get(result.operation.id).outcome)
