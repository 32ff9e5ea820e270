"""What a session raises."""

from counterfoil.errors import CounterfoilError
from counterfoil.wire.messages import RpcError


class SessionError(CounterfoilError):
    """The runtime refused a request, or a turn failed. `type` says why, in one word."""

    def __init__(self, *args: object, type: str = "session") -> None:
        super().__init__(*args)
        self.type = type


class SessionNotFoundError(SessionError):
    """The ledger has no such session, or it is no longer open on this connection."""


class SessionInUseError(SessionError):
    """Another process has the session. If that one has died, its lease will run out."""


class TurnError(SessionError):
    """The message was accepted, and its turn failed. `status_code` is the model provider's."""

    status_code: int | None = None


class AbortedError(SessionError):
    """The turn that was waited for was aborted or suspended."""


class DisconnectedError(SessionError):
    """The session or its runtime is no longer connected. Resume the session to go on."""


def error_from(refusal: RpcError) -> SessionError:
    """The runtime's error as the exception that an application can act on."""
    details = refusal.data if isinstance(refusal.data, dict) else {}
    kind = details.get("errorType", "session")
    if "completionEventId" in details:
        failure = TurnError(refusal.message, type=kind)
        failure.status_code = details.get("statusCode")
        return failure
    classes = {"not_found": SessionNotFoundError, "in_use": SessionInUseError}
    return classes.get(kind, SessionError)(refusal.message, type=kind)
