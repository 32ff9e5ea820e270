"""The way from an MCP server back to a session. It carries progress, and answers no question."""

from collections.abc import Callable
from typing import Any

from counterfoil.protocols.copilot.base import METHOD_NOT_FOUND, RequestError, read
from counterfoil.sources.interface import Choice


class SessionChannel:
    def __init__(self, on_progress: Callable[[str], None] | None = None) -> None:
        self._on_progress = on_progress

    def notify(self, method: str, params: bytes) -> None:
        if method == "notifications/progress" and self._on_progress is not None:
            told = read(params, dict[str, Any])
            amounts = (str(told[name]) for name in ("progress", "total") if name in told)
            self._on_progress(str(told.get("message") or " of ".join(amounts)))

    async def request(self, method: str, params: bytes) -> bytes:
        raise RequestError(f"A session does not answer {method}.", METHOD_NOT_FOUND)

    async def ask(self, question: str, *, offer_always: bool) -> Choice | None:
        """Never a permission request: a handler that approves them all would release every hold."""
        return None
