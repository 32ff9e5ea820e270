"""The gateway on its own stdin and stdout: one caller, for the life of the process."""

import logging
import os
from collections.abc import Callable

from counterfoil.config.model import Config
from counterfoil.engine.calls import LOCAL
from counterfoil.gateway.gateway import Gateway
from counterfoil.gateway.outlet import Answered
from counterfoil.gateway.session import Session
from counterfoil.wire.framing import Lines
from counterfoil.wire.messages import Message, Unreadable
from counterfoil.wire.peer import Peer
from counterfoil.wire.pipes import connect_pipes

logger = logging.getLogger(__name__)


class StdioDoor:
    """The peer's handler, and the outlet of every request. Input pauses while output is unread."""

    observer = None

    def __init__(self, descriptors: tuple[int, int]) -> None:
        self._descriptors = descriptors

    async def open(self, gateway: Gateway, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._session = Session(gateway, LOCAL.principal, self)
        self._peer = Peer(self, Lines(gateway.options.limits.max_message_bytes))
        self._peer.on_batch = self._on_batch
        for upstream in gateway.directory.upstreams:
            upstream.source.start_early()
        if os.isatty(self._descriptors[0]):
            logger.info("Waiting for an MCP client's messages on stdin. Ctrl-C stops.")
        await connect_pipes(self._peer, *self._descriptors)

    def configure(self, config: Config) -> None:
        """Its one setting, the size of a message, is fixed when it opens."""

    async def close(self) -> None:
        await self._peer.aclose()

    def on_message(self, message: Message | Unreadable) -> None:
        self._session.receive(message, self)

    def on_unreadable(self, problem: Unreadable) -> None:
        self._session.receive(problem, self)

    def _on_batch(self, batch: list[Message | Unreadable]) -> None:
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
        if reply is not None and not self._peer.send(reply) and call is not None:
            call.stop("disconnect")
