"""What the model reads in place of compacted messages, and of the middle of a long text."""

from counterfoil.sessions.records import Summary, WriteFact

_LEAD = "The earlier part of this conversation was replaced by this summary."
_WRITES = (
    "These calls were made in that part. The list comes from the ledger, and outranks the summary."
    " Do not repeat them. An unconfirmed one may have taken effect."
)


def summary_text(summary: Summary) -> str:
    lines = [f"- {kind}: {count} earlier calls" for kind, count in summary.counted.items()]
    lines += map(fact_line, summary.writes)
    writes = "\n".join([_WRITES, *lines]) if lines else ""
    return "\n\n".join(filter(None, (_LEAD, summary.text, writes)))


def fact_kind(write: WriteFact) -> str:
    return f"{'executed' if write.executed else 'unconfirmed'} {write.tool}"


def fact_line(write: WriteFact) -> str:
    operation = "" if write.executed else f" (operation {write.operation_id})"
    return f"- {fact_kind(write)} {write.arguments}{operation}"


def shortened(text: str, max_bytes: int | None) -> str:
    """Both ends stay, since a result's last lines often say how it ended."""
    if max_bytes is None or len(whole := text.encode()) <= max_bytes:
        return text
    note = f"\n[Truncated: this text has {len(whole):,} bytes, and its middle is left out.]\n"
    quarter = max(max_bytes - len(note), 4) // 4
    start, end = whole[: 3 * quarter], whole[-quarter:]
    return start.decode(errors="ignore") + note + end.decode(errors="ignore")
