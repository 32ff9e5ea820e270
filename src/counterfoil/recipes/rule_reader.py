"""Reads one tool's table of a recipe, with what it inherits, into its rules."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from counterfoil.operations.policy_reader import (
    PolicyError,
    read_flag,
    read_name,
    read_object,
    suggest,
)
from counterfoil.recipes.expressions import NAMES, Expression
from counterfoil.recipes.rules import Look, Rule, Way

Table = Mapping[str, Any]

_OF_ANY_READ = ("tool", "arguments", "missing", "error", "tell")
_OF_A_LIST = ("records", "match", "page", "newest_first", "complete")
# For each way to look: the keys that it must have, and all that it may have.
_KEYS: dict[Way, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "before_after": (("records", "id", "match"), (*_OF_A_LIST, "each", "place", "id", "rising")),
    "read_back": (
        ("state", "holds"),
        ("each", "place", "state", "holds", "no_op_if_held", "complete"),
    ),
    "stamp": (("argument", "text", "records", "match"), (*_OF_A_LIST, "argument", "text")),
    "fence": (
        ("argument", "text", "holds", "fenced"),
        ("argument", "text", "holds", "fenced", "needs"),
    ),
}


class RuleReader:
    """`defaults` and `shared` are the recipe's own tables. Raises `PolicyError` for a mistake."""

    def __init__(
        self, defaults: Table, shared: Table, reads: Collection[str], *, may_be_complete: bool
    ) -> None:
        self._shared = shared
        self._reads = reads
        self._may_be_complete = may_be_complete
        self._defaults = self._read(defaults, (), ())

    def check_shared(self) -> None:
        for name, table in self._shared.items():
            self._read(table, ("shared", name), (name,))

    def rules(self, name: str, table: Table) -> tuple[Rule, ...]:
        """A rule for each case, and last the one for any other call."""
        place = ("tools", name)
        own = {key: value for key, value in table.items() if key != "cases"}
        inherited = _merged(self._defaults, self._read(own, place, ()))
        if "when" in inherited:
            raise PolicyError(
                f"only a case has this; put it under [[tools.{name}.cases]]", *place, "when"
            )
        cases = table.get("cases", [])
        if not isinstance(cases, list):
            raise PolicyError(f"write each case as [[tools.{name}.cases]]", *place, "cases")
        rules = []
        for number, case in enumerate(cases, start=1):
            case_place = (*place, f"cases[{number}]")
            keys = _merged(inherited, self._read(case, case_place, ()))
            if "when" not in keys:
                raise PolicyError("add when: which calls this case is for", *case_place)
            rules.append(self._rule(keys, case_place))
        # Beside cases, the tool's own keys may be only the part that the cases have in common.
        return (*rules, self._rule(inherited, place, may_be_partial=bool(cases)))

    def _read(self, table: Table, place: tuple[str, ...], path: tuple[str, ...]) -> dict[str, Any]:
        """A table's checked values, over those of the shared tables that it is like."""
        with _under(*place):
            keys = read_object(table, _readers(".".join(place)))
        inherited: dict[str, Any] = {}
        for name in keys.pop("like", ()):
            if name not in self._shared:
                fix = suggest(name, self._shared) if self._shared else "add it"
                raise PolicyError(f"there is no [shared.{name}]; {fix}", *place, "like")
            if name in path:
                raise PolicyError(f"'{name}' is like itself; break the circle", *place, "like")
            shared = self._read(self._shared[name], ("shared", name), (*path, name))
            inherited = _merged(inherited, shared)
        return _merged(inherited, keys)

    def _rule(self, keys: Table, place: tuple[str, ...], *, may_be_partial: bool = False) -> Rule:
        looks: dict[str, Look | None] = {}
        for name in ("lookup", "also", "stamp", "fence"):
            with _under(*place, name):
                looks[name] = self._look(name, keys.get(name) or {}, may_be_partial)
        rule = Rule(**{**keys, **looks})
        rule.arguments_used()
        return rule

    def _look(self, name: str, keys: Table, may_be_partial: bool) -> Look | None:
        of_lookup: Way = "read_back" if "holds" in keys else "before_after"
        way: Way = "stamp" if name == "stamp" else "fence" if name == "fence" else of_lookup
        required, allowed = _KEYS[way]
        if lacking := [key for key in ("tool", *required) if key not in keys]:
            only_defaults = "tool" not in keys and "match" not in keys and "holds" not in keys
            if only_defaults or may_be_partial:
                return None
            raise PolicyError(f"add {' and '.join(lacking)}")
        if "match" in keys and "holds" in keys:
            raise PolicyError("use match for a new record or holds for a state, not both")
        if way != "fence" and keys["tool"] not in self._reads:
            raise PolicyError("a recipe calls only tools that read; list it in reads", "tool")
        if "text" in required and "{key}" not in keys["text"]:
            raise PolicyError("put {key} in it, and {value} for the caller's own text", "text")
        complete = keys.get("complete")
        if complete is not None and complete.source != "`false`" and not self._may_be_complete:
            raise PolicyError(
                'only a recipe with tested = "backend" may say that a call did not happen;'
                " test it against the real backend, or remove this",
                "complete",
            )
        # Defaults for one way to look, such as `page`, may reach a tool that uses another.
        return Look(way=way, **{key: keys[key] for key in (*_OF_ANY_READ, *allowed) if key in keys})


@contextmanager
def _under(*place: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(error.problem, *place, *error.place) from None


def _merged(earlier: Table, later: Table) -> dict[str, Any]:
    merged = {**earlier, **later}
    for name, table in later.items():
        if isinstance(table, dict) and isinstance(earlier.get(name), dict):
            merged[name] = {**earlier[name], **table}
    return merged


def _readers(place: str) -> dict[str, Callable[[Any], Any]]:
    def expression(*keys: str) -> Callable[[object], Expression]:
        def read(value: object) -> Expression:
            source = f"`{str(value).lower()}`" if isinstance(value, bool) else value
            if not isinstance(source, str):
                raise PolicyError("expected an expression in quotes, or true or false")
            return Expression(source, ".".join(filter(None, (place, *keys))))

        return read

    def define(table: object) -> dict[str, Any]:
        names = list(table) if isinstance(table, Mapping) else []
        if taken := [name for name in names if name in NAMES]:
            raise PolicyError("this name is built in; choose another", taken[0])
        return read_object(table, {name: expression("define", name) for name in names})

    def look(name: str, *ways: Way) -> Callable[[object], Any]:
        def arguments(table: object) -> dict[str, Any]:
            members = table.items() if isinstance(table, Mapping) else ()
            readers = {
                key: expression(name, "arguments", key) if isinstance(value, str) else _unchanged
                for key, value in members
            }
            return read_object(table, readers)

        plain = {**_PLAIN, "arguments": arguments}
        keys = (*_OF_ANY_READ, *(key for way in ways for key in _KEYS[way][1]))
        readers = {key: plain.get(key) or expression(name, key) for key in keys}
        return lambda table: None if table is False else read_object(table, readers)

    reply = {key: expression("reply", key) for key in ("failed", "succeeded", "unknown")}
    return {
        "like": _read_like,
        "when": expression("when"),
        "why": read_name,
        "define": define,
        "reply": lambda table: read_object(table, reply),
        "lookup": look("lookup", "before_after", "read_back"),
        "also": look("also", "before_after", "read_back"),
        "stamp": look("stamp", "stamp"),
        "fence": look("fence", "fence"),
    }


def _unchanged(value: object) -> object:
    return value


def _read_like(value: object) -> list[str]:
    return [read_name(name) for name in (value if isinstance(value, list) else [value])]


def _read_page(value: object) -> int:
    if type(value) is not int or value < 1:
        raise PolicyError("expected the most records that the read returns, such as 50")
    return value


_PLAIN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("tool", "argument", "text", "needs"), read_name),
    **dict.fromkeys(("rising", "newest_first", "no_op_if_held"), read_flag),
    "page": _read_page,
}
