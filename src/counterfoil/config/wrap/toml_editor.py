"""Edits entries of a TOML config. Comments stay, and so does the order of an entry's keys."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Item, Null, Table, Whitespace

from counterfoil.config.documents import Place
from counterfoil.config.text import line_end_of


def edited_toml(text: str, edits: Sequence[tuple[Place, Callable[["TomlEditor"], None]]]) -> str:
    # The last line may move up, so it needs an end too.
    ending = "" if text.endswith(("\r", "\n")) else "\n"
    document = tomlkit.parse(re.sub(r"\r\n?", "\n", text) + ending)
    editors = [(TomlEditor(document, entry.keys), edit) for entry, edit in edits]
    for editor, edit in editors:
        edit(editor)
    for editor, _ in editors:
        editor.arrange()
    return document.as_string().removesuffix(ending).replace("\n", line_end_of(text))


class TomlEditor:
    """tomlkit adds each key at the end of its table. `arrange` then moves it to its place."""

    def __init__(self, document: tomlkit.TOMLDocument, entry: Sequence[str | int]) -> None:
        self._document = document
        self._entry = entry
        self._order: list[str] = list(self._at([]))
        self._added: set[str] = set()
        # A key that is taken out leaves a gap in its table, for its new name or for its comments.
        self._renamed: list[tuple[Table, Item, str]] = []
        self._comments: list[tuple[Table, Item, list[str]]] = []

    def put(self, keys: Sequence[str], value: object, *, after: str | None = None) -> None:
        if (name := keys[0]) not in self._order:
            places: dict[str | None, int] = {key: at for at, key in enumerate(["", *self._order])}
            self._order.insert(places.get(after, len(self._order)), name)
            self._added.add(name)
        self._set(keys, _inline(value) if isinstance(value, Mapping) else value)

    def remove(self, keys: Sequence[str]) -> None:
        parent, comments = self._at(keys[:-1]), list(_comments_in(self._at(keys)))
        if len(keys) == 1:
            self._order.remove(keys[0])
        if (gap := self._take_out(keys)) is not None:
            self._comments.append((parent, gap, comments))

    def rename(self, keys: Sequence[str], name: str) -> None:
        parent, item = self._at(keys[:-1]), self._at(keys)
        if len(keys) == 1:
            self._order[self._order.index(keys[0])] = name
        gap = self._take_out(keys)
        if isinstance(item, Table):
            item.invalidate_display_name()
        self._set([*keys[:-1], name], item)
        if gap is not None:
            self._renamed.append((parent, gap, name))

    def prepend(self, key: str, words: Sequence[str]) -> None:
        for index, word in enumerate(words):
            self._at([key]).insert(index, word)

    def drop_first(self, key: str, count: int) -> None:
        del self._at([key])[:count]

    def arrange(self) -> None:
        """After this the document can be printed, and no longer edited."""
        entry = self._at([])
        if isinstance(entry, InlineTable) and list(entry) != self._order:
            arranged = tomlkit.inline_table()
            arranged.update({name: entry[name] for name in self._order})
            self._at([], up=1)[self._entry[-1]] = arranged
        for table, gap, name in self._renamed:
            if not _has_header(table, name):
                line = table.value.body.pop(_index_of(table, name))
                table.value.body[_index_of(table, gap)] = line
        for table, gap, comments in self._comments:
            at = _index_of(table, gap)
            table.value.body[at:at] = [(None, tomlkit.comment(c.lstrip("# "))) for c in comments]
        if not isinstance(entry, Table):
            return
        body, previous = entry.value.body, None
        for name in self._order:
            if not _has_header(entry, name):
                if name in self._added:
                    line = body.pop(_index_of(entry, name))
                    body.insert(0 if previous is None else _index_of(entry, previous) + 1, line)
                previous = name

    def _at(self, keys: Sequence[str], *, up: int = 0) -> Any:
        item: Any = self._document
        for key in (*self._entry[: len(self._entry) - up], *keys):
            item = item[key]
        return item

    def _take_out(self, keys: Sequence[str]) -> Item | None:
        """Gives what is left in its place, in a table that stands in one piece."""
        parent = self._at(keys[:-1])
        index = _index_of(parent, keys[-1]) if isinstance(parent, Table) else None
        del parent[keys[-1]]
        gap: Item | None = None if index is None else parent.value.body[index][1]
        return gap

    def _set(self, keys: Sequence[str], value: object) -> None:
        parent = self._at(keys[:-1])
        if isinstance(parent, InlineTable) and len(keys) > 1:
            self._at(keys[:-2])[keys[-2]] = _inline({**parent.unwrap(), keys[-1]: value})
            return
        # tomlkit counts the blank lines and comments above the next table as the end of this one.
        body = parent.value.body if isinstance(parent, Table) else []
        tail: list[Any] = []
        while body and body[-1][0] is None and not isinstance(body[-1][1], Null):
            tail.insert(0, body.pop())
        parent[keys[-1]] = value
        body += tail


def _index_of(table: Table, wanted: str | Item) -> int:
    """The last line of the table that has this key, or is this item."""
    lines = enumerate(table.value.body)
    return max(at for at, (key, item) in lines if item is wanted or (key and key.key == wanted))


def _has_header(table: Table, name: str) -> bool:
    key, item = table.value.body[_index_of(table, name)]
    return isinstance(item, Table) and not (key and key.is_dotted())


def _inline(members: Mapping[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update({name: str(value) for name, value in members.items()})
    return table


def _comments_in(item: Any) -> Iterator[str]:
    if not isinstance(item, Whitespace | Null) and isinstance(item, Item) and item.trivia.comment:
        yield item.trivia.comment
    if isinstance(item, Table):
        for _, member in item.value.body:
            yield from _comments_in(member)
