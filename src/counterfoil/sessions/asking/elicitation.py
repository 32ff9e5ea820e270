"""Has a session's user fill in a form or open a page, for a host, a server or the engine."""

from collections.abc import Callable
from typing import Any, Literal

import msgspec

from counterfoil.protocols.copilot.base import INVALID_PARAMS, METHOD_NOT_FOUND, RequestError, read
from counterfoil.protocols.copilot.questions import (
    ElicitationAnswer,
    ElicitationCompleted,
    ElicitationRequested,
    SessionCapabilities,
    UiCapabilities,
)
from counterfoil.sessions.asking.open_questions import OpenQuestions
from counterfoil.sessions.event_log import Emit
from counterfoil.sessions.hosts import Hosts

_CANCELLED = ElicitationAnswer("cancel")


class _Form(msgspec.Struct, rename="camel"):
    """The parameters of MCP's `elicitation/create`."""

    message: str
    requested_schema: dict[str, Any] | None = None
    mode: Literal["form", "url"] | None = None
    url: str | None = None


class Elicitations:
    def __init__(self, emit: Emit, hosts: Hosts, deadline_s: Callable[[], float]) -> None:
        self.open = OpenQuestions[ElicitationAnswer](emit, _completed, deadline_s)
        self._emit = emit
        self._hosts = hosts
        self._was_served = False

    @property
    def served(self) -> bool:
        return any(host.elicits for host in self._hosts.values())

    @property
    def capabilities(self) -> SessionCapabilities:
        return SessionCapabilities(UiCapabilities(self.served))

    def hosts_changed(self) -> None:
        if self.served != self._was_served:
            self._was_served = self.served
            if not self.served:
                self.open.end_all()
            self._emit(self.capabilities)

    async def ask(
        self, params: bytes, source: str | None = None, tool_call_id: str | None = None
    ) -> ElicitationAnswer:
        """A question that nobody answers is cancelled. Raises `RequestError` if nobody could."""
        if not self.served:
            raise RequestError(
                "Elicitation is not supported: no client of the session has a handler for it.",
                METHOD_NOT_FOUND,
            )
        try:
            form = read(params, _Form)
        except ValueError as error:
            raise RequestError(f"The question cannot be read: {error}", INVALID_PARAMS) from None
        schema = None
        if form.mode != "url":  # The SDKs drop an event whose schema lacks either member.
            schema = {"type": "object", "properties": {}, **(form.requested_schema or {})}

        def requested(request_id: str) -> ElicitationRequested:
            return ElicitationRequested(
                request_id,
                form.message,
                schema,
                form.mode or "form",
                form.url,
                source,
                tool_call_id,
            )

        return await self.open.ask(requested, tool_call_id) or _CANCELLED


def _completed(request_id: str, answer: ElicitationAnswer | None) -> ElicitationCompleted:
    return ElicitationCompleted(request_id, (answer or _CANCELLED).action)
