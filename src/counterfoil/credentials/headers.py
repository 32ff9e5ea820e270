"""Checks headers that come from outside. No error or repr shows a value."""

import re
from collections.abc import Mapping

from counterfoil.credentials.interface import CredentialError

# Servers and proxies refuse header blocks well below this.
MAX_HEADER_BYTES = 64 * 1024

_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")
_VALUE = re.compile(r"[\t\x20-\x7e]*")
# These would change how the request is framed or where it goes.
_FRAMING = frozenset({"connection", "content-length", "host", "transfer-encoding", "upgrade"})
_LACKS_SCOPE = re.compile(r'\berror="?insufficient_scope\b', re.IGNORECASE)
_SCOPES = re.compile(
    r'(?<![\w-])scope=(?:"([ !#-\[\]-~]{1,2000})"|([\w.:/-]{1,2000}))', re.IGNORECASE
)


class SecretHeaders(dict[str, str]):
    def __repr__(self) -> str:
        return f"<headers {', '.join(self) or '(none)'}>"


def check_headers(headers: object) -> SecretHeaders:
    """A copy of `headers` without the white space around values, if HTTP can carry them."""
    if not isinstance(headers, Mapping):
        raise CredentialError("headers must be an object of names and text values")
    checked = SecretHeaders()
    seen = set()
    for name, value in headers.items():
        # A bad name is not quoted: it may be a whole "Name: secret" line.
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise CredentialError("a header name is empty or has a character that HTTP forbids")
        if name.lower() in _FRAMING:
            raise CredentialError(f"the header {name} is set by the transport; leave it out")
        if name.lower() in seen:
            raise CredentialError(f"the header {name} is given twice")
        if not isinstance(value, str) or not _VALUE.fullmatch(value.strip()):
            raise CredentialError(f"the value of {name} must be one line of ASCII text")
        seen.add(name.lower())
        checked[name] = value.strip()
    if sum(len(name) + len(value) for name, value in checked.items()) > MAX_HEADER_BYTES:
        raise CredentialError(f"the headers are over the limit of {MAX_HEADER_BYTES // 1024} KiB")
    return checked


def missing_scopes(challenge: str | None) -> tuple[str, ...] | None:
    """The scopes that a `WWW-Authenticate` value asks for. None if it has another complaint."""
    if challenge is None or not _LACKS_SCOPE.search(challenge):
        return None
    named = _SCOPES.search(challenge)
    return tuple((named[1] or named[2]).split()) if named else ()
