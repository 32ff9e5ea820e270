"""One request to a server, and what a transport must do with it."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller, Channel, Listener, Reply, SourceError

HANDSHAKES = ("initialize", "server/discover")
LISTEN = "subscriptions/listen"


class UnauthorizedError(SourceError):
    """The server turned our credentials away, or there were none to send."""


class ServerExchange:
    """A request from before it is sent until its last reply. For a tool call, the `Attempt`."""

    __slots__ = (
        "caller",
        "cancelled",
        "connection",
        "job",
        "listener",
        "method",
        "operation_id",
        "params",
        "progress_token",
        "questions",
        "request_id",
        "sent",
    )

    def __init__(
        self,
        connection: "Sender | None",
        request_id: int,
        method: str,
        params: dict[str, object],
        caller: Caller,
        listener: Listener,
    ) -> None:
        self.connection = connection
        self.request_id = request_id
        self.method = method
        self.params = params
        self.caller = caller
        self.listener = listener
        self.operation_id = ""
        self.sent = False
        """Whether any byte of it may have left."""
        self.cancelled = False
        self.progress_token: object = None
        """The caller's own token. Upstream, the request id stands for it."""
        self.questions = 0
        """How many of the server's requests its caller is answering now."""
        self.job: asyncio.Task[None] | None = None
        """The HTTP request that carries it."""

    @property
    def protocol_version(self) -> str | None:
        return self.connection.version if self.connection else None

    def send(self) -> None:
        if self.connection is None:
            self.listener.refused(SourceError("the server is not connected"), retry=True)
        else:
            self.connection.send(self)

    def cancel(self, reason: str) -> None:
        if self.connection is not None:
            self.connection.cancel(self, reason)

    def abandon(self) -> None:
        if self.connection is not None:
            self.connection.abandon(self)

    def raw(self, name: str) -> Raw | None:
        value = self.params.get(name)
        return value if isinstance(value, Raw) else None


class Sender(Protocol):
    """The connection, as its requests see it."""

    version: str | None

    def send(self, exchange: ServerExchange) -> None: ...

    def cancel(self, exchange: ServerExchange, reason: str) -> None: ...

    def abandon(self, exchange: ServerExchange) -> None: ...


class Transport(Protocol):
    """Carries one connection's messages, and reports back to it. Nothing is ever sent twice."""

    @property
    def holds_state(self) -> bool:
        """Whether the server forgets something when this transport ends."""

    @property
    def hint(self) -> str | None:
        """What may explain a failure to a person, such as the end of stderr."""

    def is_ready(self) -> bool: ...

    async def make_ready(self) -> None:
        """Open it, or renew its credentials. Raises `SourceError`."""

    async def begin_session(self, initialized: bytes) -> None:
        """Send the notification that completes a legacy handshake."""

    def request(
        self, exchange: ServerExchange, message: bytes, headers: Mapping[str, str]
    ) -> None: ...

    def post(self, message: bytes) -> None:
        """Send a notification or a reply, as well as can be done."""

    def cancel(self, exchange: ServerExchange, notification: bytes) -> None: ...

    async def close(self) -> None: ...


class AwaitedReply:
    """A listener for those who await their reply."""

    def __init__(self, channel: Channel | None) -> None:
        self.channel = channel
        self.outcome: asyncio.Future[Reply | SourceError] = (
            asyncio.get_running_loop().create_future()
        )
        self.may_retry = False

    def replied(self, reply: Reply) -> None:
        self._finish(reply)

    def refused(self, cause: SourceError, *, retry: bool, reply: Reply | None = None) -> None:
        self.may_retry = retry
        self._finish(cause if retry or reply is None else reply)

    def lost(self, cause: SourceError) -> None:
        self._finish(cause)

    def ended(self) -> None:
        self._finish(SourceError("the request was cancelled"))

    def _finish(self, outcome: Reply | SourceError) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)
