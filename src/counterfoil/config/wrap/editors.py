"""Edits one entry of a config and leaves the rest of the text, comments included, as it was."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Protocol

from tomlkit.exceptions import TOMLKitError

from counterfoil.config import jsonc
from counterfoil.config.documents import Document, Place
from counterfoil.config.wrap.toml_editor import edited_toml

_REST_OF_LINE = re.compile(r"[ \t]*(?://[^\r\n]*)?(?=[\r\n])")
_LEADING_SPACE = re.compile(r"(?:\r\n|\n|\r)[ \t]*\Z")


class Editor(Protocol):
    """Keys lead from the entry to one of its values."""

    def put(self, keys: Sequence[str], value: object, *, after: str | None = None) -> None:
        """Replace a value, or add it after a sibling or else last. In TOML, after "" is first."""

    def remove(self, keys: Sequence[str]) -> None: ...

    def rename(self, keys: Sequence[str], name: str) -> None: ...

    def prepend(self, key: str, words: Sequence[str]) -> None: ...

    def drop_first(self, key: str, count: int) -> None:
        """Remove the first elements of a list that has more."""


Edit = Callable[[Editor], None]


def edited(document: Document, edits: Sequence[tuple[Place, Edit]]) -> str:
    """The document's text after each edit was made to its entry."""
    if document.tree is None:
        try:
            return edited_toml(document.text, edits)
        except TOMLKitError:
            raise document.root.error(
                "cannot be edited as it is laid out. Give each server one [mcp_servers.NAME] table"
            ) from None
    text = document.text
    spans = [(entry.node.start, entry.node.end, edit) for entry, edit in edits if entry.node]
    for start, end, edit in sorted(spans, key=lambda span: -span[0]):
        editor = JsonEditor(text[start:end])
        edit(editor)
        text = text[:start] + editor.text + text[end:]
    return text


class JsonEditor:
    def __init__(self, text: str) -> None:
        self.text = text

    def put(self, keys: Sequence[str], value: object, *, after: str | None = None) -> None:
        parent, name = self._at(keys[:-1]), keys[-1]
        members = parent.children or {}
        if name in members:
            self._splice(members[name].start, members[name].end, _spell(value))
        elif members:
            last = max(members.values(), key=lambda member: member.start)
            self._add_after(members.get(after or "", last), f"{_spell(name)}: {_spell(value)}")
        else:
            self._splice(parent.start + 1, parent.start + 1, f"{_spell(name)}: {_spell(value)}")

    def append(self, keys: Sequence[str], value: object) -> None:
        """Add to the end of a list that is not empty."""
        self._add_after([*(self._at(keys).children or {}).values()][-1], _spell(value))

    def remove(self, keys: Sequence[str | int]) -> None:
        siblings, member = (self._at(keys[:-1]).children or {}).values(), self._at(keys)
        start = _start_of(member)
        comma = self._comma_after(member)
        if comma is not None:
            self._splice(comma, comma + 1, "")
        cut = len(self.text[:start].rstrip(" \t"))
        self._splice(cut, member.end, "")
        self._drop_blank_line(cut)
        earlier = [sibling for sibling in siblings if sibling.end < start]
        if comma is None and earlier:
            stranded = self._comma_after(max(earlier, key=lambda sibling: sibling.end))
            if stranded is not None:
                self._splice(stranded, stranded + 1, "")

    def rename(self, keys: Sequence[str], name: str) -> None:
        start = _start_of(self._at(keys))
        self._splice(start, jsonc.parse_string(self.text, start).end, _spell(name))

    def prepend(self, key: str, words: Sequence[str]) -> None:
        array = self._at([key])
        spelt, inside = ", ".join(map(_spell, words)), array.start + 1
        if not array.children:
            self._splice(inside, inside, spelt)
            return
        first = self._after_space(inside)
        self._splice(first, first, f"{spelt},{self._separator_before(first)}")

    def drop_first(self, key: str, count: int) -> None:
        elements = self._at([key]).children or {}
        comma = jsonc.skip_blank(self.text, elements[count - 1].end)
        self._splice(elements[0].start, self._after_space(comma + 1), "")

    def _at(self, keys: Sequence[str | int]) -> jsonc.Node:
        node = jsonc.parse(self.text)
        for key in keys:
            node = (node.children or {})[key]
        return node

    def _add_after(self, anchor: jsonc.Node, member: str) -> None:
        """A comment at the end of the anchor's line stays with the anchor."""
        separator = self._separator_before(_start_of(anchor))
        comma = self._comma_after(anchor)
        position = anchor.end if comma is None else comma + 1
        if separator != " " and (rest := _REST_OF_LINE.match(self.text, position)):
            position = rest.end()
        self._splice(position, position, separator + member + ("" if comma is None else ","))
        if comma is None:
            self._splice(anchor.end, anchor.end, ",")

    def _drop_blank_line(self, position: int) -> None:
        before = _LEADING_SPACE.search(self.text, 0, position)
        if before and self.text.startswith(("\r", "\n"), position):
            self._splice(before.start(), position, "")

    def _separator_before(self, position: int) -> str:
        leading = _LEADING_SPACE.search(self.text, 0, position)
        return leading[0] if leading else " "

    def _comma_after(self, node: jsonc.Node) -> int | None:
        position = jsonc.skip_blank(self.text, node.end)
        return position if self.text.startswith(",", position) else None

    def _after_space(self, position: int) -> int:
        return len(self.text) - len(self.text[position:].lstrip())

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _start_of(node: jsonc.Node) -> int:
    return node.start if node.key_start is None else node.key_start


def _spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
