"""The times by which a person chooses operations."""

from datetime import datetime

from counterfoil.errors import CounterfoilError
from counterfoil.operations.ids import first_id_at
from counterfoil.operations.policy_reader import PolicyError, read_seconds


class TimeError(CounterfoilError):
    """The text is neither an age nor a date."""


def id_at(text: str, now: float) -> str:
    """The id that parts the operations at `15m` ago, or at `2026-03-01 09:30` in local time."""
    try:
        return first_id_at(now - read_seconds(text))
    except PolicyError:
        try:
            return first_id_at(datetime.fromisoformat(text.strip()).timestamp())
        except (ValueError, OverflowError, OSError):
            raise TimeError(
                f"{text[:60]!r} is no time. Give an age such as 15m, 24h or 7d, or a date such as"
                " 2026-03-01T09:30."
            ) from None
