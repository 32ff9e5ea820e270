"""What turns connectors on: the place of a catalog."""

import os
from pathlib import Path
from typing import Self

import msgspec

from counterfoil.credentials.settings import DEFAULT_ACCOUNT, read_secure_url, read_text
from counterfoil.operations.policy_reader import PolicyError, read_object

CATALOG_VARIABLE = "COUNTERFOIL_CONNECTOR_CATALOG"


class ConnectorSettings(msgspec.Struct, frozen=True):
    catalog: str
    """A file or a URL."""
    account: str = DEFAULT_ACCOUNT
    """The gateway's account. A session's host names its own."""

    def __repr__(self) -> str:
        return f"ConnectorSettings(account={self.account!r})"  # The URL may hold a token.

    @classmethod
    def from_environment(cls) -> Self | None:
        catalog = os.environ.get(CATALOG_VARIABLE)
        return cls(catalog) if catalog else None


def read_connectors(entry: object, directory: str | Path) -> ConnectorSettings:
    """Check a `connectors` object from a config file in `directory`. Raises `PolicyError`."""

    def read_place(value: object) -> str:
        place = read_text(value)
        if is_url(place):
            return read_secure_url(place)
        return str(Path(directory, Path(place).expanduser()))

    fields = read_object(entry, {"catalog": read_place, "account": read_text})
    if "catalog" not in fields:
        raise PolicyError("it needs a catalog: a file or a URL")
    return ConnectorSettings(**fields)


def is_url(place: str) -> bool:
    return "://" in place
