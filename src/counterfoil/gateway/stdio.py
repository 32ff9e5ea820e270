"""The gateway on its own stdin and stdout: one caller, for the life of the process."""

import asyncio
import itertools
import logging
import os
from collections import deque
from collections.abc import Callable

from counterfoil import rawjson
from counterfoil.clients import profile_named
from counterfoil.config.loading import Config
from counterfoil.engine import LOCAL
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.napping import ClientState, Nap, Napping
from counterfoil.gateway.outlet import Answered, Outlet
from counterfoil.gateway.quick_start import METHODS, QuickStart
from counterfoil.gateway.remembering import tools_in
from counterfoil.gateway.session import McpSession
from counterfoil.sources.mcp.exchange import LISTEN
from counterfoil.sources.mcp.inbound import ACKNOWLEDGED
from counterfoil.wire.framing import Lines, on_one_line
from counterfoil.wire.messages import Message, Unreadable
from counterfoil.wire.peer import Peer
from counterfoil.wire.pipes import connect_pipes

logger = logging.getLogger(__name__)

SLOW_READER_POLL_SECONDS = 0.02
"""Transports do not say when a buffered write ends, so it is looked for."""


class _AnsweredAlready:
    """The outlet of a request that was answered from the last run."""

    congested = False

    def __init__(self, given: bytes, gateway: Gateway) -> None:
        self._given = given
        self._gateway = gateway

    def send(self, message: bytes) -> bool:
        return False

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        result = rawjson.members(reply or b"{}").get("result")
        if result is not None and tools_in(on_one_line(bytes(result))) != tools_in(self._given):
            self._gateway.announce_changed_tools()


class _ServedBefore:
    """The outlet of a greeting that is served again after a nap. A listen stream goes on."""

    def __init__(self, door: Outlet, method: str | None) -> None:
        self._door = door
        self._is_stream = method == LISTEN

    @property
    def congested(self) -> bool:
        return self._door.congested

    def send(self, message: bytes) -> bool:
        is_news = self._is_stream and rawjson.loads(message).get("method") != ACKNOWLEDGED
        return is_news and self._door.send(message)

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        if self._is_stream and error_code is None:
            self._door.finish(reply)


class StdioDoor:
    """The peer's handler, and the outlet of every request. Input pauses while output is unread."""

    observer = None

    def __init__(
        self, descriptors: tuple[int, int], quick_start: QuickStart, napping: Napping
    ) -> None:
        self._napping = napping
        self._quick_start = quick_start
        self._descriptors = descriptors
        self._unwritten: deque[tuple[int, Answered]] = deque()
        """Calls, each with the place in the output at which its reply ends."""
        self._look_again: asyncio.TimerHandle | None = None

    async def open(self, gateway: Gateway, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._session = McpSession(gateway, LOCAL, self)
        self._peer = Peer(self, Lines(gateway.options.limits.max_message_bytes))
        self._peer.on_batch = self._on_batch
        self._peer.on_flush = self._confirm_written
        if self._napping.last is not None:
            self._wake(gateway, self._napping.last)
        self._napping.start(gateway, self._descriptors, self._state_at_rest)
        for upstream in gateway.directory.upstreams:
            upstream.source.start_early()
        if os.isatty(self._descriptors[0]):
            logger.info("Waiting for an MCP client's messages on stdin. Ctrl-C stops.")
        if self._quick_start.input:
            self._peer.data_received(self._quick_start.input)
        await connect_pipes(self._peer, *self._descriptors)

    def _wake(self, gateway: Gateway, nap: Nap) -> None:
        """The client comes first, so that it hears what the server has said meanwhile."""
        for greeting in nap.greetings:
            self._session.receive(greeting, _ServedBefore(self, greeting.method))
        self._session.request_ids = itertools.count(nap.client.next_request_id)
        self._session.profile = profile_named(nap.client.profile_title)
        for upstream in gateway.directory.upstreams:
            upstream.source.take_over(nap.server)

    def _state_at_rest(self) -> ClientState | None:
        if not (self._peer.is_at_rest and self._session.is_at_rest):
            return None
        return ClientState(next(self._session.request_ids), self._session.profile.title)

    def configure(self, config: Config) -> None:
        """Its one setting, the size of a message, is fixed when it opens."""

    async def close(self) -> None:
        await self._peer.aclose()
        self._unwritten.clear()

    def on_message(self, message: Message | Unreadable) -> None:
        if self._look_again is not None:  # The caller may have read a long reply and called again.
            self._confirm_written()
        if self._napping.is_possible:
            self._napping.hear(message)
        is_starting = self._quick_start.given or not self._quick_start.is_over
        self._session.receive(message, self._outlet_at_start(message) if is_starting else self)

    def _outlet_at_start(self, message: Message | Unreadable) -> Outlet:
        quick_start = self._quick_start
        if isinstance(message, Unreadable) or message.id is None or message.method is None:
            return self
        if message.id not in quick_start.given:
            params = rawjson.loads(message.params or b"{}") if message.method in METHODS else None
            if reply := quick_start.answer(message.id, message.method, params):
                self.send(reply)
        given = quick_start.given.pop(message.id, None)
        return self if given is None else _AnsweredAlready(given, self._session.gateway)

    def on_unreadable(self, problem: Unreadable) -> None:
        self._session.receive(problem, self)

    def _on_batch(self, batch: list[Message | Unreadable]) -> None:
        self._napping.give_up()
        self._session.receive_batch(batch, self)

    def on_close(self, cause: BaseException | None) -> None:
        """Calls go on: stdout may still be read, and a reply settles its operation either way."""
        if cause is not None or self._peer.unsent_bytes:
            self._session.doubt_answers()
        self._session.end_input()
        self._on_end()

    @property
    def congested(self) -> bool:
        return self._peer.congested

    def send(self, message: bytes) -> bool:
        return self._peer.send(message)

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        sent = reply is not None and self._peer.send(reply)
        if call is not None and sent:
            self._unwritten.append((self._peer.queued_bytes, call))
        elif call is not None:
            call.stop("disconnect")

    def _confirm_written(self) -> None:
        unwritten, written = self._unwritten, self._peer.written_bytes
        while unwritten and unwritten[0][0] <= written:
            unwritten.popleft()[1].delivered()
        if unwritten and self._look_again is None:
            loop = asyncio.get_running_loop()
            self._look_again = loop.call_later(SLOW_READER_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._look_again = None
        self._confirm_written()
