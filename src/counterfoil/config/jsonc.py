"""JSON with comments and trailing commas, parsed so that each value knows its place in the text.

Errors point at those places, and `wrap` edits the text between them and leaves the rest alone.
"""

import json
import re
from typing import Any

import msgspec

# Far above any real config, and far below Python's own limit on recursion.
MAX_DEPTH = 100

# Beside JSON's own space: no-break spaces and stray marks, which come with text pasted from a page.
_BLANK = re.compile(r"(?:[\s\ufeff\u200b]+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\\r\n]++|\\[^\r\n])*+"')
_SCALAR = re.compile(r"true|false|null|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_decode = json.JSONDecoder(strict=False).decode


class JsonError(ValueError):
    def __init__(self, problem: str, offset: int) -> None:
        super().__init__(problem)
        self.offset = offset


class Node(msgspec.Struct, gc=False):
    """A value and the span of text that spells it."""

    value: Any
    start: int
    end: int
    children: "dict[str | int, Node] | None" = None
    key_start: int | None = None
    """Where its name begins, if it is a member of an object."""
    repeated: bool = False
    """An earlier member had the same name. As in the clients, the last one counts."""


def parse(text: str) -> Node:
    node = _value(text, skip_blank(text, 0), 0)
    rest = skip_blank(text, node.end)
    if isinstance(node.value, str) and text.startswith(":", rest):
        raise _expected(
            "a '{' before this name, and a '}' at the end of the file", text, node.start
        )
    if rest < len(text):
        raise _expected("the end of the file; look for an extra '}' before this", text, rest)
    return node


def skip_blank(text: str, offset: int) -> int:
    """The offset of the next character that is neither space nor part of a comment."""
    blank = _BLANK.match(text, offset)
    return blank.end() if blank else offset


def _value(text: str, start: int, depth: int) -> Node:
    if text.startswith(("{", "["), start):
        return _container(text, start, depth + 1)
    if text.startswith('"', start):
        return parse_string(text, start)
    scalar = _SCALAR.match(text, start)
    if scalar is None:
        raise _expected("a value; a text needs double quotes", text, start)
    try:
        return Node(_decode(scalar[0]), start, scalar.end())
    except ValueError:
        raise JsonError("this number is too long; put it in double quotes", start) from None


def parse_string(text: str, start: int) -> Node:
    string = _STRING.match(text, start)
    if string is None:
        raise JsonError("this text has no closing quote on its line", start)
    try:
        return Node(_decode(string[0]), start, string.end())
    except json.JSONDecodeError as error:
        problem = "a backslash must be doubled, as in C:\\\\Users, or written as /"
        raise JsonError(problem, start + error.pos) from None


def _container(text: str, start: int, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise JsonError(f"values nest deeper than the limit of {MAX_DEPTH}", start)
    is_object = text[start] == "{"
    closing = "}" if is_object else "]"
    children: dict[str | int, Node] = {}
    offset = skip_blank(text, start + 1)
    while not text.startswith(closing, offset):
        if offset == len(text):
            raise JsonError(f"this '{text[start]}' is never closed; add '{closing}'", start)
        if is_object:
            name, child = _member(text, offset, depth)
            child.repeated = name in children
            children[name] = child
        else:
            child = children[len(children)] = _value(text, offset, depth)
        offset = skip_blank(text, child.end)
        if text.startswith(",", offset):
            offset = skip_blank(text, offset + 1)
        elif offset < len(text) and text[offset] != closing:
            raise _expected(f"',' or '{closing}' before this", text, offset)
    values = {key: child.value for key, child in children.items()}
    return Node(values if is_object else list(values.values()), start, offset + 1, children)


def _member(text: str, start: int, depth: int) -> tuple[str, Node]:
    if text[start] != '"':
        raise _expected("a name in double quotes", text, start)
    name = parse_string(text, start)
    colon = skip_blank(text, name.end)
    if not text.startswith(":", colon):
        raise _expected("':' after the name", text, colon)
    child = _value(text, skip_blank(text, colon + 1), depth)
    child.key_start = start
    return name.value, child


def _expected(what: str, text: str, offset: int) -> JsonError:
    if text.startswith("/*", offset):
        return JsonError("this comment is never closed; add '*/'", offset)
    if text.startswith(("'", "\u2018", "\u2019", "\u201c", "\u201d", "\u201e"), offset):
        return JsonError('JSON needs straight double quotes (")', offset)
    if text.startswith("```", offset):
        return JsonError("remove the ``` lines that came with a copy from a page", offset)
    if text.startswith("#", offset):
        return JsonError("a comment in JSON starts with //", offset)
    return JsonError(f"expected {what}", offset)
