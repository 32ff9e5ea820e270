"""A parsed config, in JSON, TOML, YAML or memory, and places in it that errors can point at."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from counterfoil.config import jsonc
from counterfoil.config.errors import ConfigError
from counterfoil.config.text import position_of, read_text
from counterfoil.operations.policy_reader import PolicyError

T = TypeVar("T")
Key = str | int

_TOML_START = re.compile(r"[\s\ufeff]*(?:#[^\r\n]*+\s*)*+(?:\[+\s*[\w\"']|[\w.-]+\s*=)")
_TOML_PLACE = re.compile(r" \(at line (\d+), column (\d+)\)")


class Document:
    """Its repr shows no content, because content may be secret."""

    def __init__(
        self, data: object, path: Path | None = None, text: str = "", tree: jsonc.Node | None = None
    ) -> None:
        self.data = data
        self.path = path
        self.text = text
        self.tree = tree

    @property
    def root(self) -> "Place":
        return Place(self, (), self.data)


class Place(msgspec.Struct, frozen=True):
    """A path of keys in a document, with the value there. That is None if there is none."""

    document: Document
    keys: tuple[Key, ...]
    value: Any

    def __repr__(self) -> str:
        return f"Place({self.describe()})"

    def __getitem__(self, key: Key) -> "Place":
        value = None
        if isinstance(self.value, Mapping):
            value = self.value.get(key)
        elif isinstance(self.value, list | tuple) and isinstance(key, int):
            value = self.value[key]
        return Place(self.document, (*self.keys, key), value)

    @property
    def given(self) -> bool:
        return self.value is not None

    @property
    def node(self) -> jsonc.Node | None:
        """In JSON, the text of this value, or of the nearest one that encloses its place."""
        node = self.document.tree
        for key in self.keys:
            if node is None or not node.children or key not in node.children:
                break
            node = node.children[key]
        return node

    def first(self, *keys: str) -> "Place":
        """The first of several spellings of a key that is given."""
        return next((self[key] for key in keys if self[key].given), self[keys[0]])

    def members(self) -> Iterator[tuple[str, "Place"]]:
        if self.given and not isinstance(self.value, Mapping):
            raise self.error('expected an object, such as {"name": ...}')
        for name in self.value or ():
            if not isinstance(name, str):
                raise self.error("expected an object whose keys are texts")
            yield name, self[name]

    def elements(self) -> list["Place"]:
        if self.given and not isinstance(self.value, list | tuple):
            raise self.error('expected a list, such as ["first", "second"]')
        return [self[index] for index in range(len(self.value or ()))]

    def text(self) -> str:
        """A text that is not empty, as it is written."""
        if not isinstance(self.value, str) or not re.fullmatch("[^\0\ud800-\udfff]+", self.value):
            raise self.error("expected a text that is not empty")
        return self.value

    def number(self) -> float:
        """A number that is not negative, or 0 if none is given."""
        value = self.value
        if isinstance(value, str) and re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
            return float(value)
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
            return float(value)
        if self.given:
            raise self.error("expected a number that is not negative")
        return 0

    def read(self, reader: Callable[[Any], T]) -> T:
        """Convert the value with one of the policy's readers, pointing at what it refuses."""
        try:
            return reader(self.value)
        except PolicyError as error:
            place = self
            for key in error.place:
                place = place[key]
            raise place.error(error.problem) from None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to a `ConfigError` that has none."""
        try:
            yield
        except ConfigError as error:
            raise self.error(str(error)) from None

    def describe(self) -> str:
        where = str(self.document.path or "config")
        if (node := self.node) is not None:
            line, column = position_of(self.document.text, node.key_start or node.start)
            where += f":{line}:{column}"
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return f"{where}: {path[1:]}" if path else where

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.describe()}: {problem}")


def is_yaml(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in (".yaml", ".yml")


def read_document(path: Path) -> Document:
    return parse_document(read_text(path).text, path)


def parse_document(text: str, path: Path) -> Document:
    suffix = path.suffix.lower()
    is_named = suffix in (".json", ".jsonc") or is_yaml(path)
    if suffix == ".toml" or (not is_named and _TOML_START.match(text)):
        return Document(_parse_toml(text, path), path, text)
    if jsonc.skip_blank(text, 0) == len(text):
        raise ConfigError(f'{path}: the file is empty. Add your servers under "mcpServers".')
    if is_yaml(path):
        return Document(_parse_yaml(text, path), path, text)
    try:
        tree = jsonc.parse(text)
    except jsonc.JsonError as error:
        line, column = position_of(text, error.offset)
        raise ConfigError(f"{path}:{line}:{column}: {error}") from None
    return Document(tree.value, path, text, tree)


def _parse_yaml(text: str, path: Path) -> object:
    """By YAML 1.2, as Continue reads it: `no` and `on` are words."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text.lstrip("\ufeff"))
    except RecursionError:
        raise ConfigError(f"{path}: values nest too deeply to be read") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}:{mark.column + 1}" if mark else path
        # What follows a double quote is a value, which may be secret.
        problem = str(getattr(error, "problem", None) or "a value cannot be read").split('"')[0]
        raise ConfigError(f"{where}: not valid YAML: {problem.strip()}") from None


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff"))
    except RecursionError:
        raise ConfigError(f"{path}: values nest too deeply to be read") from None
    except ValueError as error:
        problem = str(error)
    found = _TOML_PLACE.search(problem)
    line, column = found.groups() if found else position_of(text, len(text))
    problem = problem.partition(" (at ")[0]
    if "\\" in problem or "hex" in problem:
        problem += "; put a Windows path in single quotes"
    elif re.search("^```", text, re.MULTILINE):
        problem += "; remove the ``` lines that came with a copy from a page"
    elif "\u00a0" in text:
        problem += "; look for a no-break space, and type a plain one"
    raise ConfigError(f"{path}:{line}:{column}: not valid TOML: {problem}")
