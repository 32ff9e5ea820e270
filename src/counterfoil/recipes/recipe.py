"""One recipe, and how far it fits the tools that a server really has."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil.operations.policy_reader import (
    PolicyError,
    one_of,
    read_flag,
    read_name,
    read_names,
    read_object,
    read_policy,
)
from counterfoil.recipes.errors import RecipeError
from counterfoil.recipes.rule_reader import RuleReader, Table
from counterfoil.recipes.rules import Look, Rule

MAX_CHARACTERS = 1_000_000

# One statement that calls no function but count(*), and has no INTO, lock or sequence. The words
# are matched without boundaries, because `select 1into t` parses. What it misses stays a write.
PLAIN_SELECT = (
    r"\s*select\s(?!.*(?:into|lock|next|for\s))"
    r"(?:(?<=\s)count\(\*\)|[\w\s.,*=<>!'%+-])*+;?\s*"
)

Schemas = Mapping[str, Any]
"""The `inputSchema` of each of a server's tools, by the tool's name."""


class Preset(msgspec.Struct, frozen=True):
    """A starting policy. It can resend or lift a hold, so it applies only once `wrap` wrote it."""

    kind: str
    reason: str
    """Written above the policy, as a comment."""
    tools: Mapping[str, Mapping[str, Any]]


class Fit(msgspec.Struct, frozen=True):
    """The part of a recipe that can be used for one tool of a server."""

    rules: tuple[Rule, ...] = ()
    problem: str = ""
    """Why some of what the recipe says is not used."""

    def rule_for(self, arguments: Mapping[str, Any]) -> Rule | None:
        return next((rule for rule in self.rules if rule.applies_to(arguments)), None)


class Recipe:
    """A tool's rules are read when they are first asked for. `check` reads them all."""

    def __init__(self, name: str, text: str, file: str) -> None:
        self.name = name
        self.text = text
        self.file = file
        with self._naming_the_file():
            if len(text) > MAX_CHARACTERS:
                raise PolicyError(f"over {MAX_CHARACTERS:,} characters; check the path")
            keys = read_object(tomllib.loads(text), _READERS)
            self.title: str = keys.get("title", name)
            self.tested: str = keys.get("tested", "no")
            self.reads: tuple[str, ...] = keys.get("reads", ())
            self.waits: tuple[str, ...] = keys.get("waits", ())
            self.harmless = {*self.reads, *self.waits}
            self.optional: tuple[str, ...] = keys.get("optional", ())
            self.resends: bool = keys.get("resends", False)
            self.preset: Preset | None = keys.get("preset")
            self.tools: Mapping[str, Table] = keys.get("tools", {})
            if both := [name for name in self.tools if name in self.harmless]:
                raise PolicyError("it is listed as not writing, too; keep one", "tools", both[0])
            defaults: Table = {
                key: keys[key] for key in ("define", "reply", "lookup") if key in keys
            }
            self._reader = RuleReader(
                defaults,
                keys.get("shared", {}),
                self.reads,
                may_be_complete=self.tested == "backend",
            )
        self._rules: dict[str, tuple[Rule, ...]] = {}

    def check(self) -> "Recipe":
        with self._naming_the_file():
            self._reader.check_shared()
        for name in self.tools:
            self.rules(name)
        return self

    def names(self, tool: str) -> bool:
        """Whether it has rules for this tool."""
        return self._key_for(tool) is not None

    def rules(self, tool: str) -> tuple[Rule, ...]:
        """The rules of a tool's cases, and last its own. Empty if the recipe does not name it."""
        if (name := self._key_for(tool)) is None:
            return ()
        if name not in self._rules:
            with self._naming_the_file():
                self._rules[name] = self._reader.rules(name, self.tools[name])
        return self._rules[name]

    def fit(self, tool: str, schemas: Schemas) -> Fit:
        """Another program may have the same name, and a later version other arguments."""
        rules = self.rules(tool)
        if not rules or tool not in schemas:
            return Fit()
        used = {name for rule in rules for name in rule.arguments_used()}
        has = _properties(schemas[tool])
        unset = set(self.optional) - has
        if lacking := sorted(used - has - unset):
            return Fit((), f"it has no argument '{lacking[0]}', which the recipe uses")
        fitting, problem = [], ""
        for rule in rules:
            for key in ("fence", "stamp", "also", "lookup"):
                look = getattr(rule, key)
                if look is not None and (misfit := _misfit(look, schemas, unset)):
                    # A lookup is not safe without the second one that checks it.
                    unused = ("also", "lookup") if key == "also" else (key,)
                    rule, problem = replace(rule, **dict.fromkeys(unused)), misfit
            fitting.append(rule)
        return Fit(tuple(fitting), problem)

    def misfits(self, schemas: Schemas) -> dict[str, str]:
        problems = {tool: self.fit(tool, schemas).problem for tool in schemas}
        return {tool: problem for tool, problem in problems.items() if problem}

    def _key_for(self, tool: str) -> str | None:
        globs = (glob for glob in self.tools if fnmatchcase(tool, glob))
        return tool if tool in self.tools else None if tool in self.harmless else next(globs, None)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except PolicyError as error:
            raise RecipeError(f"{self.file}: {error}") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise RecipeError(f"{self.file}: this is not TOML: {error}") from None


def _properties(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    own = schema.get("properties")
    groups = (schema.get(key) for key in ("anyOf", "oneOf", "allOf"))
    parts = (part for group in groups if isinstance(group, list) for part in group)
    return set(own if isinstance(own, dict) else ()).union(*map(_properties, parts))


def _misfit(look: Look, schemas: Schemas, unset: set[str]) -> str:
    """`unset` has the optional arguments that the write lacks, and so cannot pass on."""
    if look.tool not in schemas:
        return f"the server has no tool '{look.tool}' to look with"
    schema = schemas[look.tool]
    if unknown := sorted(set(look.arguments) - _properties(schema) - unset):
        return f"'{look.tool}' has no argument '{unknown[0]}'"
    required = schema.get("required") if isinstance(schema, dict) else None
    for name in required if isinstance(required, list) else ():
        if isinstance(name, str) and name not in look.arguments:
            return f"'{look.tool}' needs the argument '{name}'"
    return ""


def _read_table(value: object) -> Table:
    if not isinstance(value, Mapping):
        raise PolicyError("expected a table")
    return value


def _read_tables(value: object) -> Table:
    return read_object(value, dict.fromkeys(_read_table(value), _read_table))


def _read_preset(value: object) -> Preset:
    keys = read_object(value, {"kind": read_name, "reason": read_name, "tools": _read_preset_tools})
    if lacking := [key for key in Preset.__struct_fields__ if key not in keys]:
        raise PolicyError(f"add {' and '.join(lacking)}")
    return Preset(**keys)


def _read_preset_tools(value: object) -> Table:
    tools = _read_tables(value)
    read_object(tools, dict.fromkeys(tools, read_policy))
    for entry in tools.values():
        for rule in entry.get("effect_when", ()):
            if isinstance(rule, dict) and rule["matches"] == "$plain_select":
                rule["matches"] = PLAIN_SELECT
    return tools


_READERS: Mapping[str, Any] = {
    "title": read_name,
    "tested": one_of("backend", "stand-in", "no"),
    "match": lambda value: read_object(
        value, dict.fromkeys(("packages", "urls", "names"), read_names)
    ),
    "reads": read_names,
    "waits": read_names,
    "optional": read_names,
    "resends": read_flag,
    "define": _read_table,
    "reply": _read_table,
    "lookup": _read_table,
    "shared": _read_tables,
    "tools": _read_tables,
    "preset": _read_preset,
}
