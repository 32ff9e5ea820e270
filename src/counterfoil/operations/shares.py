"""How much of a limit one principal may take, so that it cannot shut the others out."""

_MAX_PRINCIPALS = 10_000


def is_within_share(own: int, taken: int, limit: int) -> bool:
    """Whether one more may be taken: a principal must hold fewer than are still free.

    Alone it gets half of the limit, the next gets half of the rest, and so on. A fixed share would
    let a few principals take everything between them.
    """
    return own < limit - taken


class Rate:
    """Each principal may make a period's calls at once, and earns them back evenly."""

    def __init__(self, calls: int, period_s: float = 60) -> None:
        self.calls, self._period_s = calls, period_s
        self._earned_back_at: dict[str, float] = {}

    def take(self, principal: str, now: float) -> float:
        """Count a call and return 0, or count none and return the seconds until one is allowed."""
        earned_back_at = max(self._earned_back_at.get(principal, now), now)
        cost_s = self._period_s / self.calls
        # The microsecond absorbs rounding, which would otherwise refuse the last call of a burst.
        if (wait_s := earned_back_at - now + cost_s - self._period_s) > 1e-6:
            return wait_s
        if principal not in self._earned_back_at and len(self._earned_back_at) >= _MAX_PRINCIPALS:
            self._earned_back_at = {p: at for p, at in self._earned_back_at.items() if at > now}
        self._earned_back_at[principal] = earned_back_at + cost_s
        return 0
