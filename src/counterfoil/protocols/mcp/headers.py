"""The HTTP headers that mirror a modern request, so that proxies can route without the body."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from counterfoil import rawjson
from counterfoil.wire.messages import Json

VERSION = "MCP-Protocol-Version"
SESSION = "Mcp-Session-Id"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
PARAM_PREFIX = "Mcp-Param-"

NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
"""For each method that has an `Mcp-Name`, the member of its params that the header repeats."""

Mirrors = Mapping[str, tuple[str, ...]]
"""A tool's `Mcp-Param-*` headers, each with the path of the argument that it repeats."""

_ANNOTATION = "x-mcp-header"
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_DATA_KEYWORDS = frozenset({"const", "default", "enum", "examples"})
_SCHEMA_MAPS = frozenset({"$defs", "definitions", "dependentSchemas", "patternProperties"})


def encode_value(text: str) -> str:
    """`text` as a header value: itself where HTTP leaves it intact, else in the base64 form."""
    plain = text.isascii() and text.isprintable() and text.strip() == text
    if plain and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode('utf-8', 'replace')).decode()}?="


def decode_value(value: str) -> str | None:
    """The text that a header value stands for. None if its base64 form is malformed."""
    wrapped = _WRAPPED.fullmatch(value)
    if wrapped is None:
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None


def mirrors_of(definition: bytes) -> Mirrors:
    """Read a tool's `x-mcp-header` annotations. Raises ValueError if one breaks the rules."""
    if _ANNOTATION.encode() not in definition:
        return {}
    mirrors: dict[str, tuple[str, ...]] = {}
    for path, schema in _annotated(rawjson.loads(definition).get("inputSchema"), ()):
        name = schema[_ANNOTATION]
        if not path:
            raise ValueError(f"{_ANNOTATION} is on something other than a plain property")
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"the {_ANNOTATION} of '{path[-1]}' is not a header name")
        if schema.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"'{path[-1]}' has {_ANNOTATION} but is no string, integer or boolean")
        if (PARAM_PREFIX + name).lower() in map(str.lower, mirrors):
            raise ValueError(f"two properties have the {_ANNOTATION} '{name}'")
        mirrors[PARAM_PREFIX + name] = path
    return mirrors


def _annotated(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Each annotated schema, with its path if `properties` alone lead to it."""
    if isinstance(schema, list):
        for item in schema:
            yield from _annotated(item, None)
    if not isinstance(schema, dict):
        return
    if _ANNOTATION in schema:
        yield path, schema
    for keyword, value in schema.items():
        if keyword == "properties" and isinstance(value, dict):
            for name, child in value.items():
                yield from _annotated(child, None if path is None else (*path, name))
        elif keyword in _SCHEMA_MAPS and isinstance(value, dict):
            yield from _annotated(list(value.values()), None)
        elif keyword not in _DATA_KEYWORDS:
            yield from _annotated(value, None)


def mirrored_values(mirrors: Mirrors, arguments: Json | None) -> dict[str, str]:
    """The text of each `Mcp-Param-*` header that these arguments call for, before encoding."""
    if not mirrors or not arguments:
        return {}
    values = {}
    parsed = rawjson.loads(arguments)
    for header, path in mirrors.items():
        value = parsed
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        if isinstance(value, bool):
            values[header] = "true" if value else "false"
        elif isinstance(value, str | int | float):
            values[header] = str(value)
    return values


def routing_headers(
    method: str, name: str | None, mirrors: Mirrors, arguments: Json | None
) -> dict[str, str]:
    """The `Mcp-Method`, `Mcp-Name` and `Mcp-Param-*` headers of a modern request."""
    values = {METHOD: method, **mirrored_values(mirrors, arguments)}
    if name is not None:
        values[NAME] = name
    return {header: encode_value(text) for header, text in values.items()}
