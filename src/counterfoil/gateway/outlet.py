"""Where the messages for a caller go. Each transport has its own kind."""

from typing import Protocol

from counterfoil.engine import StopReason


class Answered(Protocol):
    """A call whose reply is on its way. Stopping it says that the reply did not arrive."""

    def stop(self, reason: StopReason) -> None: ...

    def delivered(self) -> None:
        """The last byte of the reply is with the operating system."""


class Outlet(Protocol):
    """The way back for one request, or for what belongs to no request."""

    @property
    def congested(self) -> bool:
        """The caller is not reading, so progress and log lines are dropped."""

    def send(self, message: bytes) -> bool:
        """Send a notification or a request. False if it is certain not to arrive."""

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        """Send a request's reply, or None if it was cancelled.

        `call` hears when the reply has been written. If it cannot be, `call` is stopped.
        """


class Batch:
    """Gathers the replies to a JSON-RPC batch, and finishes with them as one array."""

    def __init__(self, outlet: Outlet, expected: int) -> None:
        self._outlet = outlet
        self._expected = expected
        self._replies: list[bytes] = []
        self._calls: list[Answered] = []

    @property
    def congested(self) -> bool:
        return self._outlet.congested

    def send(self, message: bytes) -> bool:
        return self._outlet.send(message)

    def finish(
        self, reply: bytes | None, error_code: int | None = None, call: Answered | None = None
    ) -> None:
        if reply is not None:
            self._replies.append(reply)
        if call is not None:
            self._calls.append(call)
        self._expected -= 1
        if not self._expected:
            replies, self._replies = self._replies, []
            self._outlet.finish(b"[%b]" % b",".join(replies) if replies else None, None, self)

    def delivered(self) -> None:
        for call in self._calls:
            call.delivered()

    def stop(self, reason: StopReason = "stop") -> None:
        for call in self._calls:
            call.stop(reason)
