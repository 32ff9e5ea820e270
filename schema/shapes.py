"""The form in which our messages and upstream's are compared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from schema.generate import REFERENCE


@dataclass
class Member:
    shape: Callable[[], "Shape"]
    """Read only when it is needed: upstream has thousands of types, and some are recursive."""
    required: bool


@dataclass
class Choice:
    """One kind of JSON value."""

    kind: str
    """`any`, `string`, `integer`, `number`, `boolean`, `array`, `map` or `object`."""
    values: frozenset[str] | None = None
    """The only strings that are allowed."""
    items: "Shape" = field(default_factory=list)
    members: dict[str, Member] = field(default_factory=dict)


Shape = list[Choice]
"""What a value may be. Null is left out, since both sides read it as absent."""


def from_json_schema(schema: dict[str, Any], definitions: dict[str, Any]) -> Shape:
    def read(part: dict[str, Any]) -> Shape:
        return from_json_schema(part, definitions)

    match schema:
        case {"$ref": reference}:
            return read(definitions[reference.removeprefix(REFERENCE)])
        case {"anyOf": options}:
            return [choice for option in options for choice in read(option)]
        case {"enum": values}:
            return [Choice("string", values=frozenset(values))]
        case {"type": "null"}:
            return []
        case {"type": "array"}:
            return [Choice("array", items=read(schema.get("items", {})))]
        case {"type": "object", "properties": properties, "required": required}:
            members = {
                name: Member(lambda part=part: read(part), name in required)
                for name, part in properties.items()
            }
            return [Choice("object", members=members)]
        case {"type": "object"}:
            return [Choice("map", items=read(schema.get("additionalProperties", {})))]
    return [Choice(schema.get("type", "any"))]
