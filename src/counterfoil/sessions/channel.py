"""The way from an MCP server or the engine back to a session: progress, and questions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import METHOD_NOT_FOUND, RequestError, read
from counterfoil.sessions.asking.elicitation import Elicitations
from counterfoil.sources.asking import ELICIT, ask_by_form
from counterfoil.sources.interface import Choice

OURSELVES = "counterfoil"
"""The `elicitationSource` of the engine's own questions."""


class SessionChannel:
    def __init__(
        self,
        elicitations: Elicitations,
        server: str,
        tool_call_id: str | None = None,
        on_progress: Callable[[str], None] | None = None,
    ) -> None:
        self._elicitations = elicitations
        self._server = server
        self._tool_call_id = tool_call_id
        self._on_progress = on_progress

    def notify(self, method: str, params: bytes) -> None:
        if method == "notifications/progress" and self._on_progress is not None:
            told = read(params, dict[str, Any])
            amounts = (str(told[name]) for name in ("progress", "total") if name in told)
            self._on_progress(str(told.get("message") or " of ".join(amounts)))

    async def request(self, method: str, params: bytes) -> bytes:
        return await self._put(self._server, method, params)

    async def ask(self, question: str, *, offer_always: bool) -> Choice | None:
        """Never a permission request: a handler that approves them all would release every hold."""
        return await ask_by_form(partial(self._put, OURSELVES), question, offer_always=offer_always)

    async def _put(self, source: str, method: str, params: bytes) -> bytes:
        if method != ELICIT:
            raise RequestError(f"A session does not answer {method}.", METHOD_NOT_FOUND)
        return rawjson.dumps(await self._elicitations.ask(params, source, self._tool_call_id))
