"""Reads a request's `params` one level deep, and says who is calling."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from counterfoil import rawjson
from counterfoil.clients import UNKNOWN_CLIENT, ClientProfile, profile_named
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.versions import MODERN_VERSIONS
from counterfoil.rawjson import Raw
from counterfoil.sources.interface import Caller
from counterfoil.wire.messages import INVALID_PARAMS, Json, RpcError

Members = dict[str, Raw]

MAX_CALLERS = 4096
"""Kinds of modern caller that are remembered, to save parsing their capabilities each time."""


def object_of(raw: Json | None, what: str) -> Members:
    """The members of a JSON object. An absent one, or null, has none."""
    if not raw:
        return {}
    try:
        return rawjson.members(raw)
    except ValueError:
        if bytes(raw) == b"null":
            return {}
        raise RpcError(INVALID_PARAMS, f"{what} must be a JSON object.") from None


def value_of(members: Mapping[str, Raw], name: str) -> Any:
    raw = members.get(name)
    try:
        return None if raw is None else rawjson.loads(raw)
    except ValueError:
        raise RpcError(INVALID_PARAMS, f"'{name}' cannot be read.") from None


def text_of(members: Mapping[str, Raw], name: str) -> str:
    text = value_of(members, name)
    if not isinstance(text, str):
        raise RpcError(INVALID_PARAMS, f"'{name}' must be a string.")
    return text


@lru_cache(64)
def profile_of(client_info: bytes) -> ClientProfile:
    try:
        return profile_named(rawjson.loads(rawjson.members(client_info)["name"]))
    except (ValueError, KeyError):
        return UNKNOWN_CLIENT


def require_envelope(meta: Members) -> None:
    """Refuse a modern request that lacks what replaces the handshake."""
    for name in (names.PROTOCOL_VERSION, names.CLIENT_CAPABILITIES):
        if name not in meta:
            raise RpcError(INVALID_PARAMS, f"params._meta lacks '{name}'.")


class Callers:
    """Makes the `Caller` that sources see. It can sample only if some server is allowed to."""

    def __init__(self, *, sampling: bool) -> None:
        self._sampling = sampling
        self._modern: dict[tuple[Caller, bytes, bytes], Caller] = {}

    def make(self, bearer: Caller, version: str, declared: Json | None, session: str) -> Caller:
        capabilities = object_of(declared, "The client's capabilities")
        if not self._sampling:
            capabilities.pop("sampling", None)
        return replace(
            bearer,
            protocol_version=version,
            capabilities=rawjson.canonical(rawjson.dumps(capabilities)),
            session=session,
        )

    def modern(self, bearer: Caller, meta: Members) -> Caller:
        require_envelope(meta)
        declared = bytes(meta[names.CLIENT_CAPABILITIES])
        kind = (bearer, bytes(meta[names.PROTOCOL_VERSION]), declared)
        if caller := self._modern.get(kind):
            return caller
        version = text_of(meta, names.PROTOCOL_VERSION)
        if version not in MODERN_VERSIONS:
            offer = {"supported": MODERN_VERSIONS, "requested": version}
            raise RpcError(names.UNSUPPORTED_VERSION, "Unsupported protocol version", offer)
        if len(self._modern) >= MAX_CALLERS:
            self._modern.clear()
        caller = self._modern[kind] = self.make(bearer, version, declared, "")
        return caller
