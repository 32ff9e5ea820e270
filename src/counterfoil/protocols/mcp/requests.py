"""Rewrites a caller's request for the era of the server that will get it."""

from collections.abc import Mapping
from functools import lru_cache

from counterfoil import rawjson
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.rawjson import Raw
from counterfoil.version import __version__

CLIENT_INFO = Raw(rawjson.dumps({"name": "counterfoil", "version": __version__}))

_ENVELOPE = (names.PROTOCOL_VERSION, names.CLIENT_CAPABILITIES, names.CLIENT_INFO, names.LOG_LEVEL)


@lru_cache(maxsize=256)
def offered_capabilities(server_version: str, capabilities: bytes) -> Raw:
    """A caller's capabilities, less those that mean nothing in the server's era."""
    offered = rawjson.members(capabilities)
    if is_modern(server_version):
        offered.pop("tasks", None)
    elif "extensions" in offered:
        extensions = rawjson.members(offered.pop("extensions"))
        extensions.pop(names.TASKS_EXTENSION, None)
        if extensions:
            offered["extensions"] = Raw(rawjson.dumps(extensions))
    return Raw(rawjson.dumps(offered))


@lru_cache(maxsize=256)
def with_tasks_extension(capabilities: bytes) -> bytes:
    offered = rawjson.loads(capabilities)
    theirs = offered["extensions"] if isinstance(offered.get("extensions"), dict) else {}
    return rawjson.dumps({**offered, "extensions": {**theirs, names.TASKS_EXTENSION: {}}})


def initialize_params(version: str, capabilities: bytes) -> dict[str, object]:
    return {
        "protocolVersion": version,
        "capabilities": offered_capabilities(version, capabilities),
        "clientInfo": CLIENT_INFO,
    }


def stamp(meta: dict[str, object], version: str, capabilities: bytes, level: str | None) -> None:
    """Give a request's `_meta` the keys that a modern server needs."""
    meta[names.PROTOCOL_VERSION] = version
    meta[names.CLIENT_CAPABILITIES] = offered_capabilities(version, capabilities)
    meta.setdefault(names.CLIENT_INFO, CLIENT_INFO)
    if level is not None:
        meta.setdefault(names.LOG_LEVEL, level)


def strip(meta: dict[str, object]) -> None:
    """Remove the keys that would make a legacy connection take the request for a modern one."""
    for key in _ENVELOPE:
        meta.pop(key, None)


def meta_of(params: Mapping[str, object]) -> dict[str, object]:
    """The members of a request's `_meta`, as a copy. Raises ValueError if it is no object."""
    meta = params.get("_meta")
    if not isinstance(meta, Raw) or bytes(meta) == b"null":
        return {}
    return rawjson.members(meta)  # type: ignore[return-value]
