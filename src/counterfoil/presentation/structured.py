"""Our words in a result, for a client whose model is shown nothing but `structuredContent`."""

from counterfoil import rawjson
from counterfoil.presentation.results import with_text
from counterfoil.rawjson import Raw

NOTE = "counterfoil_note"

_CONSTRAINTS = frozenset(
    {
        *("additionalProperties", "unevaluatedProperties", "patternProperties"),
        *("propertyNames", "maxProperties", "dependentSchemas", "dependencies", "const", "enum"),
        *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if"),
    }
)
"""With any of these, a schema may refuse a member that it does not name."""


def with_note(result: bytes, words: str, definition: bytes | None) -> bytes | None:
    """None if the tool's output schema, in its `definition`, has no room for the words."""
    members = rawjson.members(result)
    structured = bytes(members.get("structuredContent", b"null"))
    if structured == b"null":
        return result
    schema = rawjson.loads(definition or b"{}").get("outputSchema")
    constraints = _CONSTRAINTS & schema.keys() if isinstance(schema, dict) else ()
    if structured[:1] != b"{" or any(schema[name] is not True for name in constraints):
        return None
    theirs = rawjson.members(structured)
    earlier = rawjson.loads(theirs.pop(NOTE)) if NOTE in theirs else ""
    noted = {NOTE: f"{earlier} {words}".lstrip(), **theirs}
    return rawjson.dumps({**members, "structuredContent": noted})


def as_text_only(result: bytes) -> bytes:
    """Marked as an error, since only an error may lack what the output schema describes."""
    members = rawjson.members(result)
    structured = bytes(members.pop("structuredContent")).decode(errors="replace")
    return with_text(rawjson.dumps({**members, "isError": Raw(b"true")}), structured, leading=False)
