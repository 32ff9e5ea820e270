"""Proposes a recipe from a server's list of tools, by their names and arguments.

A draft is a guess, so it may only find: it has no `complete`, and never says `not_executed`.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

_READING = {"get", "list", "search", "read", "find", "fetch", "describe", "show", "view", "count"}
_CREATING = {"create", "add", "post", "send", "insert", "new", "append", "save", "submit"}
_CHANGING = {"update", "set", "edit", "patch", "modify", "write", "put", "rename"}
_REMOVING = {"delete", "remove"}
# `get_or_create_user` and `fetch_and_clear` write.
_WRITING = _CREATING | _CHANGING | _REMOVING | {"and", "or", "mark", "run", "execute"}
_VERBS = _READING | _WRITING | {"all", "by", "a", "to"}
_SHORT_FORMS = {"pr": "pull request", "mr": "merge request", "msg": "message"}
_PAGE_ARGUMENTS = ("limit", "per_page", "perPage", "page_size", "pageSize", "max_results")
_PAGE = 50
_PLACE = re.compile("owner|repo|project|channel|folder|calendar|parent|space|board|list", re.I)

_HEAD = """\
# A draft, made from the names and arguments of the server's tools. Check each line, then try it
# with `counterfoil recipe test`.
title = {title}

# counterfoil calls these by itself. Remove any that can change something.
reads = {reads}

[define]
# The first list in a result, and the result without the wrapper that FastMCP adds.
list = "[[data, json(text)], data.*, json(text).*][] | [?type(@) == 'array'] | [0]"
thing = "not_null(json(text), data.result, data)"

# Once you know the server's refusals, list them, and let every other error leave the effect open.
# [reply]
# failed = "error && matches(text, '^(Not found|Invalid)')"
# unknown = "error"
"""


class _Listed:
    def __init__(self, definition: Mapping[str, Any]) -> None:
        self.name: str = definition["name"]
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).lower()
        words = re.findall("[a-z]+", spaced)
        self.words = {each for word in words for each in _SHORT_FORMS.get(word, word).split()}
        self.nouns = {_singular(word) for word in self.words - _VERBS}
        named = takewhile(lambda word: word not in ("on", "to", "in"), words)
        parts = (each for word in named for each in _SHORT_FORMS.get(word, word).split())
        self.subject = self.nouns.intersection(map(_singular, parts)) or self.nouns
        schema = _object(definition.get("inputSchema"))
        self.arguments = _object(schema.get("properties"))
        required = schema.get("required")
        self.required = [
            name for name in self.arguments if isinstance(required, list) and name in required
        ]
        hint = _object(definition.get("annotations")).get("readOnlyHint")
        by_name = bool(self.words & _READING) and not self.words & _WRITING
        self.only_reads = hint if isinstance(hint, bool) else by_name
        is_plural = any(_singular(word) != word for word in self.words - _VERBS)
        self.lists = bool(self.words & {"list", "history", "log"}) or is_plural


def draft(title: str, definitions: Sequence[Mapping[str, Any]]) -> str:
    """The text of a recipe for these MCP tool objects."""
    tools = [_Listed(definition) for definition in definitions]
    reads = [tool for tool in tools if tool.only_reads]
    names = "".join(f"    {_quoted(tool.name)},\n" for tool in reads)
    lines = [_HEAD.format(title=_quoted(title), reads=f"[\n{names}]" if names else "[]")]
    for tool in tools:
        if not tool.only_reads:
            keys = list(_lookup(tool, reads)) or [
                'why = "No read was found that shows its effect."'
            ]
            lines += [f"[tools.{_key(tool.name)}]", *keys, ""]
    return "\n".join(lines)


def _lookup(write: _Listed, reads: list[_Listed]) -> Iterator[str]:
    creates = bool(write.words & _CREATING)
    read = _read_for(write, reads) if write.words & (_CREATING | _CHANGING | _REMOVING) else None
    if read is None:
        return
    passed = [name for name in read.arguments if name in write.arguments and _places(name, read)]
    compared = [name for name in write.arguments if name not in passed and _is_plain(write, name)]
    if creates:
        compared = [name for name in compared if name in write.required] or compared
    if not compared and not write.words & _REMOVING:
        return
    arguments = [f"{_key(name)} = {_quoted(f'arguments.{_field(name)}')}" for name in passed]
    page = next((name for name in _PAGE_ARGUMENTS if creates and name in read.arguments), None)
    arguments += [f"{page} = {_PAGE}"] if page is not None and page not in passed else []
    wanted = ", ".join(
        f"{_field(_stored_as(name, write))}: arguments.{_field(name)}" for name in compared
    )
    noun = " ".join(sorted(write.nouns)) or "record"
    yield f"lookup.tool = {_quoted(read.name)}"
    yield f"lookup.arguments = {{ {', '.join(arguments)} }}".replace("{  }", "{}")
    if creates:
        # People know an issue by its number or key, and not by the id that it has as well.
        own_ids = (f"{each}_id" for each in sorted(write.nouns))
        ids = ["number", "key", "id", "uid", "uuid", *own_ids, "name"]
        yield f"define.id = {_quoted(_first_of(ids))}"
        yield 'lookup.records = "$list"'
        yield f"lookup.id = {_quoted(_first_of(['id', 'uid', 'uuid'], '$id'))}"
        yield f"lookup.match = {_quoted(f'agrees(record, {{{wanted}}})')}"
        link = _first_of(["html_url", "url", "link"])
        yield f"lookup.tell = {_quoted(f'[{noun!r}, $id, {link}]')}"
        if page is not None:
            yield f"lookup.page = {_PAGE}  # add newest_first, if they come in that order"
        return
    yield "lookup.missing = \"error && matches(text, '(?i)not found|no such|does not exist')\""
    yield 'lookup.state = "$thing"'
    holds = "missing" if write.words & _REMOVING else f"agrees(state, {{{wanted}}})"
    yield f"lookup.holds = {_quoted(holds)}"


def _first_of(fields: list[str], *others: str) -> str:
    return f"not_null({', '.join([*(f'record.{name}' for name in fields), *others])})"


def _stored_as(argument: str, write: _Listed) -> str:
    """The `new_branch_name` of `create_branch` is likely to be the branch's `name`."""
    return re.sub(f"^(new_)?(({'|'.join(write.nouns)})_)?(?=(name|title)$)", "", argument)


def _read_for(write: _Listed, reads: list[_Listed]) -> _Listed | None:
    """A list for what creates and a single thing for the rest, named most like the write."""
    creates = bool(write.words & _CREATING)
    usable = [
        read
        for read in reads
        if read.lists == creates and set(read.required) <= set(write.arguments)
    ]
    # `add_comment_on_pr` makes a comment, which a list of pull requests does not show.
    alike = [read for read in usable if read.nouns & write.subject]

    def distance(read: _Listed) -> tuple[int, bool, str]:
        return len(read.nouns ^ write.nouns), "search" in read.words, read.name  # a search lags

    only_list = usable if creates and len(usable) == 1 else []
    return min(alike or only_list, key=distance, default=None)


def _places(name: str, read: _Listed) -> bool:
    """Whether it says where the thing is. An optional `state` of a list would hide records."""
    return name in read.required or not read.lists or _PLACE.search(name) is not None


def _is_plain(tool: _Listed, name: str) -> bool:
    return _object(tool.arguments[name]).get("type") not in ("array", "object")


def _singular(word: str) -> str:
    return (
        re.sub("ies$", "y", word)
        if word.endswith("ies")
        else re.sub("(?<=[^su])s$|(?<=[hx])es$", "", word)
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _quoted(text: str) -> str:
    """A TOML string is a JSON string, but for the characters that JSON leaves unescaped."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace(
        "\x7f", "\\u007f"
    )


def _key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else _quoted(name)


def _field(name: str) -> str:
    return name if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) else json.dumps(name)
