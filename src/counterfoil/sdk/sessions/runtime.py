"""An application's connection to a runtime, and the sessions that it holds there.

One task owns the link from opening to closing. However that task ends, by a stop, a fault or the
event loop's shutdown, every handler is cancelled and nothing new can register.
"""

import asyncio
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

from counterfoil.protocols.copilot import events, server, sessions
from counterfoil.protocols.copilot.base import (
    PROTOCOL_VERSION,
    Empty,
    RequestError,
    SessionParams,
    read,
)
from counterfoil.sdk.inputs import config_inputs
from counterfoil.sdk.sessions.attachment import Attachment
from counterfoil.sdk.sessions.channel import Requester
from counterfoil.sdk.sessions.errors import DisconnectedError, SessionError
from counterfoil.sdk.sessions.host_tools import RecentIds
from counterfoil.sdk.sessions.links import InProcessLink, RuntimeLink, StdioLink, TcpLink
from counterfoil.sdk.sessions.operations import RuntimeOperations
from counterfoil.sdk.sessions.options import SessionOptions
from counterfoil.sdk.sessions.session import Session, SessionInfo
from counterfoil.sdk.sessions.settings import check_options, settings_of
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.function_tool import as_tool
from counterfoil.sources.functions import tools_by_name

_Path = str | os.PathLike[str]
_Config = _Path | Mapping[str, Any]

_STOP_SECONDS = 5.0
_STOPPED = "The runtime was stopped."
# Covers a new process on a loaded machine, which may have a ledger to recover first.
_HANDSHAKE_SECONDS = 60.0


class Runtime:
    """Made by `in_process`, `stdio` or `tcp`. `async with` starts and stops it."""

    def __init__(self, link: RuntimeLink, token: str | None = None) -> None:
        self._channel = Requester(link)
        self._token = token
        self._attachments: dict[str, Attachment] = {}
        self._seen = RecentIds()
        self._owner: asyncio.Task[None] | None = None
        self._stopping = False
        self._ended = asyncio.Event()
        self.operations = RuntimeOperations(self._channel)

    @classmethod
    def in_process(
        cls, *, config: _Config | Sequence[_Config] | None = None, ledger: _Path | None = None
    ) -> Self:
        """Run sessions on this event loop."""
        return cls(InProcessLink(config_inputs(config), _location(ledger)))

    @classmethod
    def stdio(
        cls,
        *,
        config: _Path | Sequence[_Path] | None = None,
        ledger: _Path | None = None,
        command: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Self:
        """Run them in a child process. `env` adds to the environment that it inherits."""
        return cls(StdioLink(command, _paths(config), _location(ledger), env or {}))

    @classmethod
    def tcp(cls, address: str | int, *, token: str | None = None) -> Self:
        """Attach to a running `counterfoil-runtime --port N`, at a port or `host:port`."""
        return cls(TcpLink(address), token)

    async def start(self) -> None:
        if self._owner is not None or self._ended.is_set():
            raise UsageError("A Runtime starts only once. Make a new one.")
        opened = asyncio.get_running_loop().create_future()
        self._owner = asyncio.create_task(self._own_link(opened), name="counterfoil-runtime")
        try:
            await asyncio.wait([opened, self._owner], return_when=asyncio.FIRST_COMPLETED)
            if self._owner.done():
                self._owner.result()
            await self._shake_hands()
        except BaseException:
            await self.force_stop()
            raise

    async def stop(self, *, timeout: float = _STOP_SECONDS) -> None:
        """Give running turns `timeout` seconds to end, then disconnect every session and close.

        A turn that has not ended stays in the ledger, where `continue_pending_work` finds it. Its
        cancelled handlers have `timeout` again to end, so that what they return is recorded.
        """
        self._stopping = True
        try:
            if self._attachments:
                with suppress(TimeoutError, SessionError):
                    async with asyncio.timeout(timeout):
                        await self._channel.call("counterfoil.sessions.drain", Empty(), object)
        finally:
            await self._leave(timeout)

    async def _leave(self, timeout: float) -> None:
        self._stopping = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    leaving = [
                        each.disconnect("stop", keeps_work=True)
                        for each in self._attachments.values()
                    ]
                    await asyncio.gather(*leaving, return_exceptions=True)
                    await self._channel.tasks.wait()
        finally:
            self._end("stop", _STOPPED)
        await self._closed()

    async def force_stop(self) -> None:
        """Cancel every handler and cut the link now. A child process is killed."""
        self._end("force_stop", _STOPPED)
        self._channel.link.cut()
        await self._closed()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        """After an exception, such as Ctrl-C, nothing more is run."""
        await (self.stop() if exception[0] is None else self._leave(_STOP_SECONDS))

    async def create_session(
        self, options: SessionOptions | None = None, *, session_id: str | None = None
    ) -> Session:
        chosen = str(uuid.uuid4()) if session_id is None else session_id
        return await self._open("session.create", chosen, options or SessionOptions())

    async def resume_session(
        self,
        session_id: str,
        options: SessionOptions | None = None,
        *,
        continue_pending_work: bool = False,
    ) -> Session:
        """Join a session that another client holds, or read one back from the ledger.

        If it was suspended here, the earlier `Session` object is disconnected. With
        `continue_pending_work`, a turn that was interrupted goes on from where it stopped.
        """
        options = options or SessionOptions()
        return await self._open("session.resume", session_id, options, continue_pending_work)

    async def list_sessions(self) -> list[SessionInfo]:
        listed = await self._channel.call("session.list", Empty(), sessions.SessionList)
        return [
            SessionInfo(
                id=each.session_id,
                created_at=datetime.fromisoformat(each.start_time),
                modified_at=datetime.fromisoformat(each.modified_time),
                summary=each.summary,
            )
            for each in listed.sessions
        ]

    async def delete_session(self, session_id: str) -> None:
        """Delete its history. Its operations stay in the ledger."""
        if (attachment := self._attachments.get(session_id)) is not None:
            await attachment.disconnect()
        params = SessionParams(session_id)
        deleted = await self._channel.call("session.delete", params, sessions.DeleteResult)
        if not deleted.success:
            raise SessionError(deleted.error or "The session could not be deleted.")

    async def _open(
        self, method: str, session_id: str, options: SessionOptions, continues: bool = False
    ) -> Session:
        if not isinstance(session_id, str):
            raise UsageError("A session is named by its id, such as session.id.")
        check_options(options)
        tools = tools_by_name(map(as_tool, options.tools))
        settings = settings_of(session_id, options, tools)
        settings.continue_pending_work = continues or None
        if (earlier := self._attachments.get(session_id)) is not None:
            if earlier.is_suspended and method == "session.resume":
                await earlier.disconnect()
            await earlier.wait_if_leaving()
        self._channel.check()
        if self._stopping:
            raise DisconnectedError(_STOPPED)
        if session_id in self._attachments:
            raise UsageError(f"The session {session_id} is connected here. Disconnect it first.")
        attachment = self._attachments[session_id] = Attachment(
            session_id, self._channel, self._seen, lambda: self._attachments.pop(session_id)
        )
        await attachment.open(method, settings, options, tools)
        return Session(attachment)

    async def _shake_hands(self) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                params = server.ConnectParams(self._token)
                peer = await self._channel.call("connect", params, server.ConnectResult)
        except TimeoutError:
            raise SessionError(f"No runtime answered in {_HANDSHAKE_SECONDS:g} s.") from None
        except DisconnectedError as error:
            raise SessionError(f"{error} It never started; its stderr may say why.") from None
        if peer.protocol_version != PROTOCOL_VERSION:
            raise SessionError(
                f"The runtime speaks protocol {peer.protocol_version}, not {PROTOCOL_VERSION}. "
                "Use one version of counterfoil on both sides."
            )

    async def _own_link(self, opened: asyncio.Future[None]) -> None:
        try:
            await self._channel.open(self._receive, self._lost, self._answer)
            opened.set_result(None)
            await self._ended.wait()
        finally:
            self._end("shutdown", _STOPPED)
            await self._channel.link.close()

    async def _closed(self) -> None:
        if self._owner is not None:
            await asyncio.wait([self._owner])

    def _receive(self, params: bytes) -> None:
        notification = read(params, events.EventNotification)
        if (attachment := self._attachments.get(notification.session_id)) is not None:
            attachment.receive(notification.event)

    async def _answer(self, method: str, params: bytes) -> bytes:
        session_id = read(params, SessionParams).session_id
        if (attachment := self._attachments.get(session_id)) is None:
            raise RequestError("This client has left the session.")
        return await attachment.answer(method, params)

    def _lost(self, why: str) -> None:
        self._end("transport", why, is_fault=True)

    def _end(self, reason: str, why: str, *, is_fault: bool = False) -> None:
        if self._ended.is_set():
            return
        self._ended.set()
        for attachment in list(self._attachments.values()):
            attachment.close(reason, why, is_fault=is_fault)
        self._channel.close(why)


def _paths(config: _Path | Sequence[_Path] | None) -> list[str]:
    inputs = config_inputs(config)
    paths = [os.fspath(each) for each in inputs if not isinstance(each, Mapping)]
    if len(paths) < len(inputs):
        raise UsageError(
            "A runtime in another process reads its config from files. Give a path, or give each "
            "session Servers(mcp=..., policy=...)."
        )
    return paths


def _location(ledger: _Path | None) -> str | None:
    return None if ledger is None else os.fspath(ledger)
