"""Stored JSON as text for people. It is never parsed into values, so no number is rounded."""

import json
import re
from contextlib import suppress

import msgspec

# Indenting multiplies the size of JSON that nests deeply, so large payloads are shown as stored.
_MAX_INDENTED_BYTES = 64 * 1024
_MAX_INDENTED_GROWTH = 20
# A character outside the basic plane, as two escapes.
_MAX_BYTES_PER_CHARACTER = 12
_ESCAPE = re.compile(r"\\(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4})", re.ASCII)


def legible(body: bytes) -> str:
    """Many writers of JSON escape all that is not ASCII. What can be seen is written out."""
    return _ESCAPE.sub(_written_out, body.decode(errors="replace"))


def gist(arguments: bytes | None, characters: int) -> str:
    """The start of the arguments, to tell one call of a tool from the next."""
    start = legible((arguments or b"")[: (characters + 2) * _MAX_BYTES_PER_CHARACTER])
    text = " ".join(start.strip().removeprefix("{").removesuffix("}").split())
    return text if len(text) <= characters else f"{text[: characters - 3]}..."


def indented(body: bytes | None) -> str | None:
    if body is None:
        return None
    if len(body) <= _MAX_INDENTED_BYTES:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            formatted = msgspec.json.format(body, indent=2)
            if len(formatted) <= len(body) * _MAX_INDENTED_GROWTH:
                body = formatted
    return legible(body)


def _written_out(escape: re.Match[str]) -> str:
    with suppress(ValueError):
        character: str = json.loads(f'"{escape[0]}"')
        if character.isprintable() and character not in '"\\':
            return character
    return escape[0]
