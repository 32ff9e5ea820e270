"""This client's hold on one session, from create or resume to disconnect.

A create or resume that fails or is cancelled is undone. After `close`, nothing new starts.
"""

import asyncio
import contextvars
import logging
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from counterfoil.protocols.copilot import events, sessions
from counterfoil.protocols.copilot.base import RequestError, SessionParams, Success
from counterfoil.sdk.sessions.callbacks import answer_request
from counterfoil.sdk.sessions.channel import Gate, Requester
from counterfoil.sdk.sessions.errors import DisconnectedError, SessionError
from counterfoil.sdk.sessions.events import EventStream, view_of
from counterfoil.sdk.sessions.host_tools import HostTools, RecentIds
from counterfoil.sdk.sessions.options import SessionOptions
from counterfoil.sdk.sessions.questions import Questions
from counterfoil.sources.function_tool import FunctionTool

logger = logging.getLogger(__name__)

T = TypeVar("T")


class Attachment:
    def __init__(
        self, session_id: str, channel: Requester, seen: RecentIds, on_close: Callable[[], object]
    ) -> None:
        self.params = SessionParams(session_id)
        self._keeping_work = sessions.DetachParams(session_id, sessions.DetachOptions(True))
        self.gate = Gate()
        self.is_suspended = False
        self._channel = channel
        self._on_close = on_close
        self._tools = HostTools(session_id, channel, seen)
        self._questions = Questions(session_id, channel, seen)
        self._options = SessionOptions()
        self._variables = contextvars.copy_context()
        """Those of whoever opened the session. Handlers and hooks start from them."""
        self._streams: weakref.WeakSet[EventStream] = weakref.WeakSet()
        self._leaving: asyncio.Task[None] | None = None

    async def call(self, method: str, params: object, result: type[T]) -> T:
        return await self.gate.through(self._channel.call(method, params, result))

    def stream(self) -> EventStream:
        self.gate.check()
        stream = EventStream()
        self._streams.add(stream)
        return stream

    async def open(
        self,
        method: str,
        settings: sessions.SessionSettings,
        options: SessionOptions,
        tools: Mapping[str, FunctionTool[..., Any]],
    ) -> None:
        """The hooks are in place first, because events come before the result."""
        self._options = options
        self._tools.tools = tools
        self._questions.options = options
        opening = self._channel.tasks.start(
            self._channel.call(method, settings, sessions.SessionOpened)
        )
        try:
            await self.gate.through(_shielded(opening))
            for event_type in self._questions.interests:
                interest = sessions.RegisterInterestParams(self.params.session_id, event_type)
                await self.call("session.eventLog.registerInterest", interest, sessions.Interest)
            self.gate.check()
        except BaseException as error:
            self._leaving = self._channel.tasks.start(
                self._undo(opening, method == "session.create")
            )
            if isinstance(error, Exception):
                await asyncio.wait([self._leaving])
            raise

    async def _undo(self, opening: asyncio.Task[Any], created: bool) -> None:
        """Only a create that succeeded is deleted: one that failed may name another's session."""
        self._tools.cancel_all("disconnect")
        try:
            await opening
            with suppress(SessionError):
                await self._channel.call("session.detach", self._keeping_work, Success)
            if created:
                await self._channel.call("session.delete", self.params, sessions.DeleteResult)
        finally:
            self.close("disconnect", "The session could not be opened.")

    async def stop_turn(self, method: str, reason: str) -> None:
        """The request is out before the first wait, so a handler that this cancels may call it."""
        self.gate.check()
        self._tools.cancel_all(reason)
        await self.call(method, self.params, object)
        self.is_suspended |= reason == "suspend"

    async def disconnect(self, reason: str = "disconnect", *, keeps_work: bool = False) -> None:
        """Callers at the same time share one attempt. After a failure, the next makes another."""
        if self.gate.reason is not None:
            return
        if self._leaving is None:
            self._tools.cancel_all(reason)
            self._questions.cancel_all()
            self._leaving = self._channel.tasks.start(self._detach(reason, keeps_work))
        await asyncio.shield(self._leaving)

    async def wait_if_leaving(self) -> None:
        if self._leaving is not None:
            await asyncio.wait([self._leaving])

    async def _detach(self, reason: str, keeps_work: bool) -> None:
        params = self._keeping_work if keeps_work else self.params
        try:
            with suppress(DisconnectedError):
                if not (await self.call("session.detach", params, Success)).success:
                    raise SessionError("The runtime did not let go of the session. Try again.")
            self.close(reason, "The session is disconnected. Resume it to go on.")
        finally:
            self._leaving = None

    def close(self, reason: str, why: str, *, is_fault: bool = False) -> None:
        if self.gate.reason is not None:
            return
        self.gate.shut(why)
        self._tools.close_all(reason)
        self._questions.cancel_all()
        for stream in self._streams:
            stream.end(DisconnectedError(why) if is_fault else None)
        self._on_close()

    async def answer(self, method: str, params: bytes) -> bytes:
        """The handler is cancelled with the request, or when the session closes here."""
        work = answer_request(self._options, method, params)
        task = self._channel.tasks.start(work, self._variables.copy())
        try:
            await self.gate.through(asyncio.wait([task]))
        except DisconnectedError as error:
            raise RequestError(str(error)) from None
        finally:
            task.cancel()
        if task.cancelled():
            raise RequestError("The handler was cancelled.")
        return task.result()

    def receive(self, event: events.Event) -> None:
        """Runs on the loop that reads, so it only starts and cancels tasks."""
        self._act_on(event)
        self._publish(event)
        if event.type == "counterfoil.session_deleted":
            self.close("disconnect", "The session was deleted by another client.")

    def _publish(self, event: events.Event) -> None:
        on_event = self._options.on_event
        if on_event is None and not self._streams:
            return
        view = view_of(event)
        for stream in self._streams:
            stream.put(view)
        try:
            if on_event is not None:
                self._variables.copy().run(on_event, view)
        except Exception as error:
            logger.warning("on_event raised %s for %s.", type(error).__name__, event.type)

    def _act_on(self, event: events.Event) -> None:
        match event.type:
            case "user.message":
                self.is_suspended = False
            case "external_tool.completed":
                self._tools.completed(event.data["requestId"])
            case "external_tool.requested":
                request = msgspec.convert(event.data, events.HostToolRequested)
                self._tools.requested(request, self._variables)
                if self._leaving is not None:
                    self._tools.cancel_all("disconnect")
            case _:
                self._questions.hear(event, self._variables)


async def _shielded(task: asyncio.Task[T]) -> T:
    return await asyncio.shield(task)
