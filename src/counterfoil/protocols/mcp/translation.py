"""Shapes what a server said for the era of the caller who will read it.

Each function takes the caller's revision. What needs no change is returned as it came.
"""

from collections.abc import Mapping
from typing import Any

from counterfoil import rawjson
from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.versions import is_modern
from counterfoil.rawjson import Raw
from counterfoil.wire.messages import INTERNAL_ERROR, INVALID_PARAMS

CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
"""The methods whose modern results say how long they may be kept."""

_COMPLETE = Raw(b'"complete"')
_NOT_TO_BE_KEPT = {"ttlMs": Raw(b"0"), "cacheScope": Raw(b'"private"')}
_MODERN_CODES = {
    names.RESOURCE_NOT_FOUND: INVALID_PARAMS,
    names.URL_ELICITATION_REQUIRED: INTERNAL_ERROR,
}


def result_for(
    version: str | None, method: str, result: bytes, server_info: bytes | None = None
) -> bytes:
    """A result for a caller of `version`. `server_info` names us to a modern caller."""
    try:
        parts = rawjson.members(result)
        if is_modern(version):
            changed = _to_modern(parts, method, server_info)
        else:
            changed = _to_legacy(parts, method)
    except ValueError:
        return result
    return rawjson.dumps(parts) if changed else result


def _to_modern(parts: dict[str, Raw], method: str, server_info: bytes | None) -> bool:
    size = len(parts)
    if parts.setdefault("resultType", _COMPLETE) == _COMPLETE and method in CACHEABLE:
        for name, value in _NOT_TO_BE_KEPT.items():
            parts.setdefault(name, value)
    if server_info is not None:
        meta = rawjson.members(parts.get("_meta", b"{}"))
        if names.SERVER_INFO not in meta:
            parts["_meta"] = Raw(rawjson.dumps({**meta, names.SERVER_INFO: Raw(server_info)}))
            return True
    return len(parts) != size


def _to_legacy(parts: dict[str, Raw], method: str) -> bool:
    if parts.get("resultType") != _COMPLETE:
        return False
    del parts["resultType"]
    if method in CACHEABLE:
        for name in _NOT_TO_BE_KEPT:
            parts.pop(name, None)
    structured = parts.get("structuredContent")
    if structured and memoryview(structured)[0] != ord("{"):
        parts["structuredContent"] = Raw(b'{"result":%b}' % structured)
    return True


def error_for(version: str | None, error: bytes) -> bytes:
    """An error object for a caller of `version`, without the codes that its era bans."""
    if not is_modern(version):
        return error
    try:
        parts = rawjson.members(error)
        code = _MODERN_CODES[rawjson.loads(parts["code"])]
    except (ValueError, KeyError, TypeError):
        return error
    return rawjson.dumps({**parts, "code": code})


def tool_for(version: str | None, definition: bytes) -> bytes:
    """A tool for a caller of `version`. A legacy one gets no output schema but an object's."""
    if is_modern(version) or b"outputSchema" not in definition:
        return definition
    parts = rawjson.members(definition)
    schema = rawjson.loads(parts.get("outputSchema", b"null"))
    if schema is None or (isinstance(schema, dict) and schema.get("type") == "object"):
        return definition
    del parts["outputSchema"]
    return rawjson.dumps(parts)


def capabilities_for(
    version: str | None, server_version: str, capabilities: Mapping[str, Any]
) -> dict[str, Any]:
    """A server's capabilities for a caller of `version`. Tasks do not cross between the eras."""
    offered = dict(capabilities)
    if is_modern(version) != is_modern(server_version):
        offered.pop("tasks", None)
        extensions = offered.pop("extensions", None)
        if isinstance(extensions, dict) and (others := extensions.keys() - {names.TASKS_EXTENSION}):
            offered["extensions"] = {name: extensions[name] for name in sorted(others)}
    return offered
