"""The three ways to reach a runtime. Each carries the same bytes."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Protocol

from counterfoil import rawjson
from counterfoil.protocols.copilot.base import RequestError
from counterfoil.protocols.copilot.table import CANCEL_NOTIFICATION, EVENT_NOTIFICATION
from counterfoil.sdk.inputs import OneConfig
from counterfoil.sdk.sessions.errors import DisconnectedError, SessionError, error_from
from counterfoil.sources.function_context import UsageError
from counterfoil.sources.threads import call_sync_or_async
from counterfoil.wire.content_length import ContentLength
from counterfoil.wire.messages import Message, RequestId, RpcError, Unreadable
from counterfoil.wire.peer import Peer, PeerClosedError
from counterfoil.wire.pipes import connect_pipes

# A runtime whose input has ended records what is unfinished and stops its servers.
_EXIT_SECONDS = 30.0

OnEvent = Callable[[bytes], None]
OnLost = Callable[[str], None]
OnRequest = Callable[[str, bytes], Coroutine[Any, Any, bytes]]
"""Answers a request of the runtime's, or raises `RequestError`."""


class RuntimeLink(Protocol):
    async def open(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> None:
        """The callbacks run on the loop that reads, and must not block it."""

    async def request(self, method: str, params: bytes) -> bytes:
        """Raises `SessionError`. Cancelling it ends a wait or a poll, never a turn."""

    def cut(self) -> None:
        """End the link now, without waiting for the other side."""

    async def close(self) -> None:
        """End the link, and wait for what it started. Safe after a failed `open` or a `cut`."""


class InProcessLink:
    def __init__(self, config: Sequence[OneConfig], ledger: str | None) -> None:
        self._config = config
        self._ledger = ledger
        self._opened = AsyncExitStack()

    async def open(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> None:
        from counterfoil.app.session_servers import open_session_service
        from counterfoil.sessions.methods import ClientLine

        opening = open_session_service(config=self._config, ledger=self._ledger)
        service = await self._opened.enter_async_context(opening)
        self._connection = ClientLine(service, on_event, request=on_request)
        self._opened.push_async_callback(self._connection.close)

    async def request(self, method: str, params: bytes) -> bytes:
        try:
            return await self._connection.request(method, params)
        except RequestError as error:
            raise error_from(error) from error.__cause__

    def cut(self) -> None:
        """There is no other side: `close` does all the work."""

    async def close(self) -> None:
        await self._opened.aclose()


class _WireLink:
    _peer: Peer | None = None

    def _new_peer(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> Peer:
        self._on_event, self._on_lost, self._on_request = on_event, on_lost, on_request
        self._answering: dict[RequestId, asyncio.Task[None]] = {}
        self._peer = Peer(self, ContentLength(), throttle=False)
        return self._peer

    async def request(self, method: str, params: bytes) -> bytes:
        if self._peer is None:
            raise DisconnectedError("The connection to the runtime was never opened.")
        request_id, reply = self._peer.request(method, params)
        try:
            return await reply
        except asyncio.CancelledError:
            self._peer.notify(CANCEL_NOTIFICATION, rawjson.dumps({"id": request_id}))
            raise
        except RpcError as error:
            raise error_from(error) from None
        except PeerClosedError:
            raise DisconnectedError(f"The runtime went away before it answered {method}.") from None

    def cut(self) -> None:
        if self._peer is not None:
            self._peer.close()

    async def close(self) -> None:
        if self._peer is not None:
            await self._peer.aclose()

    def on_message(self, message: Message) -> None:
        if message.method == EVENT_NOTIFICATION:
            self._on_event(bytes(message.params))
        elif message.method == CANCEL_NOTIFICATION:
            if task := self._answering.get(rawjson.loads(message.params)["id"]):
                task.cancel()
        elif message.method is not None and (request_id := message.id) is not None:
            answering = self._answer(request_id, message.method, bytes(message.params))
            task = self._answering[request_id] = asyncio.create_task(answering)
            task.add_done_callback(lambda _: self._answering.pop(request_id))

    async def _answer(self, request_id: RequestId, method: str, params: bytes) -> None:
        if (peer := self._peer) is not None:
            try:
                peer.respond(request_id, await self._on_request(method, params))
            except RequestError as error:
                peer.respond_error(request_id, error.body)

    def on_unreadable(self, problem: Unreadable) -> None:
        """It may have been the event that stops a tool, so the link cannot be trusted."""
        self._on_lost(f"The runtime sent a message that {problem.reason}.")

    def on_close(self, cause: BaseException | None) -> None:
        self._on_lost(f"The connection to the runtime {f'broke: {cause}' if cause else 'ended'}.")


class StdioLink(_WireLink):
    _child: subprocess.Popen[bytes] | None = None

    def __init__(
        self,
        command: Sequence[str] | None,
        config: Sequence[str],
        ledger: str | None,
        env: Mapping[str, str],
    ) -> None:
        if isinstance(command, str):
            raise UsageError('command takes a list, such as ["counterfoil-runtime"].')
        program = command or [sys.executable, "-P", "-m", "counterfoil.cli.runtime"]
        self._command = [*program, "--stdio", *(f"--config={path}" for path in config)]
        # The location can hold a password, which a list of processes would show as an argument.
        self._env = {**env, "COUNTERFOIL_LEDGER": ledger} if ledger else env

    async def open(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> None:
        inherited = {k: v for k, v in os.environ.items() if k != "COPILOT_CONNECTION_TOKEN"}
        its_input, writing = os.pipe()
        reading, its_output = os.pipe()
        try:
            self._child = subprocess.Popen(
                self._command,
                stdin=its_input,
                stdout=its_output,
                env={**inherited, **self._env},
                start_new_session=True,  # Ctrl-C is for the application, which then stops it.
            )
        except OSError as error:
            os.close(reading)
            os.close(writing)
            raise SessionError(f"Cannot start {self._command[0]}: {error.strerror}.") from None
        finally:
            os.close(its_input)
            os.close(its_output)
        await connect_pipes(self._new_peer(on_event, on_lost, on_request), reading, writing)

    def cut(self) -> None:
        super().cut()
        if self._child is not None:
            self._child.kill()

    async def close(self) -> None:
        if (child := self._child) is None:
            return
        if self._peer is not None:
            self._peer.close_output()
        with suppress(subprocess.TimeoutExpired):
            await call_sync_or_async(child.wait, _EXIT_SECONDS)
        self.cut()
        await call_sync_or_async(child.wait, None)


class TcpLink(_WireLink):
    def __init__(self, address: str | int) -> None:
        host, _, port = str(address).rpartition(":")
        if not (port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
            raise UsageError("The runtime's address must be a port or host:port.")
        self._host, self._port = host.strip("[]") or "127.0.0.1", int(port)

    async def open(self, on_event: OnEvent, on_lost: OnLost, on_request: OnRequest) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.create_connection(
                lambda: self._new_peer(on_event, on_lost, on_request), self._host, self._port
            )
        except OSError as error:
            raise SessionError(
                f"No runtime answers at {self._host}:{self._port}. "
                f"Start one with: counterfoil-runtime --port {self._port}"
            ) from error
