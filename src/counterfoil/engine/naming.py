"""The names under which tools are offered. They depend on names alone, so a restart keeps them."""

import re
from hashlib import sha256

import msgspec

SEPARATOR = "__"
_DIGEST_CHARACTERS = 8
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class Naming(msgspec.Struct, frozen=True, kw_only=True):
    max_length: int = 64
    """What model providers accept. Lower it for a client that adds a prefix of its own."""
    status_tool: str | None = "counterfoil_status"
    always_prefix: bool = False
    """Prefix tools even when there is one server."""
    unprefixed: frozenset[str] = frozenset()
    """Servers whose tools keep their own names beside other servers, such as a host's tools."""


def prefix_of(server: str) -> str:
    return _UNSAFE.sub("_", server) + SEPARATOR


def offered_name(server: str, name: str, prefix: str, max_length: int) -> str:
    """The prefix and the name. If that is too long, its start and a digest of the whole."""
    whole = prefix + name
    return whole if len(whole) <= max_length else distinct_name(server, name, prefix, max_length)


def distinct_name(server: str, name: str, prefix: str, max_length: int) -> str:
    digest = sha256(f"{server}\0{name}".encode(errors="replace")).hexdigest()[:_DIGEST_CHARACTERS]
    return f"{(prefix + name)[: max_length - _DIGEST_CHARACTERS - 1]}_{digest}"
