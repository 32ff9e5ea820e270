"""One conversation with a model and its tools."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from counterfoil.protocols.copilot import sessions
from counterfoil.sdk.sessions.attachment import Attachment
from counterfoil.sdk.sessions.errors import AbortedError
from counterfoil.sdk.sessions.events import Event, view_of
from counterfoil.sdk.sessions.rpc import SessionRpc


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionInfo:
    """A session in the ledger."""

    id: str
    created_at: datetime
    modified_at: datetime
    summary: str | None


class Session:
    """Made by `Runtime.create_session` or `resume_session`. `async with` disconnects it."""

    def __init__(self, attachment: Attachment) -> None:
        self.id = attachment.params.session_id
        self.rpc = SessionRpc(self.id, attachment.call)
        self._attachment = attachment

    async def send(self, prompt: str) -> str:
        """Queue a message and return its id, without waiting for the turn."""
        params = sessions.SendParams(self.id, prompt)
        return (await self._attachment.call("session.send", params, sessions.SendResult)).message_id

    async def send_and_wait(self, prompt: str, *, timeout: float | None = None) -> str:
        """Send a message and return the model's last words in its turn.

        Cancelling this, or its `TimeoutError`, ends only the wait. `abort` ends the work, and
        makes this raise `AbortedError`.
        """
        params = sessions.SendParams(self.id, prompt)
        async with asyncio.timeout(timeout):
            turn = await self._attachment.call(
                "session.sendAndWait", params, sessions.SendAndWaitResult
            )
        if turn.aborted:
            raise AbortedError("The turn was aborted. The session's operations say what it did.")
        return view_of(turn.response).text if turn.response else ""

    def events(self) -> AsyncIterator[Event]:
        """Every event from this call on, until the session is disconnected."""
        return self._attachment.stream()

    async def history(self) -> list[Event]:
        """The stored events, oldest first."""
        params = self._attachment.params
        history = await self._attachment.call("session.getMessages", params, sessions.History)
        return [view_of(event) for event in history.events]

    async def abort(self) -> None:
        """End the turn, cancel its tools and drop queued messages. The session stays usable."""
        await self._attachment.stop_turn("session.abort", "abort")

    async def suspend(self) -> None:
        """Abort, and let another process resume the session. A later `send` takes it back."""
        await self._attachment.stop_turn("session.suspend", "suspend")

    async def disconnect(self) -> None:
        """Cancel this client's handlers and leave the session, which stays in the ledger."""
        await self._attachment.disconnect()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.disconnect()

    def __repr__(self) -> str:
        return f"<counterfoil session {self.id}>"
