"""Which hosts and web pages may reach the gateway, and on which addresses it may listen.

A page in the user's browser can reach loopback, under its own origin or, by rebinding DNS, under
its own host name. Checking `Origin` stops the first, and checking `Host` the second.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from counterfoil.errors import CounterfoilError


class AddressError(CounterfoilError):
    """The gateway cannot, or must not, listen on an address."""


def parse_address(address: str) -> tuple[str, int]:
    """Read `HOST:PORT`, `[IPV6]:PORT`, `:PORT` or `PORT`. Without a host it is loopback."""
    host, _, port = address.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise AddressError(f"--http needs HOST:PORT, such as 127.0.0.1:8000, not {address!r}.")
    return host.removeprefix("[").removesuffix("]") or "127.0.0.1", int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_authentication(host: str, *, authenticated: bool) -> None:
    if not authenticated and not is_loopback(host):
        raise AddressError(
            f"Anyone who reaches {host} could run your tools. Set counterfoil.http.tokens or "
            "counterfoil.http.jwt in the config, or listen on 127.0.0.1."
        )


class HostCheck:
    """Judges the `Host` and `Origin` headers. The operator's lists may hold globs."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = [host.lower() for host in hosts]
        self._origins = [origin.lower().rstrip("/") for origin in origins]
        self.allows_host = lru_cache(maxsize=64)(self._allows_host)

    def _allows_host(self, header: bytes) -> bool:
        authority = header.decode("latin-1").lower()
        host = _host_of(f"//{authority}")
        if not host or "@" in authority or "/" in authority:
            return False
        if host == "localhost" or _is_ip_address(host):  # neither can be rebound
            return True
        return any(fnmatchcase(host, glob) or fnmatchcase(authority, glob) for glob in self._hosts)

    def allows_origin(self, header: bytes) -> bool:
        return self.lists_origin(header) or is_loopback(_host_of(header.decode("latin-1")))

    def lists_origin(self, header: bytes) -> bool:
        """Whether the operator named this origin, so that its pages may read our replies."""
        origin = header.decode("latin-1").lower()
        return any(fnmatchcase(origin, glob) for glob in self._origins)


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
