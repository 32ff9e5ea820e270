"""How a user configures OAuth for one server."""

import ipaddress
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from counterfoil.operations.policy_reader import PolicyError, read_object

DEFAULT_ACCOUNT = "default"


class OAuthSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Everything is optional: by default the server is discovered and a client registered."""

    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    scopes: tuple[str, ...] | None = None
    redirect_uri: str | None = None
    account: str = DEFAULT_ACCOUNT

    def __repr__(self) -> str:
        return f"OAuthSettings(client_id={self.client_id!r}, account={self.account!r})"


def read_oauth(entry: object) -> OAuthSettings:
    """Check an `oauth` object. Raises `PolicyError`."""
    settings = OAuthSettings(**read_object(entry, _READERS))
    if settings.client_secret is not None and settings.client_id is None:
        raise PolicyError("it needs a client_id", "client_secret")
    return settings


def read_text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise PolicyError("expected text that is not empty")
    return value.strip()


def read_secure_url(value: object) -> str:
    """A URL that tokens may be sent to."""
    url = read_text(value)
    scheme, is_loopback = _classify(url)
    if scheme != "https" and not (scheme == "http" and is_loopback):
        raise PolicyError("expected an https:// URL (http:// is for this machine only)")
    return url


def is_on_this_machine(url: str) -> bool:
    return _classify(url)[1]


def _read_redirect_uri(value: object) -> str:
    url = read_text(value)
    scheme, is_local = _classify(url)
    if not (scheme == "https" or (scheme == "http" and is_local)) or set(url) & set("{?#"):
        raise PolicyError(
            "expected your application's https address, or one on this machine such as"
            " http://127.0.0.1:8765/callback, with no query"
        )
    return url


def _read_scopes(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(value.split())
    if not isinstance(value, list | tuple):
        raise PolicyError("expected a list of scopes")
    return tuple(scope for item in value for scope in read_text(item).split())


def _classify(url: str) -> tuple[str, bool]:
    """The scheme, and whether the host is this machine."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        raise PolicyError("expected a URL") from None
    if not host or parts.username is not None or any(letter.isspace() for letter in url):
        raise PolicyError("expected a URL with a host, and no user name, password or space")
    try:
        return parts.scheme, ipaddress.ip_address(host).is_loopback
    except ValueError:
        return parts.scheme, host == "localhost"


_READERS: Mapping[str, Any] = {
    "client_id": read_text,
    "client_secret": read_text,
    "issuer": read_secure_url,
    "scopes": _read_scopes,
    "redirect_uri": _read_redirect_uri,
    "account": read_text,
}
