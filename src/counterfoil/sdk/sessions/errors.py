"""What a session raises."""

from counterfoil.errors import CounterfoilError


class SessionError(CounterfoilError):
    """The runtime refused a request, or a turn failed."""


class AbortedError(SessionError):
    """The turn that was waited for was aborted or suspended."""


class DisconnectedError(SessionError):
    """The session or its runtime is no longer connected. Resume the session to go on."""
