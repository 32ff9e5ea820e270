"""The functions that recipes have beside JMESPath's own."""

import ast
import html
import json
from calendar import timegm
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from time import mktime, strptime
from typing import Any

import regex
from jmespath.functions import Functions, signature

from counterfoil.recipes.answers import parse_json

_ANY: Any = {"types": []}
_TEXT: Any = {"types": ["string"]}
_TEXT_OR_NULL: Any = {"types": ["string", "null"]}
_NUMBER_OR_NULL: Any = {"types": ["number", "null"]}
_LIST_OR_NULL: Any = {"types": ["array", "null"]}
_OBJECT_OR_NULL: Any = {"types": ["object", "null"]}

# The parser runs on the event loop and cannot be interrupted.
MAX_YAML_CHARACTERS = 50_000

TAKE_A_PATTERN = ("matches", "extract", "replace")
"""Their second argument is a regular expression."""


class RecipeFunctions(Functions):
    """`value_of` gives what a `$name` stands for. `seconds_left` raises once time is up."""

    def __init__(self, value_of: Callable[[str], Any], seconds_left: Callable[[], float]) -> None:
        self._value_of = value_of
        self._seconds_left = seconds_left

    @signature(_TEXT)
    def _func_value_of(self, name: str) -> Any:
        self._seconds_left()  # a filter inside a filter goes through here on each round
        return self._value_of(name)

    @signature(_TEXT_OR_NULL, _TEXT)
    def _func_matches(self, text: str | None, pattern: str) -> bool:
        return text is not None and bool(regex.search(pattern, text, timeout=self._seconds_left()))

    @signature(_TEXT_OR_NULL, _TEXT)
    def _func_extract(self, text: str | None, pattern: str) -> Any:
        if text is None:
            return None
        found = regex.finditer(pattern, text, timeout=self._seconds_left())
        return [match.groupdict() for match in found]

    @signature(_TEXT_OR_NULL, _TEXT, _TEXT)
    def _func_replace(self, text: str | None, pattern: str, replacement: str) -> str | None:
        return text and regex.sub(pattern, replacement, text, timeout=self._seconds_left())

    @signature(_TEXT_OR_NULL, _TEXT)
    def _func_split(self, text: str | None, separator: str) -> list[str] | None:
        return None if text is None else text.split(separator)

    @signature(_TEXT_OR_NULL)
    def _func_lines(self, text: str | None) -> list[str] | None:
        return None if text is None else list(filter(None, map(str.strip, text.splitlines())))

    @signature(_TEXT_OR_NULL)
    def _func_lower(self, text: str | None) -> str | None:
        return text and text.lower()

    @signature(_TEXT_OR_NULL)
    def _func_unescape(self, text: str | None) -> str | None:
        return text and html.unescape(text)

    @signature(_TEXT_OR_NULL, {"types": ["number"]})
    def _func_cut(self, text: str | None, size_bytes: int) -> str | None:
        return text and text.encode("utf-8", "replace")[:size_bytes].decode("utf-8", "ignore")

    @signature(_TEXT_OR_NULL)
    def _func_json(self, text: str | None) -> Any:
        return None if text is None else parse_json(text)

    @signature(_TEXT_OR_NULL)
    def _func_python(self, text: str | None) -> Any:
        try:
            return _as_json(ast.literal_eval((text or "").strip()))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None

    @signature(_TEXT_OR_NULL)
    def _func_yaml(self, text: str | None) -> Any:
        return _documents(text) if text and len(text) <= MAX_YAML_CHARACTERS else None

    @signature(_ANY, _ANY)
    def _func_within(self, part: Any, whole: Any) -> bool:
        self._seconds_left()
        if isinstance(part, dict):
            return isinstance(whole, dict) and all(
                self._func_within(member, whole.get(name)) for name, member in part.items()
            )
        if isinstance(part, list):
            same_length = isinstance(whole, list) and len(part) == len(whole)
            return same_length and all(map(self._func_within, part, whole))
        return bool(part == whole)

    @signature(_ANY)
    def _func_plain(self, value: Any) -> Any:
        return _plain(value)

    @signature(_TEXT_OR_NULL)
    def _func_seconds(self, text: str | None) -> int | None:
        try:
            time = datetime.fromisoformat(text or "")
        except ValueError:
            return _seconds_in_a_named_zone(text or "")
        return int(time.replace(tzinfo=time.tzinfo or UTC, microsecond=0).timestamp())

    @signature(_NUMBER_OR_NULL)
    def _func_iso(self, seconds: float | None) -> str | None:
        if seconds is None:
            return None
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    @signature(_ANY, _ANY, _ANY)
    def _func_if(self, test: Any, then: Any, otherwise: Any) -> Any:
        return then if is_true(test) else otherwise

    @signature(_OBJECT_OR_NULL)
    def _func_items(self, members: dict[str, Any] | None) -> Any:
        if members is None:
            return None
        return [{"key": key, "value": value} for key, value in members.items()]

    @signature(_LIST_OR_NULL, _LIST_OR_NULL)
    def _func_subset(self, some: list[Any] | None, others: list[Any] | None) -> bool:
        if some is None or others is None:
            return False
        return all(self._seconds_left() and element in others for element in some)

    @signature(_ANY, _OBJECT_OR_NULL)
    def _func_agrees(self, record: Any, wanted: dict[str, Any] | None) -> bool:
        return wanted is not None and _agrees(record, wanted)


def is_true(value: Any) -> bool:
    """Truth as JMESPath has it: 0 is true, and what is empty is false."""
    return not (value is None or value is False or value in ("", [], {}))


@lru_cache(maxsize=8)
def _documents(text: str) -> Any:
    """Cached, as the parser is slow and several keys of one lookup read the same text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.events import AliasEvent

    parser = YAML(typ="safe", pure=True)
    try:
        # A few aliases can stand for billions of values.
        if "*" in text and any(isinstance(event, AliasEvent) for event in parser.parse(text)):
            return None
        documents = [each for each in parser.load_all(text) if each is not None]
        return json.loads(json.dumps(documents, default=str))
    except (YAMLError, ValueError, TypeError, RecursionError):
        return None


def _seconds_in_a_named_zone(text: str) -> int | None:
    """A name such as CST means several zones, so only UTC and this machine's own are known."""
    try:
        parts = strptime(text, "%Y-%m-%d %H:%M:%S %Z")
    except ValueError:
        return None
    return timegm(parts) if text.endswith(("UTC", "GMT")) else int(mktime(parts))


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n").strip()
    return "" if value is None else value


def _agrees(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(_plain(value) == _plain(wanted))
    return isinstance(value, dict) and all(
        member is None or _agrees(value.get(name), member) for name, member in wanted.items()
    )


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(_as_json(name)): _as_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(element) for element in value]
    if isinstance(value, set):
        return sorted(map(_as_json, value), key=repr)
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
