"""The proxy and the certificate authorities that the environment names, for all of our HTTP."""

import logging
import os
import ssl
import urllib.request
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

log = logging.getLogger(__name__)

AUTHORITY_VARIABLES = (
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
)
"""Each names a PEM file, for one client or another. OpenSSL itself reads `SSL_CERT_FILE`."""

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_CURLS_PROXY_PORT = 1080


def proxy_for(url: str) -> str | None:
    """The proxy's URL, chosen as curl does. Raises ValueError if either URL is malformed."""
    target, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or _is_exempt(target.hostname or "", target.port, proxies.get("no", "")):
        return None
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.port is None and (parts.scheme.startswith("socks") or "://" not in proxy):
        parts = parts._replace(netloc=f"{parts.netloc}:{_CURLS_PROXY_PORT}")
    return parts.geturl()


def _is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    if host in _THIS_MACHINE or urllib.request.proxy_bypass(f"{host}:{port}" if port else host):
        return True
    for entry in no_proxy.split(","):  # The standard library knows no ranges such as 10.0.0.0/8.
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False


def tls_context() -> ssl.SSLContext | None:
    """Trusts the system's authorities and those that are named. None if none is named."""
    files = frozenset(filter(None, map(os.environ.get, AUTHORITY_VARIABLES)))
    return _context_trusting(files) if files else None


@lru_cache(maxsize=1)
def _context_trusting(files: frozenset[str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for file in files:
        try:
            context.load_verify_locations(file)
        except OSError as error:  # Node.js goes on too, so such a variable may be long stale.
            log.warning("The certificates in %s cannot be read: %s", file, error.strerror)
    return context
