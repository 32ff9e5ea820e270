"""How a connector request fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.credentials.interface import CredentialError
from counterfoil.errors import CounterfoilError


class ConnectorError(CounterfoilError):
    """A connector request was refused or failed. What was connected before stays connected."""


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """Put `what` before a credential error, which gives only the cause."""
    try:
        yield
    except CredentialError as error:
        raise ConnectorError(f"{what}: {error}.") from None
