"""One conversation with a model and its tools."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from counterfoil.protocols.copilot import history, models, sessions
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

    async def send(self, prompt: str, *, key: str | None = None) -> str:
        """Store a message and return its id, without waiting for the turn.

        Sent again with the same `key`, from any process, it is the same message.
        """
        params = self._message(prompt, key)
        return (await self._attachment.call("session.send", params, sessions.SendResult)).message_id

    async def send_and_wait(
        self, prompt: str, *, timeout: float | None = None, key: str | None = None
    ) -> str:
        """Send a message and return the model's last words in its turn.

        Cancelling this, or its `TimeoutError`, ends only the wait. `abort` ends the work, and
        makes this raise `AbortedError`.
        """
        params = self._message(prompt, key)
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
        stored = await self._attachment.call("session.getMessages", params, sessions.History)
        return [view_of(event) for event in stored.events]

    async def compact(self, instructions: str | None = None) -> str:
        """Have the model summarise the conversation, and return what it reads from now on."""
        params = history.CompactParams(self.id, instructions)
        done = await self._attachment.call("session.history.compact", params, history.Compacted)
        return done.summary_content or ""

    async def truncate(self, event_id: str) -> None:
        """Delete this event and all later ones. What their calls did stays in the ledger."""
        params = history.TruncateParams(self.id, event_id)
        await self._attachment.call("session.history.truncate", params, history.Truncated)

    async def fork(self, before: str | None = None) -> str:
        """Copy the session, or its part `before` an event. Returns the id to resume the copy by."""
        params = history.ForkParams(self.id, before)
        return (await self._attachment.call("sessions.fork", params, history.Forked)).session_id

    async def set_model(self, name: str, *, reasoning_effort: str | None = None) -> None:
        """Use another model of the same provider, from the next request on."""
        params = models.SwitchModelParams(self.id, name, reasoning_effort)
        await self._attachment.call("session.model.switchTo", params, models.ModelSwitched)

    async def abort(self) -> None:
        """End the turn, cancel its tools and drop queued messages. The session stays usable."""
        await self._attachment.stop_turn("session.abort", "abort")

    async def suspend(self) -> None:
        """Abort, and let another process resume the session. A later `send` takes it back."""
        await self._attachment.stop_turn("session.suspend", "suspend")

    async def disconnect(self, *, keep_pending_work: bool = False) -> None:
        """Cancel this client's handlers and leave the session, which stays in the ledger.

        The last client to leave aborts the turn, unless it keeps it for a resume to continue.
        """
        await self._attachment.disconnect(keeps_work=keep_pending_work)

    def _message(self, prompt: str, key: str | None) -> sessions.SendParams:
        headers = None if key is None else {sessions.KEY_HEADER: key}
        return sessions.SendParams(self.id, prompt, request_headers=headers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.disconnect()

    def __repr__(self) -> str:
        return f"<counterfoil session {self.id}>"
